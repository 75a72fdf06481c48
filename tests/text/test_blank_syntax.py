import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hybrid.errors import HybridError
from hybrid.text.blanks import MAX_BLANKS, Blanked

MARKERS = st.sampled_from(["___", "_______", "[MASK]", "<mask>", "<extra_id_0>", "<extra_id_42>"])
NEAR_MISSES = ["__", "[mask]", "<MASK>", "<extra_id_>", "[MASK", "_ _ _"]
SCRAPS = [*"a \t\n\0é😀ש", *(f"x{miss}x" for miss in NEAR_MISSES)]
pieces = st.lists(st.sampled_from(SCRAPS), min_size=1, max_size=4).map("".join)


@given(pieces, st.lists(st.tuples(MARKERS, pieces), min_size=1, max_size=6))
def test_a_text_is_cut_at_its_markers_and_nowhere_else(first, rest):
    text = first + "".join(marker + piece for marker, piece in rest)
    blanked = Blanked.parse(text)
    assert blanked.pieces == (first, *(piece for _, piece in rest))
    assert blanked.join([marker for marker, _ in rest]) == text


@given(st.text("()[.*\\?", min_size=1, max_size=3), st.lists(pieces.filter(lambda p: "[" not in p), min_size=2))
def test_with_a_marker_of_ones_own_the_usual_ones_are_text(marker, between):
    between = [f"{piece}___ <mask>" for piece in between]
    assert Blanked.parse(marker.join(between), marker).pieces == tuple(between)


@given(pieces)
def test_a_text_with_no_marker_is_refused(text):
    with pytest.raises(HybridError, match="no blank"):
        Blanked.parse(text)


def test_the_number_of_blanks_has_a_limit():
    assert Blanked.parse("___ " * MAX_BLANKS).count == MAX_BLANKS
    with pytest.raises(HybridError, match=f"the limit is {MAX_BLANKS}"):
        Blanked.parse("___ " * (MAX_BLANKS + 1))


EMPHASES = ["___very important___", "___Note:___", "___“Écoute!”___", "___не так___", "___3 days___", "___one\ntwo___"]


@given(st.lists(st.sampled_from([*EMPHASES, "___", "______", "un___able", "(___),", "word", "\n\n"]), max_size=8))
def test_what_markdown_reads_as_emphasis_stays_text(parts):
    text = " ".join(["So", *parts, "[MASK]"])
    filled = Blanked.parse(text).join(["?"] * Blanked.parse(text).count)
    expected = [part if part in EMPHASES else re.sub("_+", "?", part) for part in parts]
    assert filled == " ".join(["So", *expected, "?"])
    assert MarkdownIt().renderInline(filled).count("<em><strong>") == sum(part in EMPHASES for part in parts)


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("This is ___very ___ news___: call ___.", "This is ___very ? news___: call ?."),
        ("___ing is fun, and so is ___ing.", "?ing is fun, and so is ?ing."),
        ("She walk___ and ___ed.", "She walk? and ?ed."),
        ("___ing.\n\nShe walk___.", "?ing.\n\nShe walk?."),
        ("___ing is ___fun___, so walk___", "?ing is ___fun___, so walk?"),
        ('"___" or "___", ___\'s or $___', '"?" or "?", ?\'s or $?'),
        ("___是我的___。", "?是我的?。"),
    ],
)
def test_blanks_that_touch_words_are_still_blanks(text, filled):
    blanked = Blanked.parse(text)
    assert blanked.join(["?"] * blanked.count) == filled


def test_a_text_with_only_emphasis_is_told_how_to_have_blanks_there():
    with pytest.raises(HybridError, match=r"no blank.*emphasis.*\[MASK\]"):
        Blanked.parse("___ing and walk___")
    assert Blanked.parse("___ing and walk___", "___").count == 2
