"""The span functions as parts of PyTorch: custom ops, `torch.compile`, CUDA graphs, and the GPUs' compilers."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hybrid_kernels.inspection import inspect_kernels
from hybrid_kernels.spans import corrupt_spans, ops, reference
from hybrid_kernels.spans.packed import check_packed, corrupt_documents
from hybrid_kernels.spans.selfcheck import check_spans

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")


def batch(width=24, device=DEVICE):
    tokens = torch.arange(2, 2 + 2 * width, device=device).view(2, width)
    lengths = torch.tensor([[width - 9, 0, 7], [1, 3, 11]], device=device)
    return tokens, lengths, torch.arange(6, device=device).view(2, 3)


@pytest.mark.parametrize("backend", ["sdpa", "triton"])
def test_opcheck(backend):
    tokens, lengths, seeds = batch()
    draw = lengths, seeds, 24, 0.3, 2.0, tokens % 3 > 0, backend
    torch.library.opcheck(ops.seeds_by_place, (lengths, 2**40))
    torch.library.opcheck(ops.draw, draw)
    torch.library.opcheck(ops.lay_out, (tokens, lengths, ops.draw(*draw), [27, 30], 99, 1, [0, -100], backend))


@pytest.mark.parametrize("packed", [False, True])
def test_compiles_as_one_graph_whatever_the_width_and_seed(packed):
    torch.compiler.reset()
    compiled = torch.compile(corrupt_spans, fullgraph=True, backend="aot_eager" if DEVICE == "cpu" else "inductor")
    for width, seed in ((24, 5), (31, 2**40), (50, 2**63 - 1)):
        tokens, lengths, _ = batch(width)
        lengths = lengths if packed else lengths[:, 0]
        with torch.autocast(DEVICE):
            ours = compiled(tokens, lengths, seed=seed)
        assert all(map(torch.equal, ours, corrupt_spans(tokens, lengths, seed=seed, backend="reference")))


def test_inductor_has_no_kernel_of_its_own_to_build():
    """Its Triton code holds an index times a constant in 32 bits, so the seeds must be derived inside an op."""
    torch.compiler.reset()
    compiled, (tokens, lengths, _) = torch.compile(corrupt_spans, fullgraph=True, dynamic=True), batch()
    ours, [code] = run_and_get_code(compiled, tokens, lengths, seed=2**40)
    assert "span_seeds" in code and "async_compile.triton" not in code and "async_compile.cpp" not in code
    assert all(map(torch.equal, ours, corrupt_spans(tokens, lengths, seed=2**40)))


class NoFloat64(TorchDispatchMode):
    """Refuses float64 off the host, as MPS does."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if any(x.dtype == torch.float64 and not x.is_cpu for x in tree_leaves(result) if torch.is_tensor(x)):
            raise TypeError(f"{op} needs float64")
        return result


@pytest.mark.parametrize(("density", "mean_span"), [(0.15, 3.0), (0.35, 1.2), (0.9, 1.0)])
def test_a_device_without_float64_draws_the_same_spans(monkeypatch, density, mean_span):
    lengths, seeds = torch.arange(200).view(-1, 2), torch.arange(200).view(-1, 2)
    words = torch.arange(100 * 400).view(100, 400) % 3 > 0
    calls = [(lengths, seeds, 400, density, mean_span, word_starts) for word_starts in (None, words)]
    expected = [reference.draw(*call) for call in calls]
    monkeypatch.setattr(reference, "HAS_FLOAT64", ())
    assert all(map(torch.equal, (reference.draw(*call) for call in calls), expected))


def test_a_device_without_float64_is_never_asked_for_it():
    with NoFloat64():
        with pytest.raises(TypeError, match="float64"):
            torch.ones(1, device="meta").double()
        reference.draw(*batch(device="meta")[1:], 24, 0.15, 3.0, torch.ones(2, 24, dtype=torch.bool, device="meta"))
        corrupt_documents([range(50), range(9)], [1, 2], range(99), device="meta")


@pytest.mark.parametrize("check", [check_spans, check_packed])
def test_the_self_check_passes_and_notices_a_wrong_draw(monkeypatch, check):
    check(torch.device(DEVICE))
    monkeypatch.setattr(reference, "LOW_32", 0xFFFFFFFE)
    with pytest.raises(RuntimeError, match="differ"):
        check(torch.device(DEVICE))


def launch(width, words):
    tokens, lengths, seeds = batch(width, "cpu")
    corrupt_spans(
        tokens, lengths, width / 100, seeds=seeds, word_starts=tokens > 5 if words else None, backend="triton"
    )
    # The parts of its one upload start at addresses whose alignment changes with the number of documents.
    corrupt_documents([range(width)] * (width // 8), range(width // 8), range(99), eos=width // 32, backend="triton")


def test_the_kernels_compile_once_for_each_gpu_and_never_spill():
    jobs = [(90, (24, False)), (90, (32, False)), (89, (24, True)), (80, (24, True)), (120, (24, True))]
    results = inspect_kernels(launch, jobs)
    for kernels in results:
        assert {kernel.name for kernel in kernels} == {"draw_kernel", "layout_kernel", "packed_layout_kernel"}
        assert all(kernel.fits and not kernel.spills for kernel in kernels)
    assert results[0] == results[1], "a new width or density compiled new kernels"


@pytest.mark.gpu
@needs_gpu
def test_a_cuda_graph_follows_new_seeds():
    """Capturing fails if anything waits for the host."""
    tokens, lengths, seeds = batch()
    corrupt_spans(tokens, lengths, seeds=seeds)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ours = corrupt_spans(tokens, lengths, seeds=seeds)
    seeds += 100
    graph.replay()
    assert all(map(torch.equal, ours, corrupt_spans(tokens, lengths, seeds=seeds, backend="reference")))


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(("rows", "width"), [(70_000, 40), (2, 70_000)])
def test_large_batches_equal_the_cpus(rows, width):
    tokens, lengths = torch.randint(2, 9000, (rows, width)), torch.randint(width // 2, width + 1, (rows,))
    ours = corrupt_spans(tokens.cuda(), lengths.cuda(), backend="triton", sentinels=None)
    assert all(map(torch.equal, (part.cpu() for part in ours), corrupt_spans(tokens, lengths, sentinels=None)))
