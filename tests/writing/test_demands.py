"""`pattern=` and `avoid=`, and that nothing else is ruled out. The models are random, so the search must do it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.text.lengths import ANY, ENDING, SENTENCE
from hybrid.writing import rules
from hybrid.writing.request import Blank
from hybrid.writing.rules import FillRules

TEXT = "The name is bound to ___ in the class."


@pytest.fixture(scope="module", params=["modernbert+llama", "bert+aligned", "t5", "bart"])
def model(request, open_tiny):
    return open_tiny(request.param)


@pytest.fixture(scope="module")
def pairing(open_tiny):
    return open_tiny("modernbert+aligned")


@pytest.mark.parametrize("pattern", [r"[a-z]{5}", r"\d{2}", r"(red|green) [a-e]{2}"])
def test_every_fill_matches_the_whole_pattern(model, pattern):
    fills = model.fill(TEXT, pattern=pattern, top=3)
    assert len(fills) == 3 and all(re.fullmatch(pattern, fill.blanks[0]) for fill in fills)


def test_half_a_character_is_tried_only_where_the_pattern_has_room_for_one():
    for pattern, allowed in ("a[鬱]", True), (r"a\p{Thai}", True), (r"\w+", True), ("a[a-z]", False), ("a", False):
        assert FillRules(Blank(pattern=pattern), "").may_begin(" a", "\ufffd") == allowed


def test_a_pattern_decides_the_length(pairing):
    assert pairing.fill("It is bound. ___ Then it is used.", pattern="a|b")[0].blanks[0] in ("a", "b")
    assert re.fullmatch("[a-c]{3}", pairing.fill("The name is un___", pattern="[a-c]{3}")[0].blanks[0])


def test_a_bare_encoder_gives_its_likeliest_token_that_matches(open_tiny):
    encoder = open_tiny("roberta")
    first, second, *_ = (fill.blanks[0] for fill in encoder.fill(TEXT, top=8) if fill.blanks[0].isalpha())
    assert encoder.fill(TEXT, pattern=re.escape(second) + "|none such")[0].blanks == [second]
    assert encoder.fill(TEXT, pattern=r"[^\W\d_]+", avoid=first.upper())[0].blanks == [second]


def test_the_best_fills_words_can_be_avoided(model):
    best = [fill.blanks[0] for fill in model.fill(TEXT, pattern="[a-z]+", max_tokens=1, top=4)]
    others = [fill.blanks[0] for fill in model.fill(TEXT, pattern="[a-z]+", max_tokens=1, top=2, avoid=best)]
    assert len(others) == 2 and not {*others} & {*best}


def test_each_blank_has_its_own_demands(pairing):
    [fill] = pairing.fill(
        "The ___ is ___ or ___.", pattern=["a|b", None, "a|b"], avoid=[["a"], None, ["B"]], max_tokens=2
    )
    assert (fill.blanks[0], fill.blanks[2]) == ("b", "a")


@pytest.mark.parametrize(
    ("fill", "allowed"),
    [("Peyton", False), ("PEYTON's", False), ("Peytons", True), ("in New  York.", False), ("New Yorker", True)],
)
def test_words_are_avoided_whole_and_in_any_case(fill, allowed):
    avoiding = FillRules(Blank(avoid=("peyton", "New York")), "")
    assert avoiding.may_be(fill) == allowed
    assert avoiding.may_begin("Peyton") and not avoiding.may_begin("Peyton", " and")


@given(st.text("ABab", min_size=3, max_size=5), st.sampled_from(["", " 1", " 120"]), st.integers(0, 9))
def test_no_start_of_a_match_is_ruled_out(letters, number, cut):
    fill = letters.capitalize() + number
    matching = FillRules(Blank(pattern=r"[A-Z][a-z]{2,4}( \d{1,3})?"), "")
    assert matching.may_begin(f" {fill[:cut]}", fill[cut:][:2]) and matching.may_be(fill)


@pytest.mark.parametrize(
    ("length", "fill"),
    [
        (ANY, "C"),
        (ENDING, "C."),
        (ENDING, "3 p.m. on Friday."),
        (SENTENCE, "We met Dr. Lee in the U.S."),
        (SENTENCE, "It went on and on and on and on."),
    ],
)
def test_initials_abbreviations_and_repeats_are_allowed(length, fill):
    allowing = FillRules(Blank(length), "")
    assert allowing.may_be(fill) and all(allowing.may_begin(fill[:end]) for end in range(len(fill)))


def test_a_pattern_that_backtracks_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(rules, "MATCHING_SECONDS", 0.05)
    with pytest.raises(HybridError, match="takes too long"):
        FillRules(Blank(pattern=r"(a|aa|aaa)+(?<!a)b"), "").may_be("a" * 200 + "c")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pattern": "(a"}, "isn't a regular expression"),
        ({"pattern": ["a", "b"]}, "1 blank.* 2 pattern"),
        ({"pattern": "x{200}", "max_tokens": 2}, "Check the pattern"),
        ({"avoid": ["a", " "]}, "empty"),
        ({"avoid": [["a"], ["b"]]}, "2 lists of words"),
        ({"pattern": "a", "choices": ["a", "b"]}, "both choices and"),
    ],
)
def test_a_slip_is_named(settings, message, pairing):
    with pytest.raises(HybridError, match=message):
        pairing.fill(TEXT, **settings)
