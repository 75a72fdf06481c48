import collections
import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_kernels.spans import corrupt_spans, corrupted_lengths, draw_spans, span_counts

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKENDS = ["reference", "triton"]

# raw tokens, density, mean span → source, target, noise, spans, as T5's preprocessing gives them
T5_LENGTHS = [
    (34, 0.15, 3, 32, 8, 5, 2),
    (70, 0.15, 3, 64, 14, 10, 3),
    (141, 0.15, 3, 128, 29, 21, 7),
    (284, 0.15, 3, 256, 58, 43, 14),
    (568, 0.15, 3, 512, 114, 85, 28),
    (1137, 0.15, 3, 1024, 229, 171, 57),
    (2274, 0.15, 3, 2048, 456, 341, 114),
    (766, 0.5, 3, 512, 512, 383, 128),
    (588, 0.15, 8, 512, 100, 88, 11),
    (70, 0.2, 2, 64, 22, 14, 7),
    (63, 0.2, 1, 64, 27, 13, 13),
]


def tensor(values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def runs(numbers):
    return [(number, len(list(group))) for number, group in itertools.groupby(numbers)]


def t5_layout(tokens, numbers):
    source, target = [], []
    for number, group in itertools.groupby(zip(numbers, tokens, strict=True), key=lambda pair: pair[0]):
        run = [token for _, token in group]
        source += [32100 - number] if number else run
        target += [32100 - number, *run] if number else []
    return ([*source, 1], [*target, 1]) if tokens else ([], [])


def assert_uniform(observed, outcomes):
    """Pearson's test. The draws are seeded, and a true uniform is this far out once in 30,000 seeds."""
    assert set(observed) == set(outcomes)
    expected, freedom = observed.total() / len(outcomes), len(outcomes) - 1
    statistic = sum((count - expected) ** 2 / expected for count in observed.values())
    assert torch.special.gammaincc(torch.tensor(freedom / 2), torch.tensor(statistic / 2)) > 3e-5


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("raw", "density", "mean_span", "source", "target", "noise", "spans"), T5_LENGTHS)
def test_lengths_are_t5s(backend, raw, density, mean_span, source, target, noise, spans):
    assert span_counts(raw, density, mean_span) == (noise, spans)
    assert corrupted_lengths(raw, density, mean_span) == (source, target)
    tokens = torch.arange(2, raw + 2, device=DEVICE)[None]
    result = corrupt_spans(tokens, tensor([raw]), density, mean_span, backend=backend, sentinels=spans)
    assert (result.inputs.shape, result.targets.shape) == ((1, source), (1, target))
    assert (result.input_lengths.tolist(), result.target_lengths.tolist()) == ([source], [target])
    assert result.targets[result.targets > 30000].tolist() == list(range(32099, 32099 - spans, -1))


@st.composite
def batches(draw):
    rows, documents = draw(st.integers(1, 2)), draw(st.integers(1, 4))
    lengths = [[draw(st.integers(0, 3) | st.integers(0, 60)) for _ in range(documents)] for _ in range(rows)]
    seeds = [[draw(st.integers(0, 2**63 - 1)) for _ in range(documents)] for _ in range(rows)]
    width = max(map(sum, lengths)) + draw(st.integers(0, 3))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    share = draw(st.sampled_from([None, None, 0.1, 0.7]))
    words = None if share is None else (torch.rand(rows, width, generator=generator) < share).to(DEVICE)
    rates = (
        draw(st.sampled_from([0.15, 0.5]) | st.floats(0.01, 0.99)),
        draw(st.sampled_from([1, 2, 3]) | st.floats(1, 9)),
    )
    return tensor(lengths), tensor(seeds), width, rates, words


