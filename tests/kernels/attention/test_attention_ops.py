"""The kernels as PyTorch ops: opcheck, autocast, torch.compile and CUDA graphs."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from hybrid_kernels import Mask, RelativeBias, TileClass, attention, prepare_bias, prepare_mask
from hybrid_kernels.attention import ops
from hybrid_kernels.attention.kernels.plan import sections
from hybrid_kernels.attention.tiles import Tile


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append((function, args))
        return function(*args, **kwargs or {})

    def of(self, name):
        return [(function, args) for function, args in self.seen if function.name() == f"hybrid_kernels::{name}"]


@pytest.fixture
def leaves(make_qkv, device):
    return [x.requires_grad_() for x in (*make_qkv(20), torch.randn(32, 1, device=device))]


def step(q, k, v, table, backend="triton", dropout=0.0):
    mask = Mask.causal(q.shape[2], device=q.device) & Mask.window(q.shape[2], 9, device=q.device)
    return attention(q, k, v, mask, RelativeBias(table), dropout=dropout, backend=backend)


@pytest.mark.parametrize("name", ["attention_plan", "attention_line", "attention_forward", "attention_backward"])
def test_opcheck(name, leaves):
    with torch.autograd.set_multithreading_enabled(False), Calls() as calls:
        step(*leaves, dropout=0.1).sum().backward()
    function, args = calls.of(name)[-1]
    torch.library.opcheck(function, [x.detach() if torch.is_tensor(x) else x for x in args])


def test_opcheck_with_gradients(leaves):
    with Calls() as calls:
        step(*leaves, dropout=0.1)
    [(_, args)] = calls.of("attention_forward")
    torch.library.opcheck(ops.attention, [*leaves, *args[4:]])


def test_layers_share_a_masks_plans_and_inputs_are_not_copied(device):
    q, k, v = torch.randn(1, 20, 3, 2, 16, device=device).permute(2, 0, 3, 1, 4)
    mask = Mask.causal(20, device=device)
    with Calls() as calls:
        outs = [attention(q, k, v, mask, backend="triton") for _ in range(2)]
    assert len(calls.of("attention_plan")) == 1
    assert [x.data_ptr() for x in calls.of("attention_forward")[0][1][:3]] == [x.data_ptr() for x in (q, k, v)]
    assert outs[0].transpose(1, 2).is_contiguous()


def planned(mask, queries, keys, tiles):
    """For forward, dq and dkv, and each row and program, the tiles that it visits and whether each is partial."""
    plan = ops.attention_plan(mask.intervals, queries, keys, [field for tile in tiles for field in tile])
    for index, (tile, start) in enumerate(zip(tiles, sections(queries, keys, mask.intervals.shape[2], tiles))):  # noqa: B905
        programs, across = (-(-queries // tile.queries), -(-keys // tile.keys))[:: -1 if index == 2 else 1]
        lists = plan[:, start : start + programs * (1 + across)].view(len(plan), programs, -1).tolist()
        assert all(sorted(entry // 2 for entry in each[1:]) == list(range(across)) for row in lists for each in row)
        yield [[[divmod(entry, 2) for entry in each[1 : 1 + each[0]]] for each in row] for row in lists]


def test_a_plan_lists_just_the_visible_tiles(device):
    mask = Mask.from_cu_seqlens(torch.tensor([0, 32, 56], device=device), 80)
    for [visited] in planned(mask, 80, 80, [Tile(16, 16, 4, 2)] * 3):
        assert visited == [[(0, 0), (1, 0)], [(0, 0), (1, 0)], [(2, 0), (3, 1)], [(2, 1), (3, 1)], []]


@settings(max_examples=12)
@given(st.integers(0, 2**31), st.integers(1, 300), st.integers(1, 300), st.integers(1, 3), st.booleans())
def test_a_plan_agrees_with_the_masks_tile_classes(device, seed, queries, keys, slots, shared):
    generator = torch.Generator().manual_seed(seed)
    bounds = torch.randint(keys // 12 + 3, (2, 3, slots, 2), generator=generator).sort().values * 12
    intervals = bounds[:, :1] if shared else bounds[:, torch.arange(queries) * 3 // queries]
    whole = Mask(intervals.expand(-1, queries, -1, -1).to(device))
    tiles = [Tile(64, 32, 4, 2), Tile(256, 16, 4, 2), Tile(128, 64, 4, 2)]
    for index, visited in enumerate(planned(Mask(intervals.to(device)), queries, keys, tiles)):
        classes = whole.tile_classes(keys, *tiles[index][:2])
        rows = (classes.mT if index == 2 else classes).tolist()
        assert visited == [
            [[(i, c == TileClass.PARTIAL) for i, c in enumerate(each) if c] for each in row] for row in rows
        ]


@pytest.mark.parametrize("compiled", [False, True])
def test_prepared_layers_share_a_plan_and_a_line_and_give_the_same_bits(compiled, leaves, device):
    q, k, v, table = leaves

    def layer(q, mask, bias):
        return attention(q, k, v, mask, bias, backend="triton")

    def results(layer, mask, bias):
        out = layer(layer(q, mask, bias), mask, bias)
        return [out, *torch.autograd.grad(out.square().sum(), leaves)]

    graphs = []
    torch.compiler.reset()
    run = torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    mask = prepare_mask(Mask.causal(20, device=device), 20, 20, 16, q.dtype, "triton")
    bias = prepare_bias(RelativeBias(table), "triton")
    if compiled:
        found = results(run, mask, bias)
        assert graphs and not any("attention_plan" in code or "attention_line" in code for code in graphs)
    else:
        with Calls() as calls:
            found = results(layer, mask, bias)
        assert calls.of("attention_forward") and not calls.of("attention_plan") + calls.of("attention_line")
    torch.testing.assert_close(
        found, results(layer, Mask.causal(20, device=device), RelativeBias(table)), atol=0, rtol=0
    )


def test_a_prepared_mask_still_serves_other_shapes(make_qkv, check, device):
    mask = prepare_mask(Mask.padding(torch.tensor([30], device=device)), 20, 20, 16, torch.float16, "triton")
    check("triton", *make_qkv(70, 40), mask)


def test_one_tensor_compiles_as_queries_keys_and_values(leaves):
    torch.compiler.reset()
    x, table = leaves[0], leaves[3]
    outs = torch.compile(step, fullgraph=True, backend="aot_eager")(x, x, x, table), step(x, x, x, table)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), (x, table)) for out in outs))


@pytest.mark.parametrize("backend", ["triton", "sdpa", "reference"])
def test_autocast(backend, leaves, device):
    singles = [x.detach().float().requires_grad_() for x in leaves]
    with torch.autocast(device.type, torch.float16):
        out = step(*singles, backend)
    assert torch.equal(out, step(*leaves, backend))
    assert all(grad.dtype == torch.float32 and grad.any() for grad in torch.autograd.grad(out.square().sum(), singles))


@pytest.mark.parametrize(
    ("backend", "compiler"),
    [("triton", "aot_eager"), ("auto", "aot_eager"), pytest.param("triton", "inductor", marks=pytest.mark.slow)],
)
def test_one_compiled_graph_serves_every_length(backend, compiler, make_qkv, device):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=compiler)
    for stance, length in (("default", 33), ("fail_on_recompile", 65)):
        inputs = [x.requires_grad_() for x in (*make_qkv(length, dtype=torch.float32), torch.randn(32, 1).to(device))]
        with torch.compiler.set_stance(stance):
            outs = compiled(*inputs, backend), step(*inputs, "reference")
        ours, expected = ([out, *torch.autograd.grad(out.square().sum(), inputs)] for out in outs)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_cuda_graph_replays_with_new_inputs_and_new_dropout(dropout, leaves):
    def train():
        out = step(*leaves, dropout=dropout)
        return [out.detach(), *torch.autograd.grad(out.square().sum(), leaves)]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        train()
    with torch.cuda.graph(graph, stream=stream):
        captured = train()
    leaves[0].data.mul_(2)
    graph.replay()
    first = [x.clone() for x in captured]
    graph.replay()
    if dropout:
        assert not torch.equal(first[0], captured[0])
    else:
        torch.testing.assert_close(captured, train(), atol=0, rtol=0)
