"""The shipped pairing, on its real encoder."""

import pytest

import hybrid
from hybrid.storage.pairing import SAMPLING
from hybrid.storage.shipped import SHIPPED


def test_it_stays_under_ten_megabytes():
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 10e6


@pytest.mark.hub
def test_it_fills_blanks_of_several_words_and_writes_on():
    model = hybrid.load(device="cpu")
    assert model.bundle.defaults == SAMPLING
    fills = model.fill(
        ["The Statue of Liberty stands in ___ Harbor.", "___ was raining, so we stayed inside.", "It was un___able."],
        top=3,
    )
    assert [each[0].blanks for each in fills[:2]] == [["New York"], ["It"]]
    assert all(fill.blanks[0].isalpha() for fill in fills[2])
    assert model.generate("He was elected President of the", max_tokens=2, temperature=0) == " United States"
