"""CUDA graphs that outlast a call. With the `graphs` fixture, a model replays steps unless its backend is "auto"."""

import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hybrid.kinds.autoregressive.session import AutoregressiveSession
from hybrid.runtime import workspace

MODELS = ["t5", "bart", "gpt2", "llama", "modernbert+aligned", "modernbert+llama"]
TEXTS = ["The name", "A class is an object that", "If the", "Each statement in the block is run", "Names refer to"]
GREEDY = {"temperature": 0, "max_tokens": 6}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def kept(model):
    return list(model.bundle.runtime().workspaces.values())


def spoil(model):
    with torch.inference_mode():
        for tensor in (tensor for each in kept(model) for tensor in each.tensors.values()):
            tensor.fill_(torch.nan if tensor.is_floating_point() else 10**6)


@pytest.fixture
def pair(open_tiny, graphs):
    """A model that replays its steps, and the same one that doesn't."""
    return lambda name: (open_tiny(name, backend="reference"), open_tiny(name))


@pytest.fixture
def on_gpu(open_tiny):
    def open_both(name, device="cuda"):
        model = open_tiny(name)
        model.network.to(device)
        return model, open_tiny(name)

    return open_both


@pytest.fixture(autouse=True)
def unwarned(monkeypatch):
    monkeypatch.setattr(workspace, "_warned", threading.Event())


def assert_reused_alike(model, plain, beams):
    """Five texts and then six, both in six rows, with what the first call left made as harmful as can be."""
    for texts in (TEXTS, TEXTS, ["Where", *TEXTS[::-1]]):
        spoil(model)
        texts = [f"{text}," for text in texts]  # a pairing asks about a last word in a workspace of its own
        options = {"beams": beams, "max_tokens": 6} if beams > 1 else GREEDY
        assert model.generate(texts, **options) == plain.generate(texts, **options)
    assert len(kept(model)) == 1 and all(kept(model)[0].graphs.values())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("beams", [1, 2])
def test_later_calls_reuse_a_graph_and_nothing_stale(name, beams, pair, graphs):
    assert_reused_alike(*pair(name), beams)
    assert len(graphs) == (2 if "aligned" in name else 1)


@pytest.mark.parametrize("name", ["t5", "bart", "roberta+aligned", "modernbert+llama"])
def test_blanks_are_filled_alike(name, pair):
    model, plain = pair(name)
    texts = ["The ___ is bound.", "A ___ has a ___ in it.", "___ is a name."]
    for found, expected in zip(*(each.fill(texts, top=2, max_tokens=3) for each in (model, plain)), strict=True):
        assert [fill.text for fill in found] == [fill.text for fill in expected]


def assert_both_halves_are_replayed(model, plain):
    """Five texts in six rows, which end at different steps, with what each call left made as harmful as can be."""
    texts = [f"{text} ___ is bound." for text in TEXTS]
    expected = plain.fill(texts, top=2, max_tokens=4)
    for _ in range(3):
        spoil(model)
        for fills, others in zip(model.fill(texts, top=2, max_tokens=4), expected, strict=True):
            assert [fill.text for fill in fills] == [fill.text for fill in others]
            assert [fill.logprob for fill in fills] == pytest.approx([fill.logprob for fill in others], abs=1e-2)
    graphs = {name: graph for each in kept(model) for name, graph in each.graphs.items()}
    assert all(graphs.values()) and "step" in graphs and any(name.endswith(" rows") for name in graphs)


def test_a_guided_pairing_replays_both_halves(pair):
    assert_both_halves_are_replayed(*pair("modernbert+llama"))