@settings(max_examples=150)
@given(batches())
def test_each_document_is_corrupted_as_if_alone(batch):
    lengths, seeds, width, rates, words = batch
    tokens = torch.arange(2, 2 + len(lengths) * width, device=DEVICE).view(len(lengths), width)
    drawn = draw_spans(lengths, seeds, width, *rates, words, backend="reference")
    result = corrupt_spans(
        tokens, lengths, *rates, seeds=seeds, word_starts=words, target_pad=-100, backend="reference"
    )

    for row, sizes in enumerate(lengths.tolist()):
        sources, targets = [], []
        for document, (start, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(sizes)])):
            starts = None if words is None else words[row, None, start:end]
            alone = draw_spans(tensor([end - start]), seeds[row, document, None], end - start, *rates, starts, "sdpa")
            numbers = drawn[row, start:end].tolist()
            assert numbers == alone[0].tolist()

            opens = [i == 0 or starts is None or bool(starts[0, i]) for i in range(end - start)]
            assert all(opens[i] or numbers[i] == numbers[i - 1] for i in range(end - start)), "a word was split"
            units = list(itertools.compress(numbers, opens))
            noise, spans = span_counts(len(units), *rates)
            assert len(units) - units.count(0) == noise
            assert [number for number, _ in runs(units) if number] == list(range(1, spans + 1))
            assert not any(a and b for (a, _), (b, _) in itertools.pairwise(runs(units))), "two spans touch"

            source, target = t5_layout(tokens[row, start:end].tolist(), numbers)
            assert result.input_lengths[row, document] == len(source)
            assert result.target_lengths[row, document] == len(target)
            sources += source
            targets += target
        assert not drawn[row, sum(sizes) :].any()
        assert result.inputs[row].tolist() == sources + [0] * (result.inputs.shape[1] - len(sources))
        assert result.targets[row].tolist() == targets + [-100] * (result.targets.shape[1] - len(targets))


def assert_same_bits(lengths, seeds, width, rates, words, dtype=torch.int64):
    tokens = torch.arange(2, 2 + 2 * len(lengths) * width, device=DEVICE, dtype=dtype).view(len(lengths), 2 * width)
    options = {"seeds": seeds, "word_starts": words, "target_pad": -100, "sentinels": None}
    ours, expected = (
        (
            draw_spans(lengths, seeds, width, *rates, words, backend),
            *corrupt_spans(tokens[:, ::2], lengths, *rates, backend=backend, **options),
        )
        for backend in ("triton", "reference")
    )
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


@settings(max_examples=15 if DEVICE == "cpu" else 500)
@given(batches())
def test_the_kernels_give_the_references_bits(batch):
    assert_same_bits(*batch)


@pytest.mark.parametrize("words", [False, True])
def test_the_kernels_agree_on_documents_longer_than_a_tile(words):
    starts = (torch.rand(1, 3400, generator=torch.Generator().manual_seed(0)) < 0.9).to(DEVICE) if words else None
    lengths = tensor([[0, 1025, 2300, 0]], torch.int32)
    assert_same_bits(lengths, tensor([[5, 2**63 - 1, 2**32, 0]]), 3400, (0.5, 2), starts, torch.int32)


def test_the_kernels_agree_on_more_documents_than_a_tile(monkeypatch):
    monkeypatch.setattr("hybrid_kernels.spans.kernels.TILE", 8)
    lengths = tensor([[0, 9, 0, 0, 1, 0, 0, 3, 12, 0, 7]])
    assert_same_bits(lengths, torch.arange(11, device=DEVICE)[None], 35, (0.3, 2), None)


def test_the_kernels_clamp_lengths_that_the_host_cannot_see():
    from hybrid_kernels.spans import kernels, reference

    lengths, seeds = tensor([[-4, 9, 2**40, 5], [7, 7, 7, 7]]), torch.arange(8, device=DEVICE).view(2, 4)
    clamped = tensor([[0, 9, 11, 0], [7, 7, 6, 0]])
    tokens, layout = torch.arange(2, 42, device=DEVICE).view(2, 20), ((24, 28), 99, 1, (0, 0))
    expected = draw_spans(clamped, seeds, 20, 0.3, 2, backend="reference")
    for implementation in (kernels, reference):
        assert torch.equal(implementation.draw(lengths, seeds, 20, 0.3, 2, None), expected)
        laid_out = implementation.lay_out(tokens, lengths, expected, *layout)
        assert all(map(torch.equal, laid_out, reference.lay_out(tokens, clamped, expected, *layout)))


