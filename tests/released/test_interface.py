"""Every name, argument, flag and route of a release still exists. scripts/record_release.py writes the lists."""

import json
from pathlib import Path

import pytest
from release_interface import describe, taken_away

HERE = Path(__file__).parent


def test_nothing_that_was_released_is_taken_away():
    today, lists = describe(HERE.parents[1]), sorted(HERE.glob("*/interface.json"))
    assert lists
    for file in lists:
        assert taken_away(json.loads(file.read_bytes()), today) == [], file.parent.name


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({"positional": ["a", "b", "c"], "keywords": ["a", "b", "c"], "required": []}, []),
        ({"positional": ["b", "a"]}, ["f took ['a', 'b'] in that order, and takes ['b', 'a']"]),
        ({"keywords": ["a"]}, ["f no longer takes b"]),
        ({"required": ["a", "b"]}, ["f now requires b"]),
    ],
)
def test_what_counts_as_taken_away(change, faults):
    entry = {"positional": ["a", "b"], "keywords": ["a", "b"], "required": ["a"]}
    assert taken_away({"f": entry}, {"f": entry | change, "new": {}}) == faults
    assert taken_away({"f": entry}, {}) == ["f is gone"]