@pytest.mark.parametrize("name", ["gpt2", "roberta+aligned"])
def test_an_idle_row_never_runs_out_of_positions(name, pair):
    model, _ = pair(name)
    texts = [[11] * (model.bundle.max_length - 14), [11]]
    sources, prefixes = zip(*map(model.bundle.format.continuation, texts), strict=True)
    with torch.inference_mode():
        session = model.bundle.start(model.bundle.runtime(), sources[::-1], prefixes[::-1], 1, 20)
        session.step(None)
        session.select([0])
        for _ in range(19):
            assert session.step(torch.tensor([12])).isfinite().all()


def test_a_paused_stream_keeps_its_workspace_and_an_abandoned_one_gives_it_back(pair):
    model, plain = pair("gpt2")
    first, abandoned = (model.stream(text, **GREEDY) for text in TEXTS[:2])
    opening, _ = next(first), next(abandoned)
    assert model.generate(TEXTS[2], **GREEDY) == plain.generate(TEXTS[2], **GREEDY)
    assert len(kept(model)) == 1
    assert opening + "".join(first) == plain.generate(TEXTS[0], **GREEDY)
    del abandoned
    assert len(kept(model)) == 3
    assert model.generate(TEXTS[3], **GREEDY) == plain.generate(TEXTS[3], **GREEDY)


def assert_threads_decode_alike(model, plain):
    model.bundle.runtime()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda text: model.generate(text, **GREEDY), TEXTS * 2))
    assert found == plain.generate(TEXTS, **GREEDY) * 2
    assert 1 <= len(kept(model)) <= 3


def test_threads_never_share_a_workspace(pair):
    assert_threads_decode_alike(*pair("t5"))


@pytest.mark.parametrize(
    "change",
    [
        lambda bundle: bundle.note_new_weights(),
        lambda bundle: bundle.network.double().float(),
        lambda bundle: bundle.network.use_backend("sdpa"),
    ],
)
def test_graphs_are_dropped_when_the_network_changes(change, pair):
    model, _ = pair("t5")
    model.generate(TEXTS[0], **GREEDY)
    assert kept(model)
    change(model.bundle)
    assert not kept(model)


