"""Runs of an earlier release whose rows are now cut differently. tests/released has those that a release wrote."""

import json

import pytest

import hybrid
from hybrid import HybridError


@pytest.fixture
def tune(open_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time

    def tune(data, task, stop):
        steps = []

        def note(metrics):
            steps.append(metrics["step"])
            return metrics["step"] == stop

        hybrid.finetune(open_tiny("roberta"), data, task, out=tmp_path / "run", steps=2, quiet=True, callbacks=[note])
        return steps

    return tune


def as_the_first_release_wrote(file, **changes):
    record = json.loads(file.read_text())
    del record["start"], record["defaults"]
    file.write_text(json.dumps(record | {"hybrid_run": 1} | changes))


def test_a_tagger_that_had_other_words_says_so_and_goes_on(tune, tmp_path, caplog):
    rows = [{"tokens": ["ฉัน", "กิน"], "tags": ["B-X", "O"]}]
    assert tune(rows, "tag", stop=1) == [1]
    as_the_first_release_wrote(tmp_path / "run/run.json", data="by another rule for words")
    with pytest.raises(HybridError, match="data was"):  # both rules find the same words in these
        tune([{"tokens": ["I", "eat"], "tags": ["B-X", "O"]}], "tag", stop=None)
    assert tune(rows, "tag", stop=None) == [2]
    assert "cut its corpus differently" in caplog.text


def test_rows_that_were_misread_keep_the_runs_settings(tune, tmp_path, caplog):
    file = tmp_path / "rows.csv"
    table = "text,label\nСегодня кошка спала на крыше,cat\nА собака бегала по дороге,dog\n"
    file.write_text(table.encode("cp1251").decode("cp1252"), "utf-8")  # as that release read it
    assert tune(file, "classify", stop=1) == [1]
    as_the_first_release_wrote(tmp_path / "run/run.json")
    file.write_text(table, "utf-8")
    with pytest.raises(HybridError, match="data was"):
        tune(file, "classify", stop=None)
    file.write_text(table, "cp1251")
    assert tune(file, "classify", stop=None) == [2]
    assert "cut its corpus differently" in caplog.text
