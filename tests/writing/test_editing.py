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
from hybrid.writing.completing.rank import Ranked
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


@pytest.fixture
def scripted(monkeypatch):
    """scripted(fills, words) has the pipeline give those fills, and the caret's word be one of those."""

    def script(fills, words=()):
        def ranked(self, caret):
            inside = caret.inside_word()
            caret = inside if inside and any(word.endswith(inside.ending) for word, *_ in words) else caret
            return caret, [Ranked(*each) for each in words or [(caret.stem, 1.0, 0.0)]]

        found = [Candidate((fill,), 0.0, 0.0) for fill in fills]
        monkeypatch.setattr(editing, "best_fills", lambda bundle, drafts, request: [found[: request.top]] * len(drafts))
        monkeypatch.setattr(editing.Completer, "words", ranked)

    return script


def inserted(model, text, **settings):
    [found] = editing.insertions(model.bundle, [tuple(text.split("|"))], FillRequest(**settings))
    return [text.replace("|", each.text) for each in found]


@pytest.mark.parametrize(
    ("text", "joined"),
    [
        ("She poured| and sat", "She poured X and sat"),
        ("She poured |and sat", "She poured X and sat"),
        ("She poured|and sat", "She poured X and sat"),
        ("It rained.|We left.", "It rained. X We left."),
        ('"Go."|(We left.)', '"Go." X (We left.)'),
        ('He said|"It is empty,"', 'He said X "It is empty,"'),
        ('He said "|"', 'He said "X"'),
        ("the dogs'|bowls", "the dogs' X bowls"),
        ("f(|)", "f(X)"),
        ("|sat down", "X sat down"),
        ("It rained and|\n\nWe left.", "It rained and X\n\nWe left."),
        ("我喜欢|。", "我喜欢X。"),
    ],
)
def test_a_fill_gets_the_spaces_that_join_it(model, scripted, text, joined):
    scripted(["X"])
    assert inserted(model, text) == [joined]


def test_a_fill_that_repeats_what_follows_goes_last(model, scripted):
    scripted(["as the", "May."])
    assert inserted(model, "March and| The board") == ["March and May. The board"]


def test_a_half_typed_word_is_finished_before_anything_else_is_filled(model, scripted):
    scripted(["all", "some"], [("scrape", 0.7, 0.5), ("screen", 0.3, 0.25)])
    expected = ["scrape", "screen", "scrape all", "screen all", "scrape some"]
    assert inserted(model, "to scr| metrics", top=5) == [f"to {each} metrics" for each in expected]
    assert inserted(model, "to scr|metrics") == ["to scrape metrics"]
    drawn = {inserted(model, "to scr| metrics", temperature=1.0, seed=seed)[0] for seed in range(40)}
    assert len(drawn) > 2


def test_inside_a_word_only_its_own_letters_are_inserted(model, scripted):
    scripted(["X"], [("unbelievable", 0.7, 0.1), ("unable", 0.3, 0.1)])
    assert inserted(model, "an un|able day", top=2) == ["an unbelievable day", "an unable day"]


def test_an_insertion_says_when_max_tokens_cut_it_short(model, scripted):
    scripted(["a"], [("xyzzyq", 1.0, 1.0)])
    for limit, cut_off in (1, True), (4096, False):
        [[found]] = editing.insertions(model.bundle, [("to xy", " it")], FillRequest(max_tokens=limit))
        assert (found.cut_off, found.text) == (cut_off, "z" if cut_off else "zzyq")


@pytest.mark.parametrize("name", ["modernbert+aligned", "t5"])
def test_an_insertion_is_made_on_a_page_of_any_length_with_any_limit(open_tiny, name):
    gaps = [(LONG + "The cla", " is run. " + LONG), (LONG, "\n")]
    for found in editing.insertions(open_tiny(name).bundle, gaps, FillRequest(top=2, max_tokens=4096, window=100)):
        assert len({each.text for each in found}) == 2 and not any(each.cut_off for each in found)


def sentence(model, text, seen=()):
    before, after = text.split("|")
    pieces = list(editing.next_sentence(model.bundle, before, after, GenerateRequest(seed=0), 800, seen))
    return before + after[: pieces[0].offset] + "".join(each.text for each in pieces) + after[pieces[0].offset :]


def test_a_lead_in_waits_for_the_end_of_the_carets_word(model, scripted):
    scripted(["really", "quite"], [("don'ts", 1.0, 1.0)])
    assert sentence(model, "I don|'t know.") == "I don't really know."
    assert sentence(model, "I don|'t know.", seen=[" really"]) == "I don't quite know."


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (" cost 3.5 pounds. It was", " cost 3.5 pounds."),
        (' Dr. Lee said "no." Then', ' Dr. Lee said "no."'),
        (".\n\nIt rained\nand", ".\n\nIt rained"),
        ("很好。我们", "很好。"),
    ],
)
def test_a_continuation_stops_after_one_sentence(model, monkeypatch, written, kept):
    monkeypatch.setattr(editing, "continuation", lambda *_, heal: iter(written))
    assert sentence(model, "A|") == "A" + kept


def test_a_word_that_the_caret_was_inside_is_not_healed(model, monkeypatch):
    monkeypatch.setattr("hybrid.inference.generating.LastWord", None)
    assert sentence(model, "A cl|ass").startswith("A class")


def test_again_gives_another_sentence_even_with_a_seed(model):
    first = sentence(model, "A class is|")
    assert sentence(model, "A class is|") == first != sentence(model, "A class is|", [first.removeprefix("A class is")])


def test_a_continuation_reads_open_blanks_as_filled(model):
    request, text = GenerateRequest(max_tokens=6, seed=0), "The ___ is bound to ___(word), {and|or} a class"
    prose = model.fill(text.replace("(word)", ""), rescore=False)[0].text
    assert "".join(editing.continuation(model.bundle, text, request, 800)) == model.generate(
        prose, max_tokens=6, seed=0
    )


def test_choices_in_braces_name_the_setting_that_reads_them(model):
    with pytest.raises(HybridError, match=r"no blank.*\{went\|has gone\}.*markers=True"):
        model.fill("She {went|has gone} home.")
