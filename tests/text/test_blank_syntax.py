import pytest
from hypothesis import given
from hypothesis import strategies as st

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
