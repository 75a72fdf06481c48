"""Filling, weighing and continuing a draft, against the model's own methods."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.demo import draft, editor
from hybrid.demo.draft import Blank
from hybrid.hosting import limits
from hybrid.text.blanks import Blanked

LONG = "A class is made when its statement is run. " * 200


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def alternatives(model, text, top=3, also=()):
    blanked, [blank] = draft.parse(text)
    return draft.alternatives(model, blanked, blank, top, also)


def written(model, before, after="", answer=False):
    updates = editor.write({"m": model}, "m", before, after, 5, 0.0, "", answer)
    return "".join(update.get("written", "") for update in updates)


def test_markers_give_lengths_and_choices():
    text, blanks = draft.parse("a ___(word) [MASK] ____(noun) { went | has gone|went} {not a choice}.")
    assert text.pieces == ("a ", " ", " ", "(noun) ", " {not a choice}.")
    assert blanks == [Blank("word"), Blank(), Blank(), Blank(choices=["went", "has gone"])]


def test_near_blanks_are_filled_jointly(model):
    assert list(draft.best_fills(model, *draft.parse("A [MASK] is <mask>."))) == model.fill("A ___ is ___.")[0].blanks


def test_a_blank_lists_the_models_own_probabilities(model):
    expected = [(each.blanks[0], math.exp(each.score)) for each in model.fill("It is ___.", top=3)]
    assert alternatives(model, "It is ___.") == expected


def test_the_words_in_place_are_listed_even_if_the_search_misses_them(model):
    [own] = model.fill("It is ___.", choices=["quite unheard of"])
    options = dict(alternatives(model, "It is ___.", 2, ["quite unheard of"]))
    assert len(options) == 3 and options["quite unheard of"] == math.exp(own.logprob)


def test_a_bare_encoder_lists_alternatives_to_a_word_that_it_cannot_score(open_tiny):
    assert len(alternatives(open_tiny("modernbert"), "It is ___(word).", 2, ["unheardof"])) == 2


def test_choices_share_all_of_the_probability(model):
    best, other = model.fill("She ___ home.", choices=["went", "has gone"])
    share = 1 / (1 + math.exp(other.logprob - best.logprob))
    expected = [(best.blanks[0], pytest.approx(share)), (other.blanks[0], pytest.approx(1 - share))]
    assert alternatives(model, "She {went|has gone} home.") == expected


def test_underscores_round_a_blank_are_text(model):
    [fill] = draft.search(model, Blanked(("a ___", "[MASK]")), [Blank(choices=["b"])])
    assert fill.text == "a ___b[MASK]"


@given(st.lists(st.tuples(st.sampled_from(["", " ", "x", "ab cd\n", "字"]), st.integers(0, 1000)), min_size=2))
def test_windows_hold_each_blank_once_with_its_own_surroundings(runs):
    pieces, done = tuple(unit * count for unit, count in runs), 0
    for window in draft.windows(Blanked(pieces)):
        before, *between, after = pieces[done : done + window.count + 1]
        assert before.endswith(window.pieces[0]) and after.startswith(window.pieces[-1])
        assert list(window.pieces[1:-1]) == between and max(map(len, window.pieces)) <= limits.WINDOW
        assert bool(window.pieces[0]) == bool(before) and bool(window.pieces[-1]) == bool(after)
        done += window.count
    assert done == len(pieces) - 1


def test_a_text_far_longer_than_the_model_reads_is_filled_and_continued(model):
    assert len(list(draft.best_fills(model, *draft.parse(f"{LONG}It is ___. {LONG}It is ___.")))) == 2
    assert written(model, LONG + "It") == written(model, LONG + LONG + "It") != ""


@pytest.mark.parametrize(
    ("before", "after", "length", "joined"),
    [
        ("It rained.", " We left.", "sentence", "It rained. X We left."),
        ("It rained. ", "We left.", "sentence", "It rained. X We left."),
        ("", "We left.", "sentence", "X We left."),
        ("It rained and", "\n\nWe left.", "sentence", "It rained and X\n\nWe left."),
        ("It rained", " all day.", "phrase", "It rained X all day."),
        ("It rained", ". We left.", "phrase", "It rained X. We left."),
        ("We met ", "Anna there.", "phrase", "We met X Anna there."),
    ],
)
def test_a_lead_in_suits_its_place_and_brings_its_own_spaces(model, monkeypatch, before, after, length, joined):
    def fill(text, **settings):
        assert settings["length"] == [length]
        return [SimpleNamespace(blanks=["X"])]

    monkeypatch.setattr(model, "fill", fill)
    assert before + written(model, before, after) + after == joined


def test_an_answer_starts_a_paragraph(open_tiny):
    t5 = open_tiny("flan")
    assert written(t5, "Why?", answer=True) == "\n\n" + t5.generate("Why?", max_tokens=5).lstrip()


def test_an_empty_answer_adds_no_lines_and_names_the_setting(model, monkeypatch):
    monkeypatch.setattr(model, "stream", lambda *_, **__: iter(["\n", " "]))
    with pytest.raises(HybridError, match="turn off “Answer the text instead”"):
        written(model, "Why?", answer=True)


def test_a_causal_model_continues_only_at_the_end(open_tiny):
    with pytest.raises(HybridError, match="Put the caret at the end"):
        written(open_tiny("gpt2"), "It", " is.")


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
        list(draft.best_fills(model, *draft.parse(text)))
