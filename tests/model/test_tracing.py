import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hybrid.runtime import float32, tracing

SOURCES = [[[11, 12, 13]], [range(20, 50)], [[11, 12], range(30, 45)]]


def logits(model, beams):
    """Of twelve steps, for a short text, a long one and a padded pair."""
    runtime, found = model.bundle.runtime(), []
    with torch.inference_mode():
        for texts in SOURCES:
            sources, prefixes = zip(*(model.bundle.format.continuation(list(text)) for text in texts), strict=True)
            session, tokens = model.bundle.start(runtime, sources, prefixes, beams, 12), None
            for step in range(12):
                found.append(session.step(tokens))
                tokens = 60 + step + torch.arange(len(texts) * beams)
    return torch.cat(found)


def replays(model):
    return [replay for replay in model.bundle.runtime().traces.values() if replay.trace]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(tracing, "PATIENCE", 2)


def assert_replayed_alike(model, beams, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tracing, "PATIENCE", 0)
        expected = logits(model, beams)
    model.bundle.note_new_weights()
    assert torch.equal(logits(model, beams), expected)
    assert len(replays(model)) >= 2


@pytest.mark.parametrize(
    "name", ["modernbert+aligned", "roberta+aligned", "modernbert+cross", "t5", "bart", "gpt2", "llama"]
)
@pytest.mark.parametrize("beams", [1, 3])
def test_one_trace_gives_the_same_bits_at_every_length(name, beams, open_tiny, impatient, monkeypatch):
    assert_replayed_alike(open_tiny(name), beams, monkeypatch)


@pytest.mark.parametrize("way", ["sliced", "packed", "halved", "int8", "bfloat16"])
@pytest.mark.parametrize("name", ["modernbert+aligned", "bart"])
def test_every_packed_map_can_be_traced(name, way, open_tiny, impatient, monkeypatch):
    model = open_tiny(name)
    monkeypatch.setattr(float32, "good_blas", lambda: False)
    if way == "packed":
        monkeypatch.setattr(float32, "LARGE", 0)
        monkeypatch.setattr(float32, "HUGE", 0)
    elif way == "halved":
        model.network.half().float()
    elif way != "sliced":
        model.bundle.precision = way
    assert_replayed_alike(model, 1, monkeypatch)
    for replay in replays(model):  # torch.jit never frees a constant
        constants = [node.output().toIValue() for node in replay.trace.graph.findAllNodes("prim::Constant")]
        assert constants and not any(torch.is_tensor(constant) and constant.numel() > 1 for constant in constants)


def test_a_trace_outlives_neither_its_weights_nor_a_copy(open_tiny, impatient):
    used, unused = open_tiny("t5"), open_tiny("t5")
    used.bundle.precision = unused.bundle.precision = "int8"
    before = logits(used, 1)
    assert replays(used) and not replays(copy.deepcopy(used))
    with torch.no_grad():
        for model in (used, unused):
            model.network.decoder.blocks[0].mlp.down.weight.mul_(-3)
    assert torch.equal(logits(used, 1), logits(unused, 1))
    assert not torch.allclose(logits(used, 1), before)


def test_threads_share_a_model_while_it_is_traced(open_tiny, impatient):
    expected, model = logits(open_tiny("modernbert+aligned"), 1), open_tiny("modernbert+aligned")
    model.bundle.runtime()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(logits, [model] * 4, [1] * 4):
            torch.testing.assert_close(found, expected)
    assert replays(model)


def test_decoding_goes_on_and_says_so_without_torch_jit(open_tiny, impatient, monkeypatch, caplog):
    expected = logits(open_tiny("t5"), 1)
    monkeypatch.delattr(torch.jit, "trace")
    assert torch.equal(logits(open_tiny("t5"), 1), expected)
    assert "couldn't be traced" in caplog.text