@pytest.mark.parametrize("stride", [1, 2**32])
@pytest.mark.parametrize(
    ("length", "density", "mean_span"), [(2, 0.15, 3), (9, 0.15, 3), (10, 0.4, 2), (11, 0.45, 1.7)]
)
def test_every_arrangement_is_equally_likely(length, density, mean_span, stride):
    """Short texts too: T5's own code always hides their ending."""
    noise, spans = span_counts(length, density, mean_span)
    arrangements = [
        hidden
        for hidden in itertools.product([False, True], repeat=length)
        if sum(hidden) == noise and sum(value for value, _ in runs(hidden)) == spans
    ]
    seeds = torch.arange(20_000, device=DEVICE) * stride
    drawn = draw_spans(torch.full_like(seeds, length), seeds, length, density, mean_span)
    assert_uniform(collections.Counter(map(tuple, (drawn > 0).tolist())), arrangements)


def test_neighbouring_seeds_are_independent():
    tokens = torch.arange(2, 8, device=DEVICE).expand(10_001, 6)
    first, second = (corrupt_spans(tokens, tensor([6] * 10_001), seed=seed).targets[:, 1].tolist() for seed in (0, 1))
    for a, b in ((first, first[1:]), (first, second), (first[1:], second)):
        assert_uniform(collections.Counter(zip(a, b, strict=False)), list(itertools.product(range(2, 8), repeat=2)))


def test_span_lengths_in_a_long_text_follow_a_uniform_split():
    noise, spans = span_counts(568)
    seeds = torch.arange(400, device=DEVICE)
    drawn = draw_spans(torch.full_like(seeds, 568), seeds, 568).long()
    sizes = torch.zeros(400, spans + 1, device=DEVICE).scatter_add_(1, drawn, torch.ones(400, 568, device=DEVICE))
    for size in range(1, 7):
        expected = math.comb(noise - size - 1, spans - 2) / math.comb(noise - 1, spans - 1)
        assert (sizes[:, 1:] == size).float().mean().item() == pytest.approx(expected, abs=0.012)


def test_a_seed_always_gives_the_same_draw():
    """A run can be resumed or repeated on a later release only while this holds."""
    drawn = draw_spans(tensor([[13, 11]]), tensor([[7, 2**62 + 5]]), 25, 0.4, 2)
    assert "".join(map(str, drawn[0].tolist())) == "0011102200000110000000220"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_batches(backend, shape):
    tokens = torch.zeros(shape, dtype=torch.int64, device=DEVICE)
    result = corrupt_spans(tokens, tensor([0] * shape[0]), backend=backend)
    assert result.inputs.numel() == result.targets.numel() == 0
    assert result.input_lengths.tolist() == [0] * shape[0]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"tokens": torch.zeros(2, 8)}, "tokens must"),
        ({"lengths": [8, 8]}, "lengths must"),
        ({"lengths": torch.tensor([8])}, "lengths must"),
        ({"lengths": torch.tensor([9, 1])}, "lengths must fit"),
        ({"lengths": torch.tensor([[5, 4], [1, 1]])}, "lengths must fit"),
        ({"lengths": torch.tensor([-1, 1])}, "lengths must not be negative"),
        ({"seeds": torch.tensor([1, 2, 3])}, "seeds must"),
        ({"word_starts": torch.ones(2, 7, dtype=torch.bool)}, "word_starts must"),
        ({"density": 1.0}, "density"),
        ({"density": math.nan}, "density"),
        ({"mean_span": 0.5}, "mean_span"),
        ({"density": 0.5, "mean_span": 1, "sentinels": 3}, "4 spans.*3 sentinels.*mean_span"),
        ({"backend": "cuda"}, "backend"),
    ],
)
def test_wrong_arguments_are_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        corrupt_spans(**{"tokens": torch.ones(2, 8, dtype=torch.int64), "lengths": torch.tensor([8, 8]), **wrong})


def test_by_default_no_ordinary_token_is_made_a_sentinel():
    def corrupt(width, **options):
        return corrupt_spans(torch.full((1, width), 5), torch.tensor([width]), **options).inputs

    assert corrupt(2000).unique().tolist() == [1, 5, *range(32000, 32100)]  # all of T5's
    with pytest.raises(ValueError, match="114 spans, but there are 100 sentinels"):
        corrupt(2274)
    assert corrupt(2274, sentinels=128).shape == corrupt(2274, sentinels=None).shape == (1, 2048)
