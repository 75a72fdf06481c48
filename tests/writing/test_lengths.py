"""Long fills, lengths that are asked for, and draws. The models are random, so only the search can make these hold."""

import math

import pytest
import torch
import transformers

from hybrid import HybridError
from hybrid.runtime.seeds import sample_seeds
from hybrid.storage.folders import read_manifest
from hybrid.storage.heads import read_heads
from hybrid.storage.shipped import SHIPPED
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, ENDING, SENTENCE
from hybrid.text.sentences import ENDING as STOP
from hybrid.text.tokenizer import Tokenizer
from hybrid.writing import length as lengths
from hybrid.writing.search import Candidate

TEXT = "The name is bound to ___ in the class."


@pytest.fixture(scope="module", params=["modernbert+aligned", "t5", "bart"])
def model(request, open_tiny):
    """It favours a few words and the full stop, so that a sentence can end."""
    model = open_tiny(request.param)
    tokenizer = model.bundle.tokenizer
    bonus = torch.zeros(model.network.config.vocabulary)
    bonus[tokenizer.encode_piece(" the of is a in to and.")] = 8.0
    model.network.head.register_forward_hook(lambda module, inputs, logits: logits / 4 + bonus)
    return model


@pytest.fixture(scope="module")
def pairing(open_tiny):
    return open_tiny("modernbert+aligned")


@pytest.mark.parametrize(
    ("length", "fewest", "most"),
    [("word", 1, 1), (" Phrase", 2, 8), ((3, 4), 3, 4), ("9–11", 9, 11), (range(2, 3), 2, 2)],
)
def test_a_length_holds_for_each_of_five_fills(length, fewest, most, model):
    fills = model.fill(TEXT, length=length, top=5)
    assert len({fill.text for fill in fills}) == 5
    assert all(fewest <= len(fill.blanks[0].split()) <= most for fill in fills)
    assert [fill.score for fill in fills] == sorted((fill.score for fill in fills), reverse=True)


def test_a_blank_between_sentences_gets_a_sentence_and_always_the_same(model):
    texts = ["A name is bound. ___ Then it is used.", "A name is bound. ___. Then it is used."]
    (with_stop,), (without,) = found = model.fill(texts)
    assert len(with_stop.blanks[0].split()) >= 4 and STOP.search(with_stop.blanks[0])
    assert len(without.blanks[0].split()) >= 4 and not STOP.search(without.blanks[0])
    assert [model.fill(text)[0].text for text in texts] == [each[0].text for each in found]


def expecting(monkeypatch, word, probability):
    """The quick search that asks whether the model expects only a word or two finds this."""
    found = [Candidate((word,), math.log(probability), math.log(probability))]
    monkeypatch.setattr(lengths, "search", lambda *_: [found])


def test_a_model_that_is_sure_of_a_few_words_keeps_them(model, monkeypatch):
    expecting(monkeypatch, "Then", 0.9)
    monkeypatch.setattr("hybrid.writing.propose.draws", pytest.fail)
    assert model.fill("It is bound. ___ I use it.")


def test_a_sentence_comes_first_and_a_likely_connective_last(model, monkeypatch):
    expecting(monkeypatch, "When", 0.2)
    monkeypatch.setattr(
        "hybrid.writing.propose.beam_search", lambda _, drafts, request: [pytest.fail() for _ in drafts]
    )
    *sentences, last = fills = model.fill("It is bound. ___ I use it.", top=3)
    assert [len(each.blanks[0].split()) >= 4 for each in sentences] == [True, True] and last.blanks == ["When"]
    assert [fill.score for fill in fills] == sorted((fill.score for fill in fills), reverse=True)


def test_a_trained_head_changes_the_length(pairing, monkeypatch):
    monkeypatch.setattr(pairing.bundle, "heads", {"fill.length.sentence": torch.tensor(-100.0)})
    monkeypatch.setattr("hybrid.writing.propose.draws", pytest.fail)
    assert pairing.fill("A name is bound. ___ Then it is used.")


def test_a_blank_at_the_end_finishes_the_text(model):
    assert STOP.search(model.fill("The name is bound to ___")[0].text)


def test_each_blank_has_its_own_length_and_max_tokens_still_holds(model):
    text = "The ___ is bound. ___ Then it is ___ here."
    first, second, third = model.fill(text, length=["word", None, (2, 2)])[0].blanks
    assert (len(first.split()), len(third.split())) == (1, 2) and len(second.split()) >= 4
    assert all(len(fill.split()) <= 3 for fill in model.fill(text, max_tokens=3)[0].blanks)
    with pytest.raises(HybridError, match="No fill of that length"):
        model.fill(TEXT, length=(5, 6), max_tokens=3)


