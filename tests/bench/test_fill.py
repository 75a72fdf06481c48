import pytest

from hybrid.bench import main
from hybrid_kernels.bench.records import Record


@pytest.mark.slow
def test_all_three_contenders_are_timed(tiny, open_tiny, tmp_path):
    open_tiny("modernbert+aligned").save(tmp_path / "model")
    flags = ["--model", tmp_path / "model", "--peer", tiny("t5"), "--texts", 1, "--rounds", 1, "--device", "cpu"]
    main(["fill", *map(str, [*flags, "--out", tmp_path / "record.json"])])
    assert [bool(row.ms) for row in Record.load(tmp_path / "record.json").rows] == [True] * 3
