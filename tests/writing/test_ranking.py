"""What every model's ranker does before it is trained, and that trained weights take its place."""

import pytest
import torch

from hybrid.requests.writing import FillRequest
from hybrid.storage.folders import read_manifest
from hybrid.storage.heads import read_heads
from hybrid.storage.shipped import SHIPPED
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, SENTENCE
from hybrid.writing import rank
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import Candidate

BASE = SHIPPED / "base"


@pytest.fixture(scope="module", params=[None, "base"])
def bundle(request, open_tiny):
    bundle = open_tiny("modernbert+aligned").bundle
    bundle.heads = read_heads(BASE, read_manifest(BASE)) if request.param else {}
    return bundle


def order(bundle, text, length, *fills):
    """The search found them in this order, half a nat apart."""
    blanked, fills = Blanked.parse(text), [(each,) if isinstance(each, str) else each for each in fills]
    found = [Candidate(each, -10 - at / 2, 0.0) for at, each in enumerate(fills)]
    draft, step = Draft(blanked, (Blank(length),) * blanked.count), rank.drawn if length.drawn else rank.searched
    return [fills.index(each.fills) for each in step(bundle, draft, found, FillRequest(rescore=False))]


@pytest.mark.parametrize(
    ("text", "worse", "better"),
    [
        ("1. Milk\n2. eggs\n3. ___\n4. tea", "Eggs", "rice"),
        ("- milk\n- ___\n- ___", ("tea", "tea"), ("tea", "jam")),
        ("It is ___.", "so.", "so"),
        ("Notes\n___ and so on", ", cats", "cats"),
    ],
)
def test_a_short_fill_that_repeats_a_line_or_a_mark_falls_behind_but_stays(bundle, text, worse, better):
    assert order(bundle, text, ANY, worse, better) == [1, 0]


def test_a_list_that_has_repeats_may_get_more(bundle):
    assert order(bundle, "- yes\n- no\n- yes\n- ___", ANY, "no", "so") == [0, 1]


@pytest.mark.parametrize(
    "worse", ["They went to the sea again.", "It was cold there too.", "We swam. Then we dried off."]
)
def test_a_sentence_that_restates_a_neighbour_or_is_two_falls_behind(bundle, worse):
    assert order(bundle, "We went to the sea. ___ It was cold.", SENTENCE, worse, "We ran into the water.") == [1, 0]


def test_trained_weights_decide(bundle, monkeypatch):
    monkeypatch.setattr(bundle, "heads", {rank.SEARCHED.first.key("words"): torch.tensor(2.0)})
    assert order(bundle, "It is ___.", ANY, "so", "so very big", "so big") == [1, 2, 0]