def test_a_list_of_numbers_has_one_for_each_blank_even_inside_a_word(model):
    fills = model.fill("The ___ is un___able.", length=[1, 3])[0].blanks
    assert [len(fill.split()) for fill in fills] == [1, 3]


def test_draws_follow_their_seed(model):
    def drawn(seed):
        return [fill.text for fill in model.fill(TEXT, temperature=1.0, seed=seed, top=3)]

    assert drawn(0) == drawn(0) != drawn(1)
    assert drawn(None) != drawn(None)


def test_a_drawn_fill_has_the_decoders_own_probability(pairing):
    [fill] = pairing.fill(TEXT, temperature=0.01, seed=0, max_tokens=1)
    assert fill.logprob == pytest.approx(pairing.fill(TEXT, choices=fill.blanks)[0].logprob, abs=1e-4)


def test_samples_are_what_their_own_seeds_give(pairing):
    texts = ["The name", "A class is"]
    expected = [[pairing.generate(text, seed=seed, max_tokens=5) for seed in sample_seeds(3, 2)] for text in texts]
    assert pairing.generate(texts, samples=2, seed=3, max_tokens=5) == expected
    assert pairing.generate(texts[0], samples=2, seed=3, max_tokens=5) == expected[0]
    with pytest.raises(HybridError, match="temperature"):
        pairing.generate("The name", samples=2, temperature=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"length": each}, "Use 'word'")
            for each in ("paragraph", 2.5, (5, 3), (0, 2), "1-500", True, range(1, 9, 2))
        ),
        ({"length": ["word", "word"]}, "1 blank.* 2 length"),
        ({"length": "word", "choices": ["a", "b"]}, "both choices and a length"),
        ({"length": [3, 5]}, "range of words is a tuple"),
        ({"temperature": -1}, "temperature"),
        ({"lengths": "word"}, "Did you mean 'length'"),
    ],
)
def test_a_slip_is_named(settings, message, pairing):
    with pytest.raises(HybridError, match=message):
        pairing.fill(TEXT, **settings)


def test_a_bare_encoder_takes_only_a_word(open_tiny):
    encoder = open_tiny("roberta")
    assert encoder.fill(TEXT, length="word")[0].blanks[0].isalnum()
    with pytest.raises(HybridError, match="Pair it"):
        encoder.fill(TEXT, length="sentence")


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("It rained. ___ We left.", SENTENCE),
        ("It rained.\r\n___\r\nWe left.", SENTENCE),
        ('He said "Go!" ___. We left.', SENTENCE),
        ("Dear Jo,\n\n___\n\nSam", SENTENCE),
        ("It rained. ___", SENTENCE),
        ("It rained. ___ we left.", ANY),
        ("It rained. ___, we left.", ANY),
        ("Ask Dr. ___ About it.", ANY),
        ("Steps:\n1. ___\n2. Stir", ANY),
        ("Buy:\n- some ___", ANY),
        ("Your full name: ___", ANY),
        ("We left because ___\n", ENDING),
        ("It was un___", ANY),
    ],
)
@pytest.mark.parametrize("shipped", [None, "base"])
def test_what_a_blanks_place_calls_for(text, length, shipped, pairing, monkeypatch):
    monkeypatch.setattr(
        pairing.bundle, "heads", read_heads(SHIPPED / shipped, read_manifest(SHIPPED / shipped)) if shipped else {}
    )
    logits = lengths.LENGTH.logits(pairing.bundle, lengths.features(pairing.bundle, Blanked.parse(text), 0))
    assert lengths.LENGTHS[logits.argmax()] is length


def test_a_blank_line_is_read_as_it_is_before_a_word():
    vocabulary = {piece: id for id, piece in enumerate(["<|endoftext|>", "a", "b", "Ċ", "ĊĊ"])}
    tokenizer = Tokenizer(transformers.GPT2Tokenizer(vocab=vocabulary, merges=[("Ċ", "Ċ")]))
    assert tokenizer.encode(["b\n\n", "b\n\nb"]) == [[2, 4], [2, 3, 3, 2]]
    assert tokenizer.encode_before_word("b\n\n") == [2, 3, 3]
