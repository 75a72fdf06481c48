"""`hybrid complete`, `rephrase` and `proofread`, and `hybrid eval` of them."""

import json

import pytest

import hybrid

TEXT = "The name is bound to teh value."


@pytest.fixture(scope="module")
def folder(tiny):
    return tiny("modernbert")


@pytest.fixture(scope="module")
def model(folder):
    return hybrid.load(folder)


def test_complete_prints_the_insertion(command, folder, model):
    expected = model.complete("The cla", after=" is bound.")
    assert command("complete", "The cla", "--after", " is bound.", "--model", folder)[:2] == (0, f"{expected.text}\n")
    record = json.loads(command("complete", "The cla", "--after", " is bound.", "--model", folder, "--json")[1])
    assert record == {"input": "The cla", "text": expected.text, "confidence": pytest.approx(expected.confidence)}


def test_rephrase_takes_the_words_or_their_span(command, folder, model):
    expected = [fill.blanks[0] for fill in model.rephrase(TEXT, "name", top=3)]
    for words in ["name"], ["--span", 4, 8]:
        assert command("rephrase", TEXT, *words, "--top", 3, "--model", folder)[1].splitlines() == expected != []
    status, _, error = command("rephrase", TEXT, "--model", folder)
    assert status == 2 and "Say what to rephrase" in error


def test_proofread_shows_each_slip_in_its_place(command, folder, model, monkeypatch):
    monkeypatch.setattr("hybrid.writing.proofreading.proofread", lambda *_: [hybrid.Slip(21, 24, "the", 0.9)])
    assert command("proofread", TEXT, "--model", folder)[1] == " 90%  The name is bound to [teh → the] value.\n"


def test_a_files_name_is_not_proofread_in_place_of_the_file(command, tmp_path):
    (tmp_path / "draft.md").write_text(TEXT)
    status, _, error = command("proofread", tmp_path / "draft.md")
    assert status == 2 and "--file" in error


def test_a_model_has_no_lead_over_itself(command, folder, tmp_path):
    rows = [{"text": TEXT, "wrong": "teh", "right": "the"}, {"text": "The name is bound."}]
    (tmp_path / "slips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    output = command("eval", "proofread", tmp_path / "slips.jsonl", "--model", folder, "--model", folder, "--json")[1]
    first, second = (json.loads(line)["figures"] for line in output.splitlines())
    assert [(each["rows"], each["lead"]) for each in first] == [(1, None)] * 3
    assert [(each["lead"], each["lead_interval"]) for each in second] == [(0, [0, 0])] * 3
