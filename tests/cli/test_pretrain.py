import json
import shutil
import signal

import pytest
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app
from hybrid.requests.recipe import read_recipe
from hybrid.requests.toml_files import read_toml
from hybrid.training import corpus
from hybrid.training.trainer import Trainer

SMALL = ["--batch-tokens", "64", "--max-length", "32", "--eval-tokens", "64"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.txt").write_text("\n".join(corpus.python_docs()[:60]), encoding="utf-8")
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def recipe(folder, text):
    (folder / "recipe.toml").write_text(text, encoding="utf-8")
    return "recipe.toml"


def record(folder):
    return json.loads((folder / "run.json").read_text())


def test_with_no_corpus_it_trains_on_pythons_documentation(tiny):
    result = run("pretrain", "--encoder", tiny("modernbert"), "--out", "run", "--steps", 2, "--lora-rank", 2, *SMALL)
    assert result.stdout.startswith("run: 2 steps, loss ") and result.stdout.count("\n") == 1
    assert "Python's documentation" in result.stderr and "tokens/s" in result.stderr
    assert hybrid.load("run").network.rank == 2


def test_flags_override_the_recipe_and_prepare_leaves_nothing_to_do(tiny, folder, monkeypatch):
    (folder / "papers.jsonl").write_text('{"title": "A", "Abstract": "The value of the class."}')
    text = f"""
        model = '{tiny("t5")}'
        corpus = ["docs.txt", "papers.jsonl"]
        column = "abstract"
        max-length = 32
        batch_tokens = 64
        minutes = 60
        lr = 0.5
        [objective]
        name = "span"
        density = 0.3
    """
    assert "61 texts" in run("prepare", "--config", recipe(folder, text)).stderr
    monkeypatch.delattr(corpus, "read_rows")
    quiet = run("pretrain", "--config", "recipe.toml", "--out", "run", "--steps", 1, "--lr", 0.001, "--quiet")
    assert quiet.stderr == ""
    written = record(folder / "run")
    assert (written["steps"], written["minutes"], written["lr"], written["batch_tokens"]) == (1, None, 0.001, 64)
    assert "density=0.3" in written["objective"]


def test_the_domain_recipe_resumes_in_its_second_stage(tiny, folder, monkeypatch):
    command = ["pretrain", "docs.txt", "--config", "domain", "--model", tiny("roberta"), "--steps", 3, *SMALL]
    unbroken, real, steps = run(*command, "--out", "unbroken"), Trainer.step, []

    def step(trainer, batch, number, lr):
        steps.append((trainer.bundle.kind, number))
        if steps[-1] == ("aligned", 1):
            signal.raise_signal(signal.SIGTERM)
        return real(trainer, batch, number, lr)

    monkeypatch.setattr(Trainer, "step", step)
    assert run(*command, "--out", "run").exit_code == 143
    assert hybrid.load("run").bundle.kind == "aligned"
    (folder / "run").rename(folder / "moved")
    assert run(*command, "--out", "moved").stdout == unbroken.stdout.replace("unbroken", "moved")
    assert steps == [(kind, number) for kind in ("encoder", "aligned") for number in (1, 2, 3)]

    final, last, first, original = map(hybrid.load, ["moved", "moved/denoise", "moved/mlm", tiny("roberta")])
    assert final.fill("The ___ is.") == last.fill("The ___ is.")
    assert final.score("The value").logprob == pytest.approx(first.score("The value").logprob, abs=1e-4)
    assert final.score("The value").logprob != pytest.approx(original.score("The value").logprob, abs=1e-4)
    with pytest.raises(HybridError, match="a run of another kind"):
        run("pretrain", "docs.txt", "--model", tiny("t5"), "--out", "moved")


def test_repeating_a_recipe_never_replaces_its_model_with_an_earlier_one(tiny, folder, monkeypatch):
    command = ["pretrain", "docs.txt", "--config", "domain", "--model", tiny("roberta"), "--steps", 1, *SMALL]
    run(*command, "--out", "run")
    trained = {file: file.read_bytes() for file in (folder / "run" / "model").rglob("*.*")}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("hybrid.training.pretraining.load_data", interrupt)
        assert run(*command, "--out", "run").exit_code == 130
    shutil.rmtree(folder / "run" / "denoise")
    with pytest.raises(HybridError, match="whose stage, denoise, is gone"):
        run(*command, "--out", "run")
    assert {file: file.read_bytes() for file in (folder / "run" / "model").rglob("*.*")} == trained


def test_the_story_recipe_needs_no_download(folder):
    run("pretrain", "docs.txt", "--config", "story", "--out", "run", "--steps", 2, *SMALL)
    assert record(folder / "run" / "mlm")["lr"] == read_toml("encoder-tiny")["pretraining"]["lr"]
    assert hybrid.load("run").fill("The value of ___ is returned.", max_tokens=3)[0].blanks[0]


def test_replaced_token_detection_trains_and_resumes(tiny):
    command = ["pretrain", "docs.txt", "--model", tiny("bert"), "--objective", "rtd", "--out", "run", "--steps", 2]
    assert run(*command, *SMALL).stdout == run(*command, *SMALL).stdout
    assert hasattr(hybrid.load("run").network, "detector")


def test_model_flags_go_to_the_stage_that_they_are_for():
    def start(stage):
        return stage.model_dump(include={"model", "encoder", "preset", "decoder", "name"}, exclude_unset=True)

    first, second = read_recipe("domain", {"encoder": "mine", "decoder": "cross", "epochs": 2.0})
    assert (start(first), start(second)) == ({"model": "mine", "name": "mlm"}, {"decoder": "cross", "name": "denoise"})
    assert all(stage.epochs == 2 and stage.minutes is None for stage in (first, second))
    first, second = read_recipe("cross-gpu", {"decoder": "shared"})
    assert (first.decoder, start(second)) == ("shared", {"name": "denoise"})


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "Say what to train"),
        ("", ["--model", "a", "--encoder", "b"], "model and encoder each say"),
        ("", ["--model", "a", "--decoder", "cross"], "decoder is for pairing"),
        ('encodr = "a"', [], "recipe.toml: there is no setting 'encodr'. Did you mean 'encoder'"),
        ('model = "a"\n[[stage]]\n[[stage]]\nsteps = "9"', [], "recipe.toml, stage 2: steps must be a whole number"),
        ('[[stage]]\nname = "a"\n[[stage]]\nname = "a"', [], "a name of its own"),
        ('[[stage]]\nname = "../a"', [], "A stage can't be called"),
        ("[stage]\nsteps = 1", [], r"starts with \[\[stage"),
    ],
)
def test_a_slip_is_refused_before_anything_runs(folder, text, flags, message):
    with pytest.raises(HybridError, match=message):
        run("pretrain", "--config", recipe(folder, text), "--out", "run", *flags)
    assert not (folder / "run").exists()
