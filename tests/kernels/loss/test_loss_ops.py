"""The loss as a part of PyTorch: custom ops, `torch.compile`, CUDA graphs, and the GPUs' compilers."""

import pytest
import torch
import torch.nn.functional as F

from hybrid_kernels.inspection import inspect_kernels
from hybrid_kernels.loss import chunks, denoising_loss, kernels, ops, token_logprobs
from hybrid_kernels.loss.selfcheck import check_loss

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")


def problem(rows=4, vocabulary=48, dtype=torch.float32, device=DEVICE):
    torch.manual_seed(rows)
    shapes = (rows, 8), (vocabulary, 8), (vocabulary,)
    targets = torch.randint(vocabulary, (rows,), device=device)
    targets[1] = -100
    return *(torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes), targets


def step(hidden, weight, bias, targets, backend="auto"):
    loss = denoising_loss(hidden, weight, targets, bias, backend=backend, label_smoothing=0.1)
    return loss - token_logprobs(hidden, weight, targets[:, None], bias, backend).exp().mean()


def with_gradients(loss, leaves):
    return loss.detach(), *torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize(("backend", "keep"), [("sdpa", True), ("triton", False)])
@pytest.mark.parametrize("multiple", [1, 64])
def test_opcheck(monkeypatch, backend, keep, multiple):
    monkeypatch.setattr(chunks, "CPU_MULTIPLE", multiple)
    hidden, weight, bias, targets = problem()
    tokens, upstream = targets[:, None], torch.randn(4, 3, device=DEVICE)
    torch.library.opcheck(ops.loss_terms, (hidden, weight, bias, tokens, True, keep, backend))
    torch.library.opcheck(
        ops.loss_sum, (hidden, weight, None, tokens, upstream, None, True, [True, True, False], backend)
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_compiles_as_one_graph_whatever_the_rows(monkeypatch, autocast):
    monkeypatch.setattr(chunks, "CPU_LOGITS", 48 * 6)
    monkeypatch.setattr(chunks, "GPU_LOGITS", 48 * 6)
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager" if DEVICE == "cpu" else "inductor")
    for rows in (4, 5, 9):
        *leaves, targets = problem(rows)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
            losses = compiled(*leaves, targets), step(*leaves, targets, "reference")
        ours, expected = (with_gradients(loss, leaves) for loss in losses)
        torch.testing.assert_close(ours, expected, rtol=0, atol=3e-2 if autocast else 1e-5)


@pytest.mark.parametrize("stride", [5, 64])
def test_the_kernel_gives_nan_for_a_token_that_the_host_cannot_see(stride):
    tokens = torch.tensor([[3, 5, -1, 2**40, -100]], device=DEVICE)
    for reduce in (kernels.reduce_rows, chunks.reduce_rows):
        terms = reduce(torch.randn(1, stride, device=DEVICE)[:, :5], tokens, torch.ones(1, 7, device=DEVICE), False)
        assert terms[0, :5].isnan().tolist() == [False, True, True, True, False]


def test_the_self_check_passes_and_notices_a_wrong_gradient(monkeypatch):
    check_loss(torch.device(DEVICE))
    reduce = kernels.reduce_rows
    monkeypatch.setattr(kernels, "reduce_rows", lambda logits, *rest: reduce(logits.clone(), *rest))
    with pytest.raises(RuntimeError, match="d hidden is off"):
        check_loss(torch.device(DEVICE))


def launch(rows, dtype, smoothing, vocabulary=1024):
    chunks.CPU_MULTIPLE = chunks.GPU_MULTIPLE  # in a process of its own
    hidden, weight, _, targets = problem(rows, vocabulary, dtype, "cpu")
    denoising_loss(hidden, weight, targets, backend="triton", label_smoothing=smoothing)


def test_the_kernel_compiles_once_for_each_gpu_with_wide_loads_and_no_spills():
    jobs = [(90, (4, torch.bfloat16, 0)), (90, (16, torch.bfloat16, 0))]
    jobs += [(89, (4, torch.float16, 0.1)), (80, (4, torch.float32, 0.1))]
    jobs += [(90, (4, torch.bfloat16, 0, 50_257)), (120, (4, torch.bfloat16, 0.1, 30_522))]
    results = inspect_kernels(launch, jobs)
    for [kernel] in results:
        assert kernel.fits and not kernel.spills
        assert kernel.count(r"LDG\.E\.128") >= 2 and kernel.count(r"STG\.E\.128") >= 1
        assert not kernel.count("ATOMG|RED"), "atomics would make the gradient's bits vary"
    assert results[0] == results[1], "a new number of rows compiled a new kernel"


@pytest.mark.gpu
@needs_gpu
def test_a_cuda_graph_follows_new_targets():
    """Capturing fails if anything waits for the host."""
    *leaves, targets = problem(dtype=torch.bfloat16)
    with_gradients(step(*leaves, targets), leaves)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ours = with_gradients(step(*leaves, targets), leaves)
    targets.copy_(targets.flip(0))
    graph.replay()
    torch.testing.assert_close(ours, with_gradients(step(*leaves, targets), leaves), rtol=0, atol=0)


@pytest.mark.gpu
@needs_gpu
def test_more_logits_than_int32_can_count_fit_in_a_gigabyte():
    hidden, weight, _, targets = problem(70_000, 32_128, torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    losses = denoising_loss(hidden, weight, targets, reduction="none", backend="triton")
    [gradient] = torch.autograd.grad(losses.sum(), hidden)
    assert torch.cuda.max_memory_allocated() - before < 2**30
    expected = F.cross_entropy(hidden[-9:].double() @ weight.double().T, targets[-9:], reduction="none")
    torch.testing.assert_close(losses[-9:].double(), expected, rtol=0, atol=0.1)
    torch.testing.assert_close(gradient[-9:], torch.autograd.grad(expected.sum(), hidden)[0][-9:], rtol=0, atol=0.1)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("vocabulary", [30_522, 50_257])
def test_an_odd_vocabulary_in_several_chunks_equals_the_reference(vocabulary):
    *leaves, targets = problem(5000, vocabulary, torch.bfloat16)
    ours, expected = (with_gradients(step(*leaves, targets, backend), leaves) for backend in ("triton", "reference"))
    for found, wanted in zip(ours, expected, strict=True):
        assert (found.float() - wanted).norm() < 3e-2 * wanted.float().norm()
