import pytest

from hybrid.bench import main
from hybrid_kernels.bench.records import OURS, Record


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["bert", "modernbert"])
def test_every_contender_gives_the_peers_answer(tiny, tmp_path, scorer):
    (tmp_path / "texts.txt").write_text("A name is bound to an object.\nThe loop runs until its test is false. So.\n")
    models = ["--embedder", tiny("bert"), "--scorer", tiny(scorer), "--device", "cpu", "--rounds", 1]
    main(["encode", *map(str, [*models, "--text", tmp_path / "texts.txt", "--out", tmp_path / "record.json"])])
    rows = Record.load(tmp_path / "record.json").rows
    assert {OURS, "sentence-transformers", "transformers"} <= {row.contender for row in rows}
    assert all(row.ms and row.error < 1e-5 for row in rows)