def test_graphs_outlive_neither_their_weights_nor_a_copy(pair):
    models = model, plain = pair("gpt2")
    model.bundle.precision = plain.bundle.precision = "bfloat16"
    before, (old,) = model.generate(TEXTS[0], **GREEDY), kept(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert not kept(twin)
    with torch.no_grad():
        for each in models:
            each.network.decoder.final_norm.weight.neg_()
    assert model.generate(TEXTS[0], **GREEDY) != before
    assert old not in kept(model)


def assert_new_weights_are_read(model, plain):
    before = [model.generate(TEXTS[0], **GREEDY) for _ in range(2)][-1]
    with torch.no_grad():
        for each in (model, plain):
            each.network.decoder.final_norm.weight.neg_()
    assert model.generate(TEXTS[0], **GREEDY) == plain.generate(TEXTS[0], **GREEDY) != before


def test_decoding_is_right_after_the_weights_change(pair):
    assert_new_weights_are_read(*pair("gpt2"))


@torch.inference_mode()
def assert_one_graph_as_rows_finish(model, plain):
    def logits(bundle):
        session = bundle.start(bundle.runtime(), [[11, 12], [13], [14, 15, 16]], [[]] * 3, 1, 6)
        steps = [session.step(None)]
        for rows in ([0, 1, 2], [0, 2], [0, 1], [1]):
            session.select(rows)
            steps.append(session.step(torch.arange(20, 20 + len(rows), device=bundle.device)))
        return torch.cat(steps).cpu()

    torch.testing.assert_close(logits(model.bundle), logits(plain.bundle), atol=1e-3, rtol=1e-3)
    ((graph,),) = (each.graphs.values() for each in kept(model))
    assert graph


def test_a_shrinking_batch_keeps_its_graph(pair, graphs):
    assert_one_graph_as_rows_finish(*pair("t5"))
    assert len(graphs) == 1


def test_the_pool_is_bounded_and_keeps_the_latest(pair, monkeypatch):
    model, _ = pair("t5")
    monkeypatch.setattr(workspace, "MAX_KEPT", 2)
    for count in (1, 2, 1, 3):
        model.generate(TEXTS[:count], max_tokens=1)
    assert [each.sizes.sources for each in kept(model)] == [1, 3]
    monkeypatch.setattr(workspace, "MAX_KEPT_BYTES", kept(model)[1].nbytes)
    for count in (2, 4):
        model.generate(TEXTS[:count], max_tokens=1)
    assert [each.sizes.sources for each in kept(model)] == [2]


def test_buckets():
    assert sorted({workspace.bucket(size) for size in range(1, 33)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]
    assert all(size <= workspace.bucket(size) < 1.5 * size for size in range(1, 1000))


class Count(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.operations += 1
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["t5", "modernbert+aligned"])
def test_a_greedy_token_takes_few_operations_outside_its_graph(name, pair):
    model, _ = pair(name)

    def operations(tokens):
        with Count() as count:
            model.generate(TEXTS[0], temperature=0, min_tokens=tokens, max_tokens=tokens, no_repeat_ngram=0)
        return count.operations

    for _ in range(2):
        model.generate(TEXTS[0], **GREEDY)
    assert operations(4) - operations(3) <= 20


def assert_warned_once(model, plain, caplog):
    for texts in (TEXTS[:1], TEXTS[:1], TEXTS[:2]):
        assert model.generate(texts, **GREEDY) == plain.generate(texts, **GREEDY)
    assert caplog.text.count("capture failed") == 1


def test_a_failed_capture_warns_once_and_decoding_goes_on(pair, monkeypatch, caplog):
    def fail(work, device):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(workspace, "capture", fail)
    assert_warned_once(*pair("t5"), caplog)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(("name", "beams"), [("t5", 1), ("t5", 2), ("gpt2", 1), ("modernbert+aligned", 2)])
def test_cuda_graphs_are_reused(name, beams, on_gpu):
    assert_reused_alike(*on_gpu(name), beams)


@pytest.mark.gpu
@needs_gpu
def test_a_guided_pairing_has_cuda_graphs_for_both_halves(on_gpu):
    assert_both_halves_are_replayed(*on_gpu("modernbert+llama"))


@pytest.mark.gpu
@needs_gpu
def test_a_shrinking_batch_keeps_its_cuda_graph(on_gpu):
    assert_one_graph_as_rows_finish(*on_gpu("t5"))


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_reads_changed_weights(on_gpu):
    assert_new_weights_are_read(*on_gpu("gpt2"))


@pytest.mark.gpu
@needs_gpu
def test_threads_share_a_gpu(on_gpu):
    model, plain = on_gpu("t5")
    model.generate(TEXTS[0], **GREEDY)
    assert_threads_decode_alike(model, plain)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1, "repetition_penalty": 2}, {"beams": 2}])
def test_a_token_waits_for_the_gpu_once(options, on_gpu):
    model, _ = on_gpu("t5")

    def waits(tokens):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.generate(TEXTS[0], min_tokens=tokens, max_tokens=tokens, **options)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in caught)

    waits(4)
    assert waits(8) - waits(4) == 4


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_goes_on_after_a_failed_capture(on_gpu, monkeypatch, caplog):
    step = AutoregressiveSession.static_step

    def waiting_step(session):
        session.column.item()  # which no capture allows
        return step(session)

    monkeypatch.setattr(AutoregressiveSession, "static_step", waiting_step)
    assert_warned_once(*on_gpu("t5"), caplog)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand(4, device="cuda").isfinite().all()
    monkeypatch.setattr(AutoregressiveSession, "static_step", step)
    assert_reused_alike(*on_gpu("t5"), beams=1)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_decoding_on_a_device_that_is_not_current(on_gpu):
    with torch.cuda.device(0):
        assert_reused_alike(*on_gpu("t5", "cuda:1"), beams=1)
