"""A stand-in for CUDA graphs that runs on a CPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hybrid.runtime import workspace

aten = torch.ops.aten
ON_THE_HOST = {aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.equal, aten.lift_fresh}


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it changes nothing as it is captured, and replays operations on the very same memory."""

    def __init__(self, work):
        super().__init__()
        self.calls, self.overwritten = [], []
        with self:
            self.result = work()
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket not in ON_THE_HOST, f"a graph can't hold {op}"
        for argument, value in zip(op._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten.append((value, value.clone()))
        outputs = op(*args, **kwargs or {})
        self.calls.append((op, args, kwargs or {}, outputs))
        return outputs

    def __call__(self):
        with torch._C._DisableTorchDispatch():  # to a test that counts operations, a replay has none
            for op, args, kwargs, outputs in self.calls:
                for fixed, new in zip(tree_leaves(outputs), tree_leaves(op(*args, **kwargs)), strict=True):
                    if torch.is_tensor(fixed) and fixed.data_ptr() != new.data_ptr():
                        fixed.copy_(new)
        return self.result


@pytest.fixture
def graphs(monkeypatch):
    """Decoding on the CPU goes as it does on a GPU. This is the list of the graphs that it has captured."""
    captured = []

    def capture(work, device):
        captured.append(graph := Graph(work))
        return graph

    monkeypatch.setattr(workspace, "replays", lambda stack: stack.backend != "auto")
    monkeypatch.setattr(workspace, "capture", capture)
    return captured
