import json

import pytest
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments, input=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input, catch_exceptions=False).stdout


def test_a_classifier_is_tuned_from_a_recipe_and_remembers_its_column(tiny, folder):
    (folder / "a.csv").write_text("id,review,stars\n1,the name,1\n2,a class,2\n")
    (folder / "a.toml").write_text(f"model = '{tiny('bert')}'\ntask = 'classify'\nminutes = 9\nlabel-column = 'stars'")
    command = ["finetune", "a.csv", "--config", "a.toml", "--out", "run", "--text-column", "review", "--steps", 20]
    said = run(*command, "--eval-data", "a.csv", "--lr", 0.01)
    assert said == "run: held-out accuracy 100.0, macro_f1 100.0, matthews 100.0, at step 20\n"

    lines = [json.loads(line) for line in run("predict", "--file", "a.csv", "--model", "run", "--json").splitlines()]
    assert [(line["input"], line["label"]) for line in lines] == [("the name", "1"), ("a class", "2")]
    plain = "".join(f"{line['label']}\t{line['score']:.3f}\n" for line in lines)
    assert run("predict", "--model", "run", input="the name\na class\n") == plain
    with pytest.raises(HybridError, match="classify has no setting 'beams'"):
        run("predict", "a", "--model", "run", "--beams", 2)


def test_tags_are_marked_in_the_text(tiny, folder):
    (folder / "a.conll").write_text("the O\nclass B-X\nname I-X\n. O\n")
    run("finetune", "a.conll", "--task", "tag", "--model", tiny("bert"), "--out", "run", "--steps", 20, "--lr", 0.01)
    assert run("predict", "the  class name.", "--model", "run") == "the  [class name|X].\n"


def test_questions_come_from_flags_or_from_squads_json(tiny, folder):
    qas = [{"question": "if", "answers": [{"text": "class", "answer_start": 4}]}]
    (folder / "a.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": "the class is", "qas": qas}]}]}))
    hybrid.finetune(hybrid.load(tiny("bert")), "a.json", "answer", out="run", steps=20, lr=0.01)
    said = run("predict", "if", "--context", "the class is", "--model", "run")
    assert said.startswith("class\t") and run("predict", "--file", "a.json", "--model", "run") == said
    with pytest.raises(HybridError, match="--pair"):
        run("predict", "if", "--model", "run")
