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
    record = Record("decode", "batch", {"dtype": "float32"}, next(iter(RECORDS.values())).machine, rows)
    [update] = benchmarks.draw({"r": record}, "r")
    assert "hybrid: 2.00× faster than the best peer (other)" in update["html"]
    assert "hybrid int8: 1.50× slower than the best peer (other int8)" in update["html"]
    assert "in 2 comparisons: faster in 1, slower in 1." in update["html"]


def drawn(benchmark, rows, **settings):
    machine = next(iter(RECORDS.values())).machine | {"gpu": None}
    record = Record(benchmark, "texts", {"dtype": "float32", **settings}, machine, rows)
    [update] = benchmarks.draw({"r": record}, "r")
    return f"{record.title} {update['html']}"


def test_float32_is_not_judged_against_a_file_of_8_bits():
    times = {"hybrid": 4, "hybrid int8": 1, "transformers": 8, "llama.cpp": 2}
    html = drawn("decode", [Row("a", 1, "64 tokens", name, ms=ms) for name, ms in times.items()], gguf="a-Q8_0.gguf")
    assert "hybrid: 2.00× faster than the best peer (transformers)." in html
    assert "hybrid int8: 2.00× faster than the best peer (llama.cpp)." in html and "a-Q8_0.gguf" in html


def test_a_fill_in_int8_on_the_engine_is_called_that():
    rows = [
        Row("one blank", 10, "all texts", "hybrid", ms=1, note="in int8"),
        Row("one blank", 10, "all texts", "T5", ms=3),
    ]
    html = drawn("fill", rows)
    assert "Filling one blank in each of 10 texts" in html and "(T5), in int8 against its float32." in html
    assert "ONNX Runtime" in html and "PyTorch path" not in html and "float32, torch" not in html
