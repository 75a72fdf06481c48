"""The records that the project ships are drawn whole, and their verdicts compare like with like."""

from html import escape

import pytest

from hybrid.demo import benchmarks
from hybrid_kernels.bench.records import Record, Row

RECORDS = benchmarks.load_records()


@pytest.mark.parametrize("name", RECORDS)
def test_every_row_is_drawn(name):
    [update], rows = benchmarks.draw(RECORDS, name), RECORDS[name].rows
    assert update["html"].count('class="hy-contender"') == len(rows)
    assert update["html"].count('class="hy-bar') == len([row for row in rows if row.ms])
    assert all(escape(row.problem) in update["html"] for row in rows if row.problem)


def test_int8_meets_int8_and_the_memorys_limit_is_no_peer():
    times = {"hybrid": 4, "hybrid int8": 3, "other": 8, "other int8": 2, benchmarks.BOUND: 1}
    rows = [Row("greedy", 1, "64 tokens", name, ms=ms) for name, ms in times.items()]
    record = Record("decode", "batch", {}, next(iter(RECORDS.values())).machine, rows)
    [update] = benchmarks.draw({"r": record}, "r")
    assert "hybrid: 2.00× faster than the best peer (other)" in update["html"]
    assert "hybrid int8: 1.50× slower than the best peer (other int8)" in update["html"]
    assert "in 2 comparisons: faster in 1, slower in 1." in update["html"]
