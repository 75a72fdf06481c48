"""Markers, windows and what an editor asks for, against the model's own methods."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import NAMED
from hybrid.writing import editing, pipeline, window
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import Candidate

LONG = "A class is made when its statement is run. " * 200


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def alternatives(model, text, top=3, also=()):
    return editing.alternatives(model.bundle, Draft.split(text), FillRequest(top=top, window=800), also)


def test_markers_give_lengths_and_choices():
    draft = Draft.split("a ___(word) [MASK] ____(noun) { went | has gone|went} {not a choice}.")
    assert draft.text.pieces == ("a ", " ", " ", "(noun) ", " {not a choice}.")
    assert draft.blanks == (Blank(NAMED["word"]), Blank(), Blank(), Blank(choices=("went", "has gone")))


def test_the_extra_markers_are_text_until_they_are_asked_for(model):
    text, plain = "A {name|value} is ___(word) or ___.", "A ___ is ___ or ___."
    [own] = model.fill(text, max_tokens=2)
    assert own.text == "A {{name|value}} is {}(word) or {}.".format(*own.blanks)
    by_settings = model.fill(plain, choices=[["name", "value"], None, None], length=[None, "word", 2])
    assert model.fill(text, markers=True, length=2) == by_settings
    with pytest.raises(HybridError, match="Leave out blank or markers"):
        model.fill(text, markers=True, blank="?")


def test_a_window_is_all_that_is_read_and_the_rest_comes_back(model, caplog):
    first, second = "It is ___ here.", "A name ___ there."
    text = f"{LONG}\n{first}\n{LONG}\n{second}\n{LONG}"
    parts = [model.fill("___".join(each.text.pieces), top=2) for each in window.passages(Draft.split(text), 100)]
    best, other = model.fill(text, window=100, top=2)
    assert best.blanks == [part[0].blanks[0] for part in parts] and best.windowed and not caplog.text
    assert best.text == text.replace("___", "{}").format(*best.blanks)
    assert best.logprob == pytest.approx(sum(part[0].logprob for part in parts))
    assert other.score == pytest.approx(best.score + max(part[1].score - part[0].score for part in parts))
    assert model.fill(first, window=100) == model.fill(first)


def test_near_blanks_are_filled_jointly(model):
    fills = pipeline.fills_in_order(model.bundle, Draft.split("A [MASK] is <mask>."), FillRequest(window=800))
    assert list(fills) == model.fill("A ___ is ___.")[0].blanks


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
    [[fill]] = pipeline.fill(model.bundle, [Draft.plain(Blanked(("a ___", "[MASK]")))], FillRequest(choices=["b"]))
    assert fill.text == "a ___b[MASK]"


@given(st.lists(st.tuples(st.sampled_from(["", " ", "x", "ab cd\n", "字"]), st.integers(0, 1000)), min_size=2))
def test_windows_hold_each_blank_once_with_its_own_surroundings(runs):
    pieces, done = tuple(unit * count for unit, count in runs), 0
    for near in (passage.text for passage in window.passages(Draft.plain(Blanked(pieces)), 800)):
        before, *between, after = pieces[done : done + near.count + 1]
        assert before.endswith(near.pieces[0]) and after.startswith(near.pieces[-1])
        assert list(near.pieces[1:-1]) == between and max(map(len, near.pieces)) <= 800
        assert bool(near.pieces[0]) == bool(before) and bool(near.pieces[-1]) == bool(after)
        done += near.count
    assert done == len(pieces) - 1


@pytest.mark.parametrize(
    ("before", "after", "length", "joined"),
    [
        ("It rained.", " We left.", "sentence", "It rained. X We left."),
        ("It rained. ", "We left.", "sentence", "It rained. X We left."),
        ("", "We left.", "sentence", "X We left."),
        ("It rained and", "\n\nWe left.", "sentence", "It rained and X\n\nWe left."),
        ("It rained", " all day.", "phrase", "It rained X all day."),
        ("It rained", ". We left.", "phrase", "It rained X. We left."),
        ("It rain", "ed.", "phrase", "It rain X ed."),
        ("We met ", "Anna there.", "phrase", "We met X Anna there."),
    ],
)
def test_a_lead_in_suits_its_place_and_brings_its_own_spaces(model, monkeypatch, before, after, length, joined):
    def best_fills(bundle, drafts, request):
        assert request.length == length
        return [[Candidate(("X",), 0.0, 0.0)]]

    monkeypatch.setattr(editing, "best_fills", best_fills)
    assert before + editing.lead_in(model.bundle, before, after, FillRequest()) + after == joined


@pytest.mark.parametrize(
    ("prompt", "suffix", "joined"),
    [
        ("She poured", " and sat", "She poured X and sat"),
        ("She poured ", "and sat", "She poured X and sat"),
        ("It rained.", "We left.", "It rained. X We left."),
        ('"Go."', "(We left.)", '"Go." X (We left.)'),
        ('He said "', '"', 'He said "X"'),
        ("un", "able", "unXable"),
        ("f(", ")", "f(X)"),
        ("", "sat down", "X sat down"),
        ("我喜欢", "。", "我喜欢X。"),
    ],
)
def test_a_fill_gets_the_spaces_that_join_it(prompt, suffix, joined):
    assert prompt + "X".join(editing.joining_spaces(prompt, suffix)) + suffix == joined


def test_a_continuation_reads_open_blanks_as_filled(model):
    request, text = GenerateRequest(max_tokens=6, seed=0), "The ___ is bound to ___(word), {and|or} a class"
    prose = model.fill(text.replace("(word)", ""), rescore=False)[0].text
    assert "".join(editing.continuation(model.bundle, text, request, 800)) == model.generate(
        prose, max_tokens=6, seed=0
    )


def test_choices_in_braces_name_the_setting_that_reads_them(model):
    with pytest.raises(HybridError, match=r"no blank.*\{went\|has gone\}.*markers=True"):
        model.fill("She {went|has gone} home.")
