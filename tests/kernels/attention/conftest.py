"""The accuracy rule: against fp64, at most 2× plain PyTorch's error in the same dtype, and 3× for gradients."""

import dataclasses

import pytest
import torch

from hybrid_kernels import attention
from hybrid_kernels.attention.dropout import draw_factors, kept

NAMES = ("output", "dq", "dk", "dv", "dtable")


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def make_qkv(device):
    def make(queries, keys=None, batch=1, heads=1, key_heads=None, size=16, dtype=torch.float16, seed=0):
        generator = torch.Generator().manual_seed(seed)
        key_shape = batch, key_heads or heads, queries if keys is None else keys, size
        shapes = (batch, heads, queries, size), key_shape, key_shape
        return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]

    return make


def plain(q, k, v, mask, bias, scale, dropout):
    """Attention as people write it, every step in the dtype of its inputs."""
    queries, keys = q.shape[2], k.shape[2]
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias.dense(queries, keys).to(q.dtype)
    visible = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask.dense(keys)[:, None]
    weights = scores.masked_fill(~visible & visible.any(-1, keepdim=True), -torch.inf).softmax(-1) * visible
    if dropout:
        weights = weights * kept(*draw_factors(q, k).split([queries, keys], 2), dropout) / (1 - dropout)
    return weights @ v


def outcome(function, q, k, v, mask=None, bias=None, scale=None, dropout=0.0, dtype=None, **backend):
    leaves = [x.detach().to(dtype or x.dtype).requires_grad_() for x in (q, k, v, *([bias.table] if bias else []))]
    bias = bias and dataclasses.replace(bias, table=leaves[3])
    torch.manual_seed(0)
    out = function(*leaves[:3], mask, bias, scale, dropout, **backend)
    dout = torch.randn(q.shape, generator=torch.Generator().manual_seed(1)).to(q.dtype).to(out)
    return [out.detach(), *torch.autograd.grad(out, leaves, dout)]


@pytest.fixture(scope="session")
def run():
    """run(backend, q, k, v, ...) is the output and the gradients of q, k, v and the table."""
    return lambda backend, *args, **kwargs: outcome(attention, *args, **kwargs, backend=backend)


@pytest.fixture(scope="session")
def check(run):
    """Like `run`, after holding each result to the accuracy rule."""

    def check_accuracy(backend, q, *args, **kwargs):
        ours = run(backend, q, *args, **kwargs)
        usual, exact = outcome(plain, q, *args, **kwargs), outcome(plain, q, *args, **kwargs, dtype=torch.float64)
        assert ours[0].dtype == q.dtype
        for name, our, their, truth in zip(NAMES, ours, usual, exact, strict=False):
            assert our.shape == truth.shape
            # A bucket's gradient adds a rounding error from every query, even where the terms themselves cancel.
            least = (len(q) * q.shape[2]) ** 0.5 / 2 if name == "dtable" else 1
            if name == "dtable" and backend == "triton" and q.itemsize == 2:
                least *= q.shape[3] ** 0.5  # backward reads the rounded output, so that error is a sum of D
            floor = max(torch.finfo(q.dtype).eps, torch.finfo(our.dtype).eps, 4e-6) * max(least, truth.abs().max())
            allowed = (2 if name == "output" else 3) * (their - truth).abs().max() + floor
            assert (our - truth).abs().max() <= allowed, name
        return ours

    return check_accuracy
