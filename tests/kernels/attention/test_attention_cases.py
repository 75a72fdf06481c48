"""Inputs on which attention kernels are known to go wrong."""

import pytest
import torch

from hybrid_kernels import Mask, RelativeBias, attention
from hybrid_kernels.attention import tiles

both = pytest.mark.parametrize("backend", ["triton", "sdpa"])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def bias(device):
    return RelativeBias(torch.randn(32, 1, generator=torch.Generator().manual_seed(2)).to(device))


@pytest.fixture
def large_tiles(device):
    """For long inputs the interpreter, whose time goes by tiles, gets large ones. A GPU keeps the table's."""
    large = {tiles.entry(kernel, device, torch.half, 16): tiles.Tile(256, 256, 8, 2) for kernel in tiles.KERNELS}
    with tiles.override(large if device.type == "cpu" else {}):
        yield


@pytest.mark.parametrize("backend", ["triton", "sdpa", "reference"])
@pytest.mark.parametrize("queries", [3, 150])
def test_a_query_that_sees_no_key_gives_zeros(backend, queries, run, make_qkv, bias, device):
    nothing = Mask(torch.zeros(1, queries, 1, 2, dtype=torch.int32, device=device))
    for result in run(backend, *make_qkv(queries, 130), nothing, bias):
        assert not result.any()


@both
def test_a_length_just_past_a_tile(backend, check, make_qkv, bias, device, large_tiles):
    check(backend, *make_qkv(1025), Mask.causal(1025, device=device), bias)


def test_the_committed_tiles_near_and_far_from_the_diagonal(check, make_qkv, bias, device):
    check("triton", *make_qkv(321), Mask.padding(torch.tensor([300], device=device)), bias, dropout=0.1)


@both
@pytest.mark.parametrize("queries", [76, 34, 146])
def test_many_queries_and_one_key(backend, queries, check, make_qkv, bias):
    check(backend, *make_qkv(queries, 1), None, bias)


@both
def test_rows_after_the_last_document_are_written(backend, check, make_qkv, device):
    mask = Mask.from_cu_seqlens(torch.tensor([0, 20, 50], device=device), 200)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which fills new tensors with NaN
    try:
        results = check(backend, *make_qkv(200), mask)
    finally:
        torch.use_deterministic_algorithms(False)
    for result in results:
        assert not result[:, :, 50:].any()


