"""What each objective hides, against the rates that its paper states."""

import random
import re
from collections import Counter
from itertools import chain, groupby, pairwise, product

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

from hybrid.objectives import Bart, Clm, Mlm, Prefix, Span, build_objective, pack
from hybrid.objectives.layout import sentences

SUITED = [
    *(("roberta", f"mlm:unit={unit}") for unit in ("token", "word", "span")),
    ("roberta", "rtd"),
    ("gpt2", "clm"),
    *(("bart", f"bart:{settings}") for settings in ("", "deletion=0.9", "density=0.95,mean_span=1,whole_words=true")),
    *product(("t5", "bart", "roberta+aligned", "bert+cross"), ("span", "phrases", "prefix", "ul2")),
]


def distinct(length):
    """A document in which each token tells its own place."""
    return list(range(10, 10 + length))


def test_mlm_has_the_rates_of_transformers_own_collator(format_of, draw):
    format = format_of("roberta")
    documents = [distinct(length) for length in range(20, 220)] * 2
    original = torch.tensor([token for document in documents for token in format.tokenizer.wrap(document)])

    def rates(source, labels):
        chosen = labels != -100
        assert torch.equal(labels[chosen], original[chosen]) and torch.equal(source[~chosen], original[~chosen])
        masked, same = source[chosen] == format.tokenizer.mask, source[chosen] == original[chosen]
        return [
            float(share)
            for share in (chosen.sum() / (original >= 10).sum(), *torch.stack([masked, same]).double().mean(1))
        ]

    ours = rates(*(torch.tensor([*chain(*side)]) for side in zip(*draw("mlm", format, documents), strict=True)))
    torch.manual_seed(0)
    batch = transformers.DataCollatorForLanguageModeling(format.tokenizer.raw)([original])
    assert ours == pytest.approx(rates(batch["input_ids"][0], batch["labels"][0]), abs=0.02)
    assert ours == pytest.approx([0.15, 0.8, 0.1], rel=0.08)


@pytest.mark.parametrize(("density", "length"), [(0.15, 10), (0.3, 5), (0.8, 40)])
def test_mlm_keeps_its_rate_on_short_documents(format_of, draw, density, length):
    examples = draw(Mlm(density), format_of("roberta"), [distinct(length)] * 1000)
    chosen = np.mean([sum(token != -100 for token in target) for _, target in examples])
    assert chosen / length == pytest.approx(density, abs=0.01)


def test_mlm_never_puts_a_special_token_for_a_word(format_of, draw):
    format = format_of("bert")
    examples = draw(Mlm(0.9, masked=0.0, replaced=1.0), format, [distinct(200)] * 20)
    put = {token for source, _ in examples for token in source[1:-1]}
    assert len(put) > 400 and not put & format.tokenizer.special


@pytest.mark.parametrize(("unit", "words_a_run"), [("word", 1 / 0.85), ("span", 3)])
def test_mlm_hides_whole_words(format_of, draw, texts, unit, words_a_run):
    format = format_of("bert")
    text = " ".join(re.findall("[A-Za-z]+", " ".join(texts))[:60])
    encoding, runs = format.tokenizer.raw(text), []
    for _, target in draw(Mlm(unit=unit), format, [encoding.input_ids[1:-1]] * 200):
        fates = {(word, token != -100) for word, token in zip(encoding.word_ids(), target, strict=True)}
        assert len(fates) == 60 + 1, "a word is partly hidden"
        runs += [len(list(run)) for hidden, run in groupby((word, True) in fates for word in range(60)) if hidden]
    assert sum(runs) / (200 * 60) == pytest.approx(0.15, abs=0.005)
    assert np.mean(runs) == pytest.approx(words_a_run, rel=0.05)


@pytest.mark.parametrize(("tokens", "source", "target"), [(34, 32, 8), (141, 128, 29), (568, 512, 114)])
def test_span_gives_the_lengths_of_t5(format_of, draw, tokens, source, target):
    format = format_of("t5")
    example = draw("span", format, [[10 + index % 300 for index in range(tokens)]])[0]
    assert (len(example.source), len(example.target)) == (source, target)
    assert format.tokenizer.raw.convert_ids_to_tokens([example.target[0], example.target[-1]]) == [
        "<extra_id_0>",
        "</s>",
    ]


def infilled(source, length, mask):
    """The length of each mask's span, in a `distinct` document."""
    tokens = [9, *source[1:-1], 10 + length]
    assert (mask, mask) not in pairwise(tokens)
    return [tokens[at + 1] - tokens[at - 1] - 1 for at, token in enumerate(tokens) if token == mask]


def test_bart_hides_three_tenths_in_spans_of_poisson_length(format_of, draw):
    format = format_of("bart")
    examples = draw(Bart(shuffle=False), format, [distinct(240)] * 300)
    lengths = Counter(length for source, _ in examples for length in infilled(source, 240, format.tokenizer.mask))
    assert sum(length * count for length, count in lengths.items()) == 300 * 72
    shares = [lengths[length] / lengths.total() for length in range(9)]
    assert shares == pytest.approx(stats.poisson(3).pmf(range(9)), abs=0.025)
    assert all(target == format.tokenizer.wrap(distinct(240)) for _, target in examples)


