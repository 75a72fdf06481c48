"""The kernels as PyTorch ops: opcheck, autocast, torch.compile and CUDA graphs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hybrid_kernels import Mask, RelativeBias, attention
from hybrid_kernels.attention import ops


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


@pytest.mark.parametrize("name", ["attention_plan", "attention_forward", "attention_backward"])
def test_opcheck(name, leaves):
    with torch.autograd.set_multithreading_enabled(False), Calls() as calls:
        step(*leaves, dropout=0.1).sum().backward()
    function, args = calls.of(name)[-1]
    train = name == "attention_forward"
    args = [x.detach().requires_grad_(train and x.is_floating_point()) if torch.is_tensor(x) else x for x in args]
    torch.library.opcheck(function, args)


def test_layers_share_a_masks_plans_and_inputs_are_not_copied(device):
    q, k, v = torch.randn(1, 20, 3, 2, 16, device=device).permute(2, 0, 3, 1, 4)
    mask = Mask.causal(20, device=device)
    with Calls() as calls:
        outs = [attention(q, k, v, mask, backend="triton") for _ in range(2)]
    assert len(calls.of("attention_plan")) == 1
    assert [x.data_ptr() for x in calls.of("attention_forward")[0][1][:3]] == [x.data_ptr() for x in (q, k, v)]
    assert outs[0].transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("by_key", [False, True])
def test_a_plan_lists_just_the_visible_tiles(by_key, device):
    mask = Mask.from_cu_seqlens(torch.tensor([0, 32, 56], device=device), 80)
    plan = ops.plan_visits(mask.intervals, 80, 16, 16, by_key)[0].tolist()
    visited = [[divmod(entry, 2) for entry in row[1 : 1 + row[0]]] for row in plan]
    assert visited == [[(0, 0), (1, 0)], [(0, 0), (1, 0)], [(2, 0), (3, 1)], [(2, 1), (3, 1)], []]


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
