"""Drawn shapes, strides, masks, biases and tile sizes, held to the accuracy rule."""

import random

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hybrid_kernels import Mask, RelativeBias
from hybrid_kernels.attention import tiles

GPU = torch.cuda.is_available()


def relaid(x, rng):
    """The same values in another layout."""
    batch, heads, length, size = x.shape
    match rng.choice(["contiguous", "tokens first", "cache", "columns first", "every other"]):
        case "tokens first":
            return x.transpose(1, 2).contiguous().transpose(1, 2)
        case "cache":
            return x.new_full((batch, heads, length + 5, size), torch.nan)[:, :, 2:-3].copy_(x)
        case "columns first":
            return x.mT.contiguous().mT
        case "every other":
            return x.new_full((batch, heads, length, 2 * size + 1), torch.nan)[..., 1::2].copy_(x)
    return x


def draw_mask(rng, batch, queries, keys, device):
    def integers(high, *shape):
        return torch.randint(high, shape, device=device)

    def documents():
        return Mask.documents(*(integers(4, batch, length).sort().values - 1 for length in (queries, keys)))

    def scattered():
        shape = rng.choice([1, batch]), rng.choice([1, queries]), rng.randint(1, 3), 2
        return Mask.unchecked(integers(keys + 20, *shape) - 10)

    causal, window = Mask.causal(queries, keys, device), Mask.window(queries, rng.randint(0, keys), keys, device)
    padding = Mask.padding(integers(keys + 1, batch))
    prefix = Mask.prefix(integers(keys + 1, batch), queries, keys)
    return rng.choice([None, causal, prefix, padding, window | padding, documents(), documents() & causal, scattered()])


def draw_bias(rng, batch, heads, keys, dtype, device):
    buckets, max_distance = rng.choice([(32, 128), (8, 6), (9, 20)])
    table = torch.randn(buckets, heads, device=device).to(rng.choice([dtype, torch.float32]))
    offset = rng.choice([None, None, rng.randint(-keys, keys), torch.randint(-keys, keys, (batch,), device=device)])
    return RelativeBias(table, rng.random() < 0.5, max_distance, offset) if rng.random() < 0.7 else None


def check_drawn_call(seed, backend, longest, check, make_qkv, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    batch, (heads, key_heads) = rng.choice([1, 1, 2]), rng.choice([(1, 1), (2, 2), (2, 1)])
    queries, keys = rng.randint(1, rng.choice([16, longest, longest])), rng.randint(1, longest)
    size = rng.choice([8, 16, 20, 32, 40, 64, 96, 128])
    dtype = rng.choice([torch.float32, torch.float16, torch.bfloat16])
    if not GPU and backend != "triton" and dtype != torch.float32:
        size = min(size, 20)  # many CPUs are very slow at 16-bit products
    q, k, v = (relaid(x, rng) for x in make_qkv(queries, keys, batch, heads, key_heads, size, dtype, seed))
    mask, bias = draw_mask(rng, batch, queries, keys, device), draw_bias(rng, batch, heads, keys, dtype, device)
    dropout = 0.0 if GPU and backend == "sdpa" else rng.choice([0.0, 0.3])  # there PyTorch draws its own

    # The interpreter is slow, so it gets short lengths, and small tiles to make up for that.
    small = {
        tiles.entry(kernel, device, as_dtype, size): tiles.Tile(rng.choice([16, 32, 64]), rng.choice([16, 32]), 4, 2)
        for kernel in tiles.KERNELS
        for as_dtype in (torch.float32, torch.float16)
    }
    with tiles.override({} if GPU else small):
        check(backend, q, k, v, mask, bias, rng.choice([None, None, 0.4, -0.2]), dropout)


@settings(max_examples=12)
@given(seed=st.integers(0, 2**31))
def test_triton(seed, check, make_qkv, device):
    check_drawn_call(seed, "triton", 700 if GPU else 90, check, make_qkv, device)


@pytest.mark.slow
@settings(max_examples=100)
@example(seed=329)  # every key is in one bucket, whose true gradient is 0
@given(seed=st.integers(0, 2**31))
def test_triton_at_length(seed, check, make_qkv, device):
    check_drawn_call(seed, "triton", 1500 if GPU else 130, check, make_qkv, device)


@pytest.mark.parametrize("backend", ["sdpa", "reference"])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**31))
def test_pytorch_backends(seed, backend, check, make_qkv, device):
    check_drawn_call(seed, backend, 330 if backend == "sdpa" else 40, check, make_qkv, device)