def test_bart_deletes_without_a_mask(format_of, draw):
    for source, _ in draw(Bart(0.0, shuffle=False, deletion=0.25), format_of("bart"), [distinct(40)] * 20):
        assert len(source) == 30 + 2 and source[1:-1] == sorted(set(source) & set(distinct(40)))


def test_bart_shuffles_sentences_into_every_order(format_of, draw):
    format = format_of("bart")
    parts = [" Dr. Who ran 3.5 miles.", ' "Far?" he said.', ' "It was!"']
    examples = draw(Bart(density=0.0), format, format.tokenizer.encode(["".join(parts)]) * 60)
    orders = {format.tokenizer.decode(source) for source, _ in examples}
    assert len(orders) == 6 and all(part in order for order in orders for part in parts)


@pytest.mark.parametrize("model", ["t5", "bart"])
def test_sentences_end_at_a_mark_that_a_space_follows(format_of, model):
    tokenizer = format_of(model).tokenizer
    found = sentences(tokenizer.encode(["It is a name. See os.path for it. Then stop"])[0], tokenizer)
    assert [tokenizer.decode(part).split()[0] for part in found] == ["It", "See", "Then"]


def test_masks_that_bart_adds_never_outgrow_the_model(format_of, draw):
    format = format_of("bart")
    examples = draw(Bart(0.02, 1.0, shuffle=False), format, [distinct(format.longest_document)] * 400)
    assert max(len(source) for source, _ in examples) <= format.max_length
    examples = draw(Bart(0.02, 1.0, shuffle=False), format, [distinct(200)] * 400)
    assert max(len(source) for source, _ in examples) > 200 + 3, "with room, a source does grow"


def test_ul2_has_the_seven_denoisers_of_its_paper():
    mixture = build_objective("ul2")
    spans = [(3, 0.15), (8, 0.15), (3, 0.5), (8, 0.5), (64, 0.15), (64, 0.5)]
    assert mixture.parts == (*(Span(density, mean) for mean, density in spans), Prefix())
    assert len(set(mixture.weights)) == 1


def test_a_mixture_draws_by_weight(format_of, draw):
    format = format_of("t5")
    examples = draw({"mix": [{"name": "span", "weight": 3}, "prefix"]}, format, [distinct(20)] * 1000)
    assert np.mean([target[-1] == format.end for _, target in examples]) == pytest.approx(0.75, abs=0.04)


def test_clm_ends_only_a_document_that_was_not_cut_off(format_of, draw):
    format = format_of("gpt2")
    whole, cut = documents = format.tokenizer.encode(['He said "stop."', "He said that Mr."])
    assert draw("clm", format, documents) == [([], [*whole, format.end]), ([], cut)]
    assert draw(Clm(always_end=True), format, [cut]) == [([], [*cut, format.end])]


@pytest.mark.parametrize("length", [2, 3, 7, 30])
@pytest.mark.parametrize(
    ("model", "objective"),
    [("t5", "span"), ("roberta+aligned", "span"), ("bart", "bart"), ("roberta", "mlm"), ("roberta", "rtd")],
)
def test_in_a_short_text_blanks_fall_anywhere(format_of, draw, model, objective, length):
    document = distinct(length)
    hidden = [set(document) - set(source) for source, _ in draw(objective, format_of(model), [document] * 200)]
    assert set.union(*hidden) == set(document) and not set.intersection(*hidden)


@pytest.mark.parametrize(("model", "objective"), SUITED)
def test_documents_of_any_length_train_and_depend_on_their_own_seed_alone(open_tiny, draw, model, objective):
    bundle, rng = open_tiny(model).bundle, random.Random(0)
    ordinary = np.flatnonzero(bundle.tokenizer.writable).tolist()
    lengths = [2, 2, 3, 4, 5, *rng.sample(range(6, 60), 8), min(bundle.format.longest_document, 256)]
    documents = [rng.choices(ordinary, k=length) for length in lengths]
    examples = draw(objective, bundle.format, documents)
    assert examples == [draw(objective, bundle.format, [each], seed)[0] for seed, each in enumerate(documents)]
    assert objective == "clm" or examples != draw(objective, bundle.format, documents, seed=100)
    assert max(len(side) for example in examples for side in example) <= bundle.max_length
    with torch.no_grad():
        assert 0 < bundle.network(**pack(examples)).loss < 100


def test_phrases_are_whole_words_of_even_lengths_and_stand_apart(format_of, draw):
    format = format_of("roberta+aligned")
    tokenizer, lengths = format.tokenizer, Counter()
    text = " ".join(["a name is bound to the unbelievable object of its class, and (then) it is freed."] * 4)
    for source, target in draw("phrases", format, tokenizer.encode([text]) * 300):
        fills = [tokenizer.decode([*run]) for ends, run in groupby(target, lambda t: t == format.end) if not ends]
        kept = [tokenizer.decode([*run]) for masks, run in groupby(source, lambda t: t == tokenizer.mask) if not masks]
        assert "".join(chain(*zip(kept, [*fills, ""], strict=True))) == text
        assert all(re.fullmatch(r" ?\w+( \w+)*", fill) for fill in fills)
        assert not any(run[:1].isalnum() for run in kept[1:])
        assert all(len(re.findall(r"\w+|\S", run)) >= 4 for run in kept[1:-1])
        lengths.update(len(fill.split()) for fill in fills)
    assert [lengths[size] / lengths.total() for size in (1, 2, 3, 4)] == pytest.approx([0.25] * 4, abs=0.05)
