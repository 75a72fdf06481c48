"""Long fills, lengths that are asked for, and draws. The models are random, so only the search can make these hold."""

import pytest
import torch
import transformers

from hybrid import HybridError
from hybrid.runtime.seeds import sample_seeds
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, SENTENCE
from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import Tokenizer
from hybrid.writing.length import could_be_a_sentence, ends_the_text
from hybrid.writing.rules import FillRules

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


def test_a_blank_between_sentences_gets_one_sentence_and_always_the_same(model, monkeypatch):
    monkeypatch.setattr("hybrid.writing.length.SURE", 1.0)
    texts = ["A name is bound. ___ Then it is used.", "A name is bound. ___. Then it is used."]
    (with_stop,), (without,) = found = model.fill(texts)
    for sentence in with_stop.blanks[0], without.blanks[0] + ".":
        words = sentence.split()
        assert len(words) >= 4 and [*map(ends_sentence, words)] == [False] * (len(words) - 1) + [True]
    assert not ends_sentence(without.blanks[0])
    assert [model.fill(text)[0].text for text in texts] == [each[0].text for each in found]


def test_a_model_that_is_sure_of_a_few_words_keeps_them(model, monkeypatch):
    monkeypatch.setattr("hybrid.writing.length.SURE", 0.0)
    monkeypatch.setattr("hybrid.writing.propose.draws", pytest.fail)
    assert model.fill("It is bound. ___ I use it.")


def test_a_blank_at_the_end_finishes_the_text(model):
    assert ends_sentence(model.fill("The name is bound to ___")[0].text)


def test_each_blank_has_its_own_length_and_max_tokens_still_holds(model, monkeypatch):
    text = "The ___ is bound. ___ Then it is ___ here."
    monkeypatch.setattr("hybrid.writing.length.SURE", 1.0)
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
    ("text", "sentence", "ending"),
    [
        ("It rained. ___ We left.", True, False),
        ("It rained.\r\n___\r\nWe left.", True, False),
        ('He said "Go!" ___. We left.', True, False),
        ("Dear Jo,\n\n___\n\nSam", True, False),
        ("It rained. ___", True, True),
        ("It rained. ___ we left.", False, False),
        ("It rained. ___, we left.", False, False),
        ("Ask Dr. ___ About it.", False, False),
        ("Steps:\n1. ___\n2. Stir", False, False),
        ("Buy:\n- some ___", False, False),
        ("Your full name: ___", False, False),
        ("We left because ___\n", False, True),
        ("It was un___", False, False),
    ],
)
def test_what_a_blanks_place_calls_for(text, sentence, ending):
    assert (could_be_a_sentence(Blanked.parse(text), 0), ends_the_text(Blanked.parse(text), 0)) == (sentence, ending)


def test_a_fill_copies_neither_a_line_nor_a_sentence():
    item = FillRules(Blanked.parse("1. Milk\n2. eggs\n3. ___\n4. tea"), 0, ANY)
    assert [item.may_be(each) for each in ("milk", "Eggs", "tea", "green tea")] == [False, False, False, True]
    assert not item.may_begin("tea\n4.") and not FillRules(Blanked.parse("It is ___."), 0, ANY).may_be("so.")
    assert FillRules(Blanked.parse("- yes\n- no\n- yes\n- ___"), 0, ANY).may_be("no")
    sentence = FillRules(Blanked.parse("We went to the sea. ___ It was cold."), 0, SENTENCE)
    assert sentence.may_begin("They went to the") and not sentence.may_begin("They went to the sea")


def test_a_blank_line_is_read_as_it_is_before_a_word():
    vocabulary = {piece: id for id, piece in enumerate(["<|endoftext|>", "a", "b", "Ċ", "ĊĊ"])}
    tokenizer = Tokenizer(transformers.GPT2Tokenizer(vocab=vocabulary, merges=[("Ċ", "Ċ")]))
    assert tokenizer.encode(["b\n\n", "b\n\nb"]) == [[2, 4], [2, 3, 3, 2]]
    assert tokenizer.encode_before_word("b\n\n") == [2, 3, 3]
