"""`packed_batch` gives what `pack` makes of the objective's examples, by whichever path."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hybrid.errors import HybridError
from hybrid.objectives import Example, Sampler, Span, pack, packed_batch
from hybrid.objectives.formats import Sentinels

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def documents_of(lengths):
    draw = np.random.default_rng(0)
    return [draw.integers(3, 400, length).tolist() for length in lengths]


def assert_as_listed(objective, documents, seeds, format, sampler, dtype=None):
    given = [np.array(document, dtype) for document in documents] if dtype else documents
    ours = packed_batch(objective, given, seeds, format, sampler)
    expected = pack(objective(documents, seeds, format, Sampler()))
    assert list(ours) == list(expected)
    torch.testing.assert_close(ours, {name: x.to(sampler.device) for name, x in expected.items()}, rtol=0, atol=0)


@pytest.mark.parametrize(("backend", "examples"), [("sdpa", 100), ("triton", 8)])
def test_span_corruption_on_the_device_equals_the_lists(format_of, backend, examples):
    @settings(max_examples=examples)
    @given(
        rows=st.lists(st.tuples(st.integers(0, 90), st.integers(0, 2**63 - 1)), min_size=1, max_size=5),
        span=st.builds(Span, st.floats(0.01, 0.99), st.floats(1, 8)),
        frame=st.tuples(*[st.lists(st.integers(0, 9), max_size=2)] * 2),
        dtype=st.sampled_from([None, np.uint16, np.uint32]),
    )
    @example(rows=[(1300, 1), (0, 2), (1, 3), (2, 4)], span=Span(), frame=([7], [8, 9]), dtype=None)
    def check(rows, span, frame, dtype):
        tokenizer = copy.copy(t5.tokenizer)
        tokenizer.opening, tokenizer.closing = frame
        tokenizer.sentinels = np.random.default_rng(0).permutation(tokenizer.sentinels).tolist()
        lengths, seeds = zip(*rows, strict=True)
        format = Sentinels(tokenizer, 2048, end=11)
        assert_as_listed(span, documents_of(lengths), seeds, format, Sampler(DEVICE, backend), dtype)

    t5 = format_of("t5")
    check()


def test_span_corruption_never_reads_the_device(format_of):
    """A meta tensor has no values to read."""
    arguments = Span(), documents_of([30, 2, 70]), [1, 2, 3], format_of("t5")
    ours, expected = (packed_batch(*arguments, Sampler(device)) for device in ("meta", "cpu"))
    assert {name: x.shape for name, x in ours.items()} == {name: x.shape for name, x in expected.items()}


class Backwards(Span):
    def __call__(self, *arguments):
        return [Example(source[::-1], target) for source, target in super().__call__(*arguments)]


def doubled(documents, seeds, format, sampler):
    return [Example(document * 2, document) for document in documents]


@pytest.mark.parametrize(
    ("objective", "model"), [(Backwards(), "t5"), (doubled, "t5"), (Span(whole_words=True), "t5"), (Span(), "bart")]
)
def test_other_objectives_and_formats_make_their_own_examples_of_lists(format_of, objective, model):
    assert_as_listed(objective, documents_of([30, 2, 70]), [1, 2, 3], format_of(model), Sampler(DEVICE), np.uint16)


def test_too_few_examples_and_too_many_spans_are_refused(format_of):
    arguments = documents_of([30, 600]), [1, 2], format_of("t5"), Sampler()
    with pytest.raises(HybridError, match="made 1 examples of 2 documents"):
        packed_batch(lambda *arguments: doubled(*arguments)[:1], *arguments)
    with pytest.raises(HybridError, match="has sentinel tokens for 100"):
        packed_batch(Span(0.5, 1.0), *arguments)


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")
@pytest.mark.parametrize("backend", ["triton", "sdpa"])
def test_the_host_runs_ahead_of_the_gpu_without_spoiling_a_batch(format_of, backend):
    format, sampler, documents = format_of("t5"), Sampler("cuda", backend), documents_of([568] * 32)
    packed_batch(Span(), documents, range(32), format, sampler)
    torch.cuda._sleep(10**8)
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = [packed_batch(Span(), documents, range(step, step + 32), format, sampler) for step in range(4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for step, ours in enumerate(batches):
        expected = pack(Span()(documents, range(step, step + 32), format, Sampler()))
        assert all(torch.equal(ours[name].cpu(), expected[name]) for name in expected)
