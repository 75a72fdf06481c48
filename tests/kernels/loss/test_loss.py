import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from hybrid_kernels.loss import chunks, denoising_loss, token_logprobs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKENDS = ["reference", "sdpa", "triton"]


def problem(rows=7, width=8, vocabulary=37, dtype=torch.float32, seed=0):
    """hidden, weight and bias, and targets of which the second is ignored."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (rows, width), (vocabulary, width), (vocabulary,)
    leaves = [torch.randn(shape, generator=generator).to(DEVICE, dtype) for shape in shapes]
    targets = torch.randint(vocabulary, (rows,), generator=generator).to(DEVICE)
    targets[1:2] = -100
    return leaves, targets


def pytorch_loss(hidden, weight, targets, bias, reduction="mean", token_weights=None, label_smoothing=0.0, z_loss=0.0):
    logits = F.linear(hidden, weight, bias).to(torch.promote_types(hidden.dtype, torch.float32))
    shares = (targets != -100) * (torch.ones_like(logits[:, 0]) if token_weights is None else token_weights)
    losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=label_smoothing)
    losses = shares * (losses + z_loss * logits.logsumexp(1) ** 2)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares.sum()}[reduction]


def value_and_gradients(function, leaves, dtype=None):
    leaves = [leaf.detach().to(dtype).requires_grad_() for leaf in leaves]
    value = function(*leaves)
    upstream = torch.linspace(0.7, -1.9, value.numel(), device=DEVICE).view_as(value)
    return [value.detach(), *torch.autograd.grad(value, leaves, upstream.to(value.dtype))]


def assert_accurate(ours, pytorch, leaves):
    """Against fp64, at most twice the error of PyTorch in the same dtype, or three times for a gradient."""
    exact = value_and_gradients(pytorch, leaves, torch.float64)
    results = zip(value_and_gradients(ours, leaves), value_and_gradients(pytorch, leaves), exact, strict=True)
    for index, (got, plain, want) in enumerate(results):
        assert (got.dtype, got.shape) == (plain.dtype, plain.shape)
        floor = 2e-6 + max(torch.finfo(got.dtype).eps, 2e-6) * want.abs().max()
        assert (got - want).abs().max() <= (3 if index else 2) * (plain - want).abs().max() + floor


def set_chunk(monkeypatch, logits):
    monkeypatch.setattr(chunks, "CPU_LOGITS", logits)
    monkeypatch.setattr(chunks, "GPU_LOGITS", logits)


shapes = st.tuples(st.integers(1, 7), st.sampled_from([1, 8, 19]), st.sampled_from([1, 2, 37, 128, 4097, 8200]))
dtypes = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])
examples = settings(max_examples=25 if DEVICE == "cpu" else 150)


@pytest.mark.parametrize("backend", BACKENDS)
@examples
@given(shape=shapes, dtype=dtypes, data=st.data())
def test_loss_matches_cross_entropy(backend, shape, dtype, data):
    leaves, targets = problem(*shape, dtype, seed=data.draw(st.integers(0, 99)))
    options = {
        "reduction": data.draw(st.sampled_from(["mean", "sum", "none"])),
        "token_weights": data.draw(st.sampled_from([None, torch.linspace(2, 0, shape[0], device=DEVICE)])),
        "label_smoothing": data.draw(st.sampled_from([0.0, 0.1, 1.0])),
        "z_loss": data.draw(st.sampled_from([0.0, 0.01])),
    }
    if data.draw(st.booleans()):
        leaves = [leaf.t().contiguous().t() for leaf in leaves[:2]]  # column-major, and no bias
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CPU_MULTIPLE", data.draw(st.sampled_from([1, chunks.GPU_MULTIPLE])))
        set_chunk(patch, shape[2] * data.draw(st.sampled_from([1, 3, 100])))
        assert_accurate(
            lambda h, w, b=None: denoising_loss(h, w, targets, b, backend=backend, **options),
            lambda h, w, b=None: pytorch_loss(h, w, targets, b, **options),
            leaves,
        )


@pytest.mark.parametrize("backend", BACKENDS)
@examples
@given(shape=shapes, dtype=dtypes, count=st.sampled_from([1, 2, 5]), chunk=st.sampled_from([2, 100]))
def test_token_logprobs_match_log_softmax(backend, shape, dtype, count, chunk):
    leaves, targets = problem(*shape, dtype)
    tokens = torch.stack([targets, targets.roll(1), targets, targets.flip(0), targets.roll(2)][:count]).T

    def pytorch(hidden, weight, bias):
        logprobs = F.linear(hidden, weight, bias).log_softmax(1, torch.promote_types(hidden.dtype, torch.float32))
        return logprobs.gather(1, tokens.clamp(min=0)) * (tokens >= 0)

    with pytest.MonkeyPatch.context() as patch:
        set_chunk(patch, shape[2] * chunk)
        assert_accurate(lambda h, w, b: token_logprobs(h, w, tokens, b, backend), pytorch, leaves)


@pytest.mark.parametrize("backend", BACKENDS)
def test_token_weights_get_their_gradient(backend):
    leaves, targets = problem()
    assert_accurate(
        lambda h, w, b, shares: denoising_loss(h, w, targets, b, backend=backend, token_weights=shares),
        lambda h, w, b, shares: pytorch_loss(h, w, targets, b, token_weights=shares),
        [*leaves, torch.linspace(0, 2, 7, device=DEVICE)],
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("rows", [0, 4])
def test_nothing_to_predict_is_zero_loss(backend, reduction, rows):
    leaves, targets = problem(rows)
    options = {"reduction": reduction, "backend": backend, "label_smoothing": 0.1, "z_loss": 0.1}
    results = value_and_gradients(lambda h, w, b: denoising_loss(h, w, targets.fill_(-100), b, **options), leaves)
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_banned_tokens_are_as_if_absent(backend, reduction):
    """Whole tiles of −inf, before and after the only finite logits."""
    (hidden, weight, bias), targets = problem(rows=3, vocabulary=50)
    options = {"reduction": reduction, "label_smoothing": 0.1, "z_loss": 0.01}
    shifted = targets.where(targets < 0, targets + 9000)

    def padded(hidden, weight, bias):
        weight, bias = F.pad(weight, (0, 0, 9000, 9000), value=1), F.pad(bias, (9000, 9000), value=-math.inf)
        return denoising_loss(hidden, weight, shifted, bias, backend=backend, **options)

    assert_accurate(padded, lambda h, w, b: pytorch_loss(h, w, targets, b, **options), [hidden, weight, bias])


@pytest.mark.parametrize("backend", BACKENDS)
def test_huge_logits_lose_no_precision(backend):
    (hidden, weight, bias), targets = problem()
    leaves = [hidden.round(), weight.round(), bias.round() + 130_000]  # whole numbers, so that the logits are exact
    assert_accurate(
        lambda h, w, b: denoising_loss(h, w, targets, b, backend=backend),
        lambda h, w, b: pytorch_loss(h, w, targets, b),
        leaves,
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_loss_scale(backend, dtype):
    (hidden, weight, bias), targets = problem(rows=16)

    def scaled(loss, **options):
        def run(hidden, weight, bias):
            with torch.autocast(DEVICE, dtype, enabled=hidden.dtype == torch.float32):
                return loss(hidden, weight, targets, bias, **options) * 2**17  # more than fp16 can hold

        return run

    assert_accurate(scaled(denoising_loss, backend=backend), scaled(pytorch_loss), [hidden, weight * 0.3, bias])


@pytest.mark.parametrize("backend", ["sdpa", "triton"])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_backward_twice_gives_the_same_bits(backend, reduction):
    leaves, targets = problem()
    hidden, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    loss = 3 * denoising_loss(hidden, weight, targets, bias, reduction, backend).sum()
    first, second = (torch.autograd.grad(loss, leaves, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Work(TorchDispatchMode):
    """Counts the multiplications in matrix products, and the largest tensor made, inside our ops too."""

    multiplications = largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "hybrid_kernels":
            with self:
                return function.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args)
        result = function(*args, **kwargs or {})
        if "mm" in function.__name__:
            left, right = [arg for arg in args if isinstance(arg, torch.Tensor)][-2:]
            self.multiplications += left.numel() * right.shape[1]
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize(
    ("reduction", "chunk", "frozen", "ignored", "products"),
    [
        ("mean", 10, False, 0, 3),
        ("mean", 10, True, 0, 2),
        ("mean", 10, False, 20, 1.5),
        ("none", 10, False, 0, 4),
        ("none", 10, True, 0, 3),
        ("none", 40, False, 0, 3),
        ("none", 40, True, 0, 2),
    ],
)
def test_work_and_memory_on_a_cpu(monkeypatch, reduction, chunk, frozen, ignored, products):
    set_chunk(monkeypatch, 100 * chunk)
    hidden, weight = torch.randn(40, 4, requires_grad=True), torch.randn(100, 4, requires_grad=not frozen)
    targets = torch.arange(40).where(torch.arange(40) >= ignored, -100)
    with Work() as work:
        denoising_loss(hidden, weight, targets, reduction=reduction).sum().backward()
    assert work.multiplications == products * 40 * 4 * 100
    assert work.largest == 100 * chunk


def test_fp64_passes_gradcheck():
    leaves, targets = problem(3, 2, 5, torch.float64)
    tokens = torch.stack([targets, targets.roll(1)], 1)
    assert torch.autograd.gradcheck(
        lambda h, w, b: token_logprobs(h, w, tokens, b), [x.requires_grad_() for x in leaves]
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"hidden": torch.zeros(1, 3, 4)}, "hidden must"),
        ({"weight": torch.zeros(4, 5)}, "weight must"),
        ({"weight": torch.zeros(5, 4).half()}, "weight must"),
        ({"weight": torch.zeros(5, 4, device="meta")}, "weight must"),
        ({"bias": torch.zeros(4)}, "bias must"),
        ({"targets": torch.zeros(3)}, "targets must"),
        ({"targets": torch.tensor([0, 1])}, "targets must"),
        ({"targets": torch.tensor([0, 1, 5])}, "targets.*one is 5"),
        ({"targets": torch.tensor([0, -1, 2]), "backend": "reference"}, "targets.*one is -1"),
        ({"token_weights": torch.ones(2)}, "token_weights must"),
        ({"reduction": "batchmean"}, "reduction must"),
        ({"label_smoothing": 1.5}, "label_smoothing must"),
        ({"z_loss": -1.0}, "z_loss must"),
    ],
)
def test_wrong_arguments_are_named(wrong, message):
    right = {"hidden": torch.zeros(3, 4), "weight": torch.zeros(5, 4), "targets": torch.tensor([0, 1, 2])}
    with pytest.raises(ValueError, match=message):
        denoising_loss(**{**right, **wrong})
