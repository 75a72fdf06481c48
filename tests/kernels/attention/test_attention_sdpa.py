"""The PyTorch backend's blocks, and what it keeps between calls. These are CPU matters."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from hybrid_kernels import Mask, RelativeBias, attention
from hybrid_kernels.attention import sdpa
from hybrid_kernels.attention.blocks import plan_blocks


def packed(length, document):
    return Mask.documents(torch.arange(length)[None] // document)


def aligned(documents, source=96, rows=24):
    """Keys are every source, then every content row, then every query row."""
    row = torch.arange(2 * documents * rows)
    written, content = row % (documents * rows), documents * source
    start = written // rows * source
    bounds = [start, start + source, content + written // rows * rows, content + written]
    return Mask(torch.stack([*bounds, content + row, content + row + 1], -1).view(1, -1, 3, 2))


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize(
    ("mask", "keys", "waste"),
    [
        (packed(4096, 200), 4096, 1.0),
        (packed(4096, 512) & Mask.causal(4096), 4096, 1.5),
        (Mask.window(4096, 64), 4096, 2.0),
        (aligned(32), 32 * 144, 1.5),
    ],
)
def test_blocks_hold_little_more_than_the_visible_pairs(mask, keys, waste):
    computed = sum(len(block.queries) * len(block.keys) for block in plan_blocks(mask, keys).blocks)
    assert computed <= waste * mask.dense(keys).sum()


def test_short_documents_share_blocks():
    assert len(plan_blocks(packed(4096, 4), 4096).blocks) < 4096 / 32


def test_a_packed_row_builds_nothing_quadratic():
    x, table = torch.randn(1, 1, 2048, 8, requires_grad=True), torch.randn(32, 1, requires_grad=True)
    with Largest() as largest:
        attention(x, x, x, packed(2048, 128), RelativeBias(table), dropout=0.1).sum().backward()
    assert largest.elements <= 2 * 128 * 128


def layers(x, mask, bias, backend, wrap=lambda function, x: function(x)):
    for _ in range(2):
        x = wrap(lambda x: attention(x, x, x, mask, bias, dropout=0.1, backend=backend), x)
    return x.square().sum()


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_a_mask_and_a_bias_outlive_inference_updates_and_checkpointing(reentrant):
    x, table = torch.randn(1, 2, 200, 8, requires_grad=True), torch.randn(32, 2, requires_grad=True)
    mask, bias = packed(200, 70), RelativeBias(table)
    wrap = {} if reentrant is None else {"wrap": lambda function, x: checkpoint(function, x, use_reentrant=reentrant)}
    with torch.inference_mode():
        layers(x, mask, bias, "sdpa")
    for change in (0, 0, 1):
        table.data += change * torch.randn_like(table)  # as some optimizers do, unseen by autograd
        grads = []
        for backend in ("sdpa", "reference"):
            x.grad = table.grad = None
            torch.manual_seed(0)
            layers(x, mask, bias, backend, **wrap).backward()
            grads.append([x.grad, table.grad])
        torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-4)


def test_an_offset_changed_in_place_is_seen():
    x, offset = torch.randn(1, 1, 9, 8), torch.tensor(0)
    bias = RelativeBias(torch.randn(32, 1), query_offset=offset)
    for _ in range(2):
        torch.testing.assert_close(attention(x, x, x, bias=bias), attention(x, x, x, bias=bias, backend="reference"))
        offset += 3


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("queries", [37, 90])
@pytest.mark.parametrize("kind", ["none", "padding", "causal", "documents", "window and first key"])
def test_chunks_of_queries_give_the_references_result(monkeypatch, make_qkv, kind, queries, biased):
    monkeypatch.setattr(sdpa, "MANY_KEYS", 8)
    monkeypatch.setattr(sdpa, "CHUNK", 18)
    q, k, v = (x.cpu() for x in make_qkv(queries, 90, batch=2, heads=4, key_heads=2, dtype=torch.float32))
    ids = torch.tensor([[0] * 60 + [1] * 30, [0] * 70 + [-1] * 20])
    mask = {
        "none": None,
        "padding": Mask.padding(torch.tensor([90, 41])),
        "causal": Mask.causal(queries, 90),
        "documents": Mask.documents(ids[:, -queries:], ids),
        "window and first key": Mask.window(queries, 9, 90) | Mask.padding(torch.tensor([1])),
    }[kind]
    for offset in None, 5, torch.tensor([0, 11]):
        bias = RelativeBias(torch.randn(32, 4), max_distance=20, query_offset=offset) if biased else None
        assert sdpa._too_large_to_keep(q, k, v, mask, bias) == (biased or kind not in ("none", "padding"))
        torch.testing.assert_close(attention(q, k, v, mask, bias), attention(q, k, v, mask, bias, backend="reference"))
