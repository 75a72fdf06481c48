"""How often the host would wait for a GPU, counted by a stand-in on the CPU."""

import random
from itertools import pairwise

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.settings import Decoding
from hybrid.kinds.guided import network
from hybrid.kinds.guided.session import GuidedSession

TEXT = "A class is an object that holds names, such as déjà or 2019. Each statement in the block is run in turn."
READS = {"tolist", "item", "numpy", "cpu", "nonzero", "equal", "masked_select", "unique"}
READS |= {"__bool__", "__int__", "__float__", "__index__", "__array__"}


def on_device(value):
    return torch.is_tensor(value) and getattr(value, "on_device", False)


class Device(TorchFunctionMode):
    """Marks the network's weights, what is made for a named device, and all that is computed from either.

    As CUDA does, it waits to read such a tensor, for a shape that depends on one, and for a blocking copy to it.
    """

    def __init__(self, *networks):
        super().__init__()
        self.waits = []
        for weight in (weight for each in networks for weight in each.parameters()):
            weight.on_device = True

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = tree_leaves((args, kwargs))
        marked = any(map(on_device, given))
        if marked and func == Tensor.is_cpu.__get__:
            return False
        placed = any(isinstance(each, torch.device) for each in given)
        if marked and (name in READS or name == "new_tensor" or self.is_sized_on_the_host(name, args, kwargs)):
            self.waits.append(name)
        elif placed and not marked and name in ("tensor", "as_tensor", "to") and "non_blocking" not in kwargs:
            self.waits.append(name)  # `send` names that keyword, which is true on CUDA
        result = func(*args, **kwargs)
        if name == "cpu":
            return result.clone()
        for each in filter(torch.is_tensor, tree_leaves(result)) if marked or placed else ():
            each.on_device = True
        return result

    @staticmethod
    def is_sized_on_the_host(name, args, kwargs):
        if name == "repeat_interleave":
            return torch.is_tensor(args[1]) and "output_size" not in kwargs
        if name not in ("__getitem__", "__setitem__"):
            return False
        indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        tensors = list(filter(torch.is_tensor, indices))
        from_host = any(isinstance(each, list | range) for each in indices) or not all(map(on_device, tensors))
        return from_host or any(each.dtype == torch.bool for each in tensors)


def test_the_stand_in_counts_what_cuda_waits_for():
    with Device() as device:
        x = torch.ones(3, device=torch.device("cpu")) * 2
        torch.ones(3).tolist(), x[1:].sum(), x[x.long()], torch.ones(1).to(x.device, non_blocking=True)
        assert not device.waits
        x.cpu().tolist(), x[[0]], x[x > 1], x.new_tensor([1]), torch.tensor([1], device=x.device), bool(x[0])
    assert len(device.waits) == 6


@pytest.mark.parametrize("settings", [{"beams": 8}, {"temperature": 1.0, "seed": 0, "top": 12}])
@pytest.mark.parametrize("name", ["modernbert+llama", "xlmr+llama"])
def test_a_guided_decoding_step_waits_twice(name, settings, open_tiny, monkeypatch):
    model, step, marks = open_tiny(name, backend="reference"), GuidedSession.step, []
    device = Device(model.bundle.runtime().network)

    def counted(session, tokens):
        marks.append((tokens is not None, len(device.waits)))
        return step(session, tokens)

    monkeypatch.setattr(GuidedSession, "step", counted)
    with device:
        model.fill("The name ___ to the object, and ___ is run.", min_tokens=3, max_tokens=5, rescore=False, **settings)
    steps = [device.waits[start:end] for (later, start), (goes_on, end) in pairwise(marks) if later and goes_on]
    assert len(steps) > 4 and steps == [["cpu", "cpu"]] * len(steps)


def test_the_rules_change_a_devices_scores_as_they_do_a_cpus_and_never_wait():
    settings = Decoding(repetition_penalty=1.3, no_repeat_ngram=2, min_tokens=4)
    hypotheses = [Hypothesis([3, 4, 5, 3], random.Random()), Hypothesis([6, 7], random.Random())]
    scores, banned = torch.randn(2, 10, generator=torch.Generator().manual_seed(0)), torch.tensor([7, 9])
    expected = Rules(settings, 1, banned.clone()).apply(scores.clone(), hypotheses)
    assert expected.isinf().sum() == 7 and (expected != scores).sum() == 10
    scores.on_device = banned.on_device = True
    with Device() as device:
        Rules(settings, 1, banned).apply(scores, hypotheses)
    assert not device.waits
    torch.testing.assert_close(scores, expected)


def test_a_guided_training_pass_waits_once_and_then_once_a_chunk(open_tiny, monkeypatch):
    model = open_tiny("xlmr+llama", backend="reference")
    model.bundle.trained_weights("lora", 8)
    batch = model.collator(seed=0)([TEXT] * 4)
    monkeypatch.setattr(network, "CHUNK", len(batch["target"]) // 2 + 1)
    for tensor in batch.values():
        tensor.on_device = True
    with Device(model.network) as device:
        model.network(**batch)  # sends the tables
        device.waits.clear()
        model.network(**batch).loss.backward()
    assert device.waits == ["cpu"] * 3
