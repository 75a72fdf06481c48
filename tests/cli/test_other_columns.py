"""`--json` repeats the rest of each row, so that results can be joined to their inputs."""

import datetime
import json

import pyarrow
import pyarrow.parquet
import pytest

import hybrid
from hybrid.finetuning.classify import add_head


@pytest.fixture
def lines(command):
    def run(*arguments):
        status, out, error = command(*arguments, "--json")
        assert status == 0, error
        return [json.loads(line) for line in out.splitlines()]

    return run


@pytest.mark.parametrize("name", ["fill", "generate", "score", "embed", "search", "corrupt"])
def test_every_command_keeps_the_ids(lines, tiny, tmp_path, name):
    (tmp_path / "a.csv").write_text("id,Text,note\n007,The ___ is bound.,é\n8,A ___ has it.,\n", encoding="utf-8")
    model, query = tiny("gpt2" if name == "generate" else "roberta"), ["name"] * (name == "search")
    records = lines(name, *query, "--file", tmp_path / "a.csv", "--model", model)
    assert sorted((each["id"], each["note"]) for each in records) == [("007", "é"), ("8", "")]
    assert not any("Text" in each for each in records)


def test_values_keep_their_types_and_a_column_never_hides_a_result(lines, open_tiny, tmp_path):
    hybrid.Model(add_head(open_tiny("bert").bundle, "classify", ["no", "yes"], 0)).save(tmp_path / "model")
    table = {"label": [1, 0], "input_label": ["a", "b"], "text": ["one", "two"], "other": ["three", "four"]}
    table |= {"day": [datetime.date(2026, 1, 2), None], "weights": [[0.5, float("nan")], []]}
    pyarrow.parquet.write_table(pyarrow.table(table), tmp_path / "a.parquet")
    flags = "--file", tmp_path / "a.parquet", "--model", tmp_path / "model"
    first, _ = lines("predict", *flags)
    assert first["label"] in ("no", "yes") and (first["input_input_label"], first["input_label"]) == (1, "a")
    assert (first["day"], first["weights"], first["other"]) == ("2026-01-02", [0.5, None], "three")
    _, second = lines("predict", *flags, "--pair-column", "other")
    assert (second["input"], second["input_label"]) == (["two", "four"], "b") and "other" not in second
