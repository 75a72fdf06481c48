"""Score finds real slips, and leaves a sound text alone."""

import pytest

import hybrid
from hybrid.demo import score

pytestmark = [pytest.mark.hub, pytest.mark.slow]


@pytest.fixture(scope="module")
def model():
    return hybrid.load()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yesterday we went too the beach.", {"too": "to"}),
        (score.EXAMPLE, {"too": "to", "send": "sand"}),
        ("Yesterday we went to the beach.", {}),
    ],
)
def test_slips(model, text, expected):
    words = score.scored(model, text).words
    assert {words[at].text.strip(): offer for at, offer in score.slips(model, words)} == expected
