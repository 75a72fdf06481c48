import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid_kernels import Mask, TileClass

KEYS = 12
bound = st.integers(0, KEYS + 2)
drawn = settings(max_examples=60)


@st.composite
def masks(draw, queries=5):
    slots = draw(st.integers(1, 3))
    bounds = draw(st.lists(bound, min_size=queries * slots * 2, max_size=queries * slots * 2))
    return Mask.unchecked(torch.tensor(bounds).view(1, queries, slots, 2))


def picture(mask, keys):
    return " ".join("".join(".#"[seen] for seen in row) for row in mask.dense(keys)[0].tolist())


t = torch.tensor


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (Mask.causal(3), "#.. ##. ###"),
        (Mask.causal(2, 4), "###. ####"),
        (Mask.window(4, 1), "##.. ###. .### ..##"),
        (Mask.window(1, 1, keys=4), "..##"),
        (Mask.prefix(t([2]), 4), "##.. ##.. ###. ####"),
        (Mask.padding(t([2])), "##.."),
        (Mask.padding(t([2]), starts=t([1])), ".##."),
        (Mask.documents(t([[7, 7, 3, -1]])), "##.. ##.. ..#. ...."),
        (Mask.documents(t([[0, 1, 0]])), "#.. .#. ..#"),
        (Mask.documents(t([[2, 0, 5, -1]]), t([[2, 2, 0, -1]])), "##.. ..#. .... ...."),
        (Mask.from_cu_seqlens(t([0, 0, 1, 3, 3]), 4), "#... .##. .##. ...."),
        (Mask.from_cu_seqlens(t([0, 1, 2]), 3, t([0, 3, 4])), "###. ...# ...."),
        (Mask.documents(t([[0, 0, 1, 1]])) & Mask.causal(4), "#... ##.. ..#. ..##"),
        (Mask.window(4, 0) | Mask.padding(t([1])), "#... ##.. #.#. #..#"),
        (Mask(t([[[[3, 9], [1, 1], [0, 2]]]])), "##.#"),
    ],
)
def test_constructors(mask, expected):
    assert picture(mask, len(expected.split()[0])) == expected


def test_constructors_read_no_values():
    """Reading a value is what would wait for a GPU, and a meta tensor has none."""
    row, rows = torch.empty(3, dtype=torch.long, device="meta"), torch.empty(3, 8, dtype=torch.long, device="meta")
    two = Mask.window(8, 2, device="meta") | Mask.padding(row)
    combined = two & (Mask.prefix(row, 8) | Mask.documents(rows)) & Mask.documents(rows, rows)
    combined &= Mask.from_cu_seqlens(row, 8) & Mask.causal(8, device="meta")
    assert combined.tile_classes(8, 4, 4).shape == (3, 2, 2)


def most_runs(dense):
    return int((dense & ~torch.nn.functional.pad(dense, (1, -1))).sum(-1).max())


@drawn
@given(masks(), masks(), st.sampled_from(["__and__", "__or__"]))
def test_combinations_are_exact_or_refused(a, b, operator):
    expected = getattr(a.dense(KEYS + 2), operator)(b.dense(KEYS + 2))
    if most_runs(expected) > 3:
        with pytest.raises(ValueError, match="more than 3 intervals"):
            getattr(a, operator)(b)
    else:
        assert torch.equal(getattr(a, operator)(b).dense(KEYS + 2), expected)


def test_a_fourth_interval_is_refused():
    three = Mask(t([[[[0, 1], [2, 3], [4, 5]]]]))
    with pytest.raises(ValueError, match="more than 3 intervals"):
        three | Mask(t([[[[6, 7]]]]))
    with pytest.raises(ValueError, match="more than 3 intervals"):
        Mask.from_dense(torch.arange(7)[None, None] % 2 == 0)


@drawn
@given(masks())
def test_from_dense_inverts_dense_with_the_fewest_intervals(mask):
    dense = mask.dense(KEYS)
    again = Mask.from_dense(dense)
    assert torch.equal(again.dense(KEYS), dense)
    assert again.intervals.shape[2] == max(1, most_runs(dense))


@drawn
@given(masks(), st.integers(1, 3), st.integers(1, 5))
def test_tile_classes_agree_with_the_dense_form(mask, tile_queries, tile_keys):
    def classify(tile):
        return TileClass.FULL if tile.all() else TileClass.PARTIAL if tile.any() else TileClass.SKIPPED

    strips = mask.dense(KEYS)[0].split(tile_queries)
    expected = [[classify(tile) for tile in strip.split(tile_keys, 1)] for strip in strips]
    assert mask.tile_classes(KEYS, tile_queries, tile_keys)[0].tolist() == expected
