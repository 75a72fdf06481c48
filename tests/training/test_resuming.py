import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open

import hybrid
from hybrid import HybridError


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("name", "settings", "number", "stop"),
    [
        ("t5", {"optimizer": "scaled-adamw"}, signal.SIGINT, KeyboardInterrupt),
        ("bert+cross", {"train": "lora"}, signal.SIGTERM, SystemExit),
        ("roberta+shared", {}, signal.SIGTERM, SystemExit),
        ("modernbert+gpt2", {"train": "decoder"}, signal.SIGTERM, SystemExit),
        ("modernbert+aligned", {"dtype": "float16", "batch_tokens": 32}, signal.SIGINT, KeyboardInterrupt),
    ],
)
def test_a_signal_saves_first_and_the_same_call_resumes(
    train, open_tiny, before_step, tmp_path, capsys, name, settings, number, stop
):
    unbroken, handler = train(name, "unbroken", lr=1e-2, **settings), signal.getsignal(number)
    before_step(2, lambda _: signal.raise_signal(number))
    model = open_tiny(name)
    with pytest.raises(stop):
        train(model, lr=1e-2, **settings)
    assert signal.getsignal(number) == handler
    assert hybrid.load(tmp_path / "run").bundle.kind == model.bundle.kind

    shutil.copytree(tmp_path / "run", tmp_path / "moved")
    for resumed in train(model, lr=1e-2, **settings), train(name, "moved", lr=1e-2, **settings):
        assert (resumed.losses, resumed.held_out) == (unbroken.losses, unbroken.held_out)
    assert capsys.readouterr().err.count("Resuming at step 2") == 2


def test_a_kill_at_any_moment_loses_nothing(train, tmp_path, monkeypatch):
    """Copy the folder at each change on the disk. Each copy is what SIGKILL would have left just then."""
    folder, copies = tmp_path / "run", {}

    def copying_first(real):
        def call(*arguments, **keywords):
            names = [str(path.relative_to(folder)) for path in folder.rglob("*")]
            # The files of a model folder come and go one by one, and one such moment stands for them all.
            moment = frozenset(name for name in names if not name.startswith(".model.") or os.sep not in name)
            if names and moment not in copies:
                copies[moment] = shutil.copytree(folder, tmp_path / f"killed-{len(copies)}")
            return real(*arguments, **keywords)

        return call

    settings = {"steps": 2, "save_every": 1, "lr": 1e-2, "batch_tokens": 32}
    with monkeypatch.context() as patch:
        for name in "rename", "replace", "fsync", "unlink", "rmdir":
            patch.setattr(os, name, copying_first(getattr(os, name)))
        unbroken = train(**settings)
    final = (folder / "model" / "model.safetensors").read_bytes()

    assert any({"checkpoint-1", "checkpoint.partial"} <= moment for moment in copies)
    assert any(".model.old" in moment and "model" not in moment for moment in copies)
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time
    for copy in copies.values():
        if (copy / "metrics.jsonl").exists():
            with (copy / "metrics.jsonl").open("a") as file:
                file.write('{"step": 3, "lo')
        assert train(out=copy.name, **settings).losses == unbroken.losses
        assert (copy / "model" / "model.safetensors").read_bytes() == final


def test_a_live_run_holds_its_folder_and_a_killed_one_does_not(train, tiny, corpus, tmp_path):
    script = """if True:
        import sys, hybrid
        from hybrid.training.trainer import Trainer
        real = Trainer.step
        def step(trainer, batch, number, lr):
            if number == 4:
                print("waiting", flush=True)
                sys.stdin.read()
            return real(trainer, batch, number, lr)
        Trainer.step = step
        sizes = {"batch_tokens": 128, "max_length": 32, "eval_tokens": 64}
        model = hybrid.load(sys.argv[1], device="cpu")
        hybrid.pretrain(model, sys.argv[2], out=sys.argv[3], steps=4, save_every=2, **sizes)
    """
    command = [sys.executable, "-c", script, tiny("t5"), corpus, tmp_path / "run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            with pytest.raises(HybridError, match="Another run is using"):
                train()
        finally:
            process.kill()
    assert train().losses == train(out="unbroken").losses


@pytest.mark.parametrize("writer", ["safetensors.torch.save", "hybrid.storage.saving.save_file", "os.fsync"])
def test_a_full_disk_keeps_the_last_checkpoint(train, before_step, monkeypatch, tmp_path, writer):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        before_step(3, lambda _: patch.setattr(writer, full))
        with pytest.raises(HybridError, match="No space left on device"):
            train(save_every=2)
    assert [path.name for path in (tmp_path / "run").glob("checkpoint*")] == ["checkpoint-2"]
    assert train().losses == train(out="unbroken").losses


def test_a_loss_that_is_not_finite_stops_at_the_last_good_checkpoint(train, before_step, tmp_path):
    before_step(3, lambda trainer: next(iter(trainer.weights.values())).data.fill_(torch.nan))
    with pytest.raises(HybridError, match=r"no longer finite.*lr="):
        train(save_every=1)
    assert (tmp_path / "run" / "checkpoint-2").is_dir()
    assert all(weight.isfinite().all() for weight in hybrid.load(tmp_path / "run").network.parameters())


def test_settings_that_would_change_the_result_are_refused(train, open_tiny, corpus, before_step, tmp_path):
    before_step(2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("roberta+aligned")
    other_encoder = open_tiny("roberta+aligned")
    other_encoder.network.encoder.tokens.weight.data += 1
    for changes, message in [
        ({"lr": 0.5}, "lr was 0.002 and is now 0.5"),
        ({"steps": 9}, "steps was 4 and is now 9"),
        ({"objective": "prefix"}, "objective was Mixture"),
        ({"corpus": ["some other text"]}, "corpus was"),
        ({"model": other_encoder}, "frozen_weights was"),
    ]:
        with pytest.raises(HybridError, match=message):
            train(**{"model": "roberta+aligned"} | changes)
    moved = shutil.copy(corpus, tmp_path / "moved.txt")
    assert len(train("roberta+aligned", corpus=moved, micro_batch=40, save_every=1).losses) == 4


def test_a_finished_run_gives_its_weights_without_training(train, open_tiny, before_step):
    first, second = open_tiny("t5"), open_tiny("t5")
    first.bundle.fresh = second.bundle.fresh = True  # which changes the defaults, and training ends
    run = train(first)
    assert not first.bundle.fresh and not hybrid.load(run.folder).bundle.fresh
    before_step(1, pytest.fail)
    assert train(first) == train(second) == run
    torch.testing.assert_close(second.network.state_dict(), first.network.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_is_safetensors_of_the_trained_weights_only(train):
    files = (train("roberta+aligned").folder / "checkpoint-4").iterdir()
    (file,) = (path for path in files if path.suffix not in (".json", ".jsonl"))
    with safe_open(file, "pt") as tensors:
        assert {name.split(".")[0] for name in tensors.keys()} == {"decoder"}  # noqa: SIM118 (not a dict)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(HybridError, match="checkpoint-4 is damaged"):
        train("roberta+aligned")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("thesis.tex", "mine", "holds thesis.tex, and is not a run"),
        ("run.json", "{}", "not the record of a Hybrid run"),
        ("run.json", '{"hybrid_run": 99}', "from a newer Hybrid"),
    ],
)
def test_a_folder_that_holds_something_else_is_left_alone(train, tmp_path, name, content, message):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text(content)
    with pytest.raises(HybridError, match=message):
        train()
    assert {path.name: path.read_text() for path in (tmp_path / "run").iterdir()} == {name: content}
