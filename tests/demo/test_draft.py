"""Filling, weighing and continuing a draft, against the model's own methods."""

import math

import pytest

from hybrid import HybridError
from hybrid.demo import limits
from hybrid.demo.draft import Piece, continued, filled, text_of, with_options


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def fills(draft):
    return [piece for piece in draft if piece.kind == "fill"]


def test_a_lone_blank_lists_the_models_own_probabilities(model):
    (blank,) = fills(filled(model, [Piece("It is ___.")], top=3))
    assert blank.options == [(each.blanks[0], math.exp(each.logprob)) for each in model.fill("It is ___.", top=3)]


def test_each_of_several_blanks_is_weighed_given_the_others(model):
    draft = filled(model, [Piece("A [MASK] is <mask>.")], max_tokens=3)
    *_, weighed = with_options(model, draft, 3, max_tokens=3)
    first, second = fills(weighed)
    assert text_of(weighed) == model.fill("A ___ is ___.", max_tokens=3)[0].text
    expected = model.fill(f"A ___ is {second.text}.", top=3, max_tokens=3)
    assert {(each.blanks[0], math.exp(each.logprob)) for each in expected} <= set(first.options)


def test_the_fill_in_place_is_listed_even_if_the_search_misses_it(model):
    (weighed,) = with_options(model, [Piece("It is "), Piece("quite unheard of", "fill", "___")], 2, max_tokens=1)
    assert [text for text, _ in weighed[1].options][2:] == ["quite unheard of"]


def test_choices_share_all_of_the_probability(model):
    (blank,) = fills(filled(model, [Piece("She { went | has gone|went} home {not a choice}.")]))
    best, other = model.fill("She ___ home {not a choice}.", choices=["went", "has gone"])
    share = 1 / (1 + math.exp(other.logprob - best.logprob))
    assert blank.options == [(best.blanks[0], pytest.approx(share)), (other.blanks[0], pytest.approx(1 - share))]


def test_only_typed_text_holds_blanks(model):
    draft = filled(model, [Piece("a ___", "written"), Piece("{b|c}___"), Piece("[MASK]", "kept", "___")])
    assert [piece.marker for piece in fills(draft)] == ["{b|c}", "___"]
    assert (draft[0].text, draft[-1].text) == ("a ___", "[MASK]")


def test_an_answer_starts_a_paragraph(open_tiny):
    t5 = open_tiny("flan")
    *_, draft = continued(t5, [Piece("Why?")], mode="answer", max_tokens=5)
    assert text_of(draft) == "Why?\n\n" + t5.generate("Why?", max_tokens=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no blank", "has no blank"),
        ("___ " * (limits.BLANKS + 1), f"limit here is {limits.BLANKS}"),
        ("{a| }", "empty choice"),
        ("{" + "|".join("abcdefghijklmnop") + "}", f"limit here is {limits.CHOICES}"),
    ],
)
def test_mistakes(model, text, message):
    with pytest.raises(HybridError, match=message):
        filled(model, [Piece(text)])
