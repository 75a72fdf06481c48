"""Following a run from the user's own functions, from experiment trackers and from a notebook."""

import json
import os
import sys
from pathlib import Path

import pytest

import hybrid
from hybrid import HybridError


@pytest.mark.usefixtures("no_plot")
def test_each_callback_gets_its_own_copy_of_every_step_and_evaluation(train):
    seen = []
    run = train(eval_every=2, callbacks=[dict.clear, lambda _: 1, seen.append])
    logged = [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]
    assert run.finished and seen[1:] == logged
    assert {each["step"]: each["held_out"] for each in seen if "held_out" in each} == run.held_out
    assert list(run.held_out) == [0, 2, 4]
    with pytest.raises(HybridError, match="callbacks must be a list"):
        train(callbacks=print)


@pytest.mark.usefixtures("no_plot")
def test_a_run_that_is_stopped_or_whose_callback_fails_resumes_exactly(train, open_tiny):
    def fail(metrics):
        if metrics["step"] == 3:
            raise ConnectionError

    model, steps = open_tiny("t5"), []
    assert train(model, train="lora", callbacks=[lambda _: True]).losses == []
    stopped = train(model, train="lora", callbacks=[lambda metrics: metrics["step"] == 2])
    assert not stopped.finished and len(stopped.losses) == 2 and list(stopped.held_out) == [0, 2]
    saved, text = hybrid.load(stopped.folder, "cpu"), "the object"
    assert saved.score(text, given="A").logprob == pytest.approx(model.score(text, given="A").logprob, abs=1e-3)
    with pytest.raises(ConnectionError):
        train(model, train="lora", callbacks=[fail])
    resumed = train(model, train="lora", callbacks=[lambda metrics: steps.append(metrics["step"])])
    assert steps == [4] and resumed.finished and resumed.losses == train(out="unbroken", train="lora").losses


@pytest.mark.usefixtures("no_plot")
def test_fine_tuning_stops_with_its_best_model_so_far(open_tiny, tmp_path):
    rows, seen = [{"text": f"the {word} {n}", "label": word} for n in range(10) for word in ("class", "name")], []
    callbacks = [seen.append, lambda metrics: metrics["step"] == 2]
    tuned = hybrid.finetune(open_tiny("bert"), rows, "classify", out=tmp_path / "run", callbacks=callbacks)
    assert tuned.metrics["step"] == 2 and seen[-1]["accuracy"] == tuned.metrics["accuracy"]


def test_a_run_shows_one_line_and_its_plot(train):
    run = train(steps=2)
    assert repr(run).startswith(f"<Run {run.folder}: 2 steps, loss {run.losses[0]:.3f} to ")
    assert repr(run.losses[1]) not in repr(run) and run._repr_png_().startswith(b"\x89PNG")


@pytest.mark.slow
def test_wandb_log_is_a_callback_as_it_is(train, tmp_path, monkeypatch):
    for name in "WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    with wandb.init(project="hybrid", settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True)) as tracked:
        run = train(callbacks=[wandb.log])
        summary = {name: tracked.summary[name] for name in ("_step", "loss", "held_out")}
    wandb.teardown()
    assert summary == {"_step": 4, "loss": run.losses[-1], "held_out": run.held_out[4]}
    [store] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(repr(loss).encode() in store.read_bytes() for loss in run.losses)


@pytest.mark.slow
def test_mlflow_takes_two_lines(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    mlflow = pytest.importorskip("mlflow")
    with mlflow.start_run() as tracked:
        run = train(callbacks=[lambda metrics: mlflow.log_metrics(metrics, step=metrics["step"])])

    def stored(name):
        return {each.step: each.value for each in mlflow.MlflowClient().get_metric_history(tracked.info.run_id, name)}

    assert stored("loss") == dict(enumerate(run.losses, 1)) and stored("held_out") == run.held_out


@pytest.mark.slow
def test_a_notebook_gets_a_live_bar_and_the_plot(tiny, tmp_path):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import start_new_kernel

    cell = f"hybrid.pretrain(hybrid.load({str(tiny('t5'))!r}), out={str(tmp_path / 'run')!r}, steps=3, batch_tokens=64)"
    path = os.pathsep.join([str(Path(hybrid.__file__).parents[1]), *sys.path])
    manager, client = start_new_kernel(env=os.environ | {"PYTHONPATH": path}, startup_timeout=300)
    messages = []
    try:
        client.execute_interactive(f"import hybrid\n{cell}", output_hook=messages.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    def shown(kind):
        return [each["content"] for each in messages if each["msg_type"] == kind]

    assert any('<progress value="3" max="3">' in each["data"]["text/html"] for each in shown("update_display_data"))
    assert "image/png" in shown("execute_result")[0]["data"]
    printed = "".join(each["text"] for each in shown("stream") if each["name"] == "stdout")
    assert "Held-out loss at step 3" in printed and "\x1b" not in printed and "step 1 of" not in printed