@both
def test_packed_documents_equal_each_alone(backend, make_qkv, bias, device, large_tiles):
    q, k, v = make_qkv(2048)
    mask = Mask.from_cu_seqlens(torch.tensor([0, 0, 1208, 2048, 2048], device=device), 2048)
    parts = zip(*(x.float().split([1208, 840], 2) for x in (q, k, v)), strict=True)
    alone = torch.cat([attention(*part, bias=bias, backend="reference") for part in parts], 2)
    torch.testing.assert_close(attention(q, k, v, mask, bias, backend=backend).float(), alone, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("strides", [(2**30 + 8, 0, 16, 1), (16, 0, 2**26, 1)])
def test_elements_more_than_2_to_the_31_apart(strides, run, make_qkv, device):
    q, k, v = make_qkv(34, batch=3)
    memory = torch.empty(2**31 + 2**27, dtype=torch.half, device=device)  # a CPU commits only the pages it touches
    far_apart = memory.as_strided(k.shape, strides).copy_(k)
    torch.testing.assert_close(run("triton", q, far_apart, v), run("triton", q, k, v))


@pytest.mark.gpu
@needs_gpu
def test_more_than_65535_heads_in_all(check, make_qkv):
    check("triton", *make_qkv(20, batch=4100, heads=16))


@pytest.mark.gpu
@needs_gpu
def test_64k_tokens_take_linear_memory(run, make_qkv, bias, device):
    q, k, v = make_qkv(2**16, size=64)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = run("triton", q, k, v, Mask.causal(2**16, device=device), bias, dropout=0.1)
    assert all(result.isfinite().all() for result in results)
    assert torch.cuda.max_memory_allocated() - before < 20 * q.nbytes  # the scores alone would take 1,024 times


@both
@pytest.mark.parametrize(("queries", "keys", "seen"), [(2, 5, [4, 5]), (5, 2, [0, 0, 0, 1, 2])])
def test_causal_is_aligned_at_the_last_key(backend, queries, keys, seen, make_qkv, device):
    q, k, _ = make_qkv(queries, keys)
    v = torch.eye(keys, 16).to(q)[None, None]
    weights = attention(q, k, v, Mask.causal(queries, keys, device), backend=backend)[0, 0]
    assert (weights > 0).tolist() == [[key < count for key in range(16)] for count in seen]


@both
def test_every_call_gives_the_bits_of_the_first(backend, run, make_qkv, bias, device):
    if backend == "sdpa" and device.type == "cuda":
        pytest.skip("PyTorch's GPU kernels use atomics")
    length = 2000 if device.type == "cuda" else 140
    arguments = *make_qkv(length), Mask.causal(length, device=device), bias, None, 0.1
    torch.testing.assert_close(run(backend, *arguments), run(backend, *arguments), atol=0, rtol=0)


@both
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("queries", [2, 40])
def test_scores_near_130000(backend, dtype, queries, run, make_qkv):
    q, k, v = make_qkv(queries, 70, dtype=dtype)
    q, k = torch.full_like(q, 90), torch.full_like(k, 90)
    k[:, :, ::3] = 89
    ours, expected = (run(name, q, k, v, scale=1.0) for name in (backend, "reference"))
    assert all(result.isfinite().all() for result in ours)
    for index in (0, 2) if backend == "sdpa" else (0, 2, 3):  # dq is zero, up to rounding
        assert (ours[index] - expected[index]).abs().max() < 2e-2 * expected[index].abs().max()


@both
def test_three_intervals_as_an_aligned_decoder_has_them(backend, check, make_qkv, device):
    source, rows = 120, 70
    row = torch.arange(2 * rows, device=device)
    written, document = row % rows, row % rows // 35
    bounds = [
        60 * document,
        60 * document + 60,
        source + 35 * document,
        source + written,
        source + row,
        source + row + 1,
    ]
    check(backend, *make_qkv(2 * rows, source + 2 * rows), Mask(torch.stack(bounds, -1).view(1, -1, 3, 2)))


def test_few_queries_on_a_long_cache(check, make_qkv, bias, device):
    cached = Mask.padding(torch.tensor([500], device=device), starts=torch.tensor([30], device=device))
    check("triton", *make_qkv(2, 700), cached, RelativeBias(bias.table, False, 128, torch.tensor(528, device=device)))


@both
def test_keys_outside_every_interval_change_nothing(backend, run, make_qkv, device):
    q, k, v = make_qkv(20, 40)
    mask = Mask.padding(torch.tensor([25], device=device))
    loud = [x.index_fill(2, torch.arange(25, 40, device=device), 1e3) for x in (k, v)]
    torch.testing.assert_close(run(backend, q, *loud, mask), run(backend, q, k, v, mask))


@both
@pytest.mark.parametrize("shape", [(0, 5, 5), (1, 0, 5), (1, 5, 0)])
def test_empty_inputs(backend, shape, run, make_qkv, bias, device):
    batch, queries, keys = shape
    q, k, v = make_qkv(queries, keys, batch)
    out, *grads = run(backend, q, k, v, Mask.causal(queries, keys, device), bias)
    assert out.shape == q.shape
    assert not any(x.any() for x in (out, *grads))


@both
def test_a_scale_of_zero_is_not_the_default(backend, make_qkv):
    q, k, v = make_qkv(5, dtype=torch.float32)
    torch.testing.assert_close(attention(q, k, v, scale=0.0, backend=backend), v.mean(2, keepdim=True).expand_as(q))
