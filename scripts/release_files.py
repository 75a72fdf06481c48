"""Write tiny models and runs with the `hybrid` on the path, and what a later version must make of them.

Everything is written in the working directory under relative names, so that no file holds a path of this machine.
The weights are random and the text is generated, and no run uses dropout, whose random numbers differ by platform.
"""

import json
import random
import shlex
import shutil
import signal
import textwrap
from pathlib import Path
from typing import Any
from unittest import mock

HUB, HUB_NAME, HUB_REVISION = "hub", "tiny/encoder", "0" * 40  # a stand-in for the Hugging Face cache
CORPUS, MAX_LENGTH = "corpus.txt", 16
SUBJECTS, VERBS, PLACES = ["cat", "dog", "bird"], ["sat", "ran", "slept", "hid"], ["mat", "hill", "barn", "road"]

BERT = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "max_position_embeddings": 64}
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "modernbert": ("encoder-tiny", BERT | {"num_hidden_layers": 2, "local_attention": 4}),
    "electra": ("electra-tiny", BERT | {"num_hidden_layers": 1, "embedding_size": 8}),
    "t5": ("t5-tiny", {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 1}),
    "gpt2": ("gpt-tiny", {"n_embd": 8, "n_head": 2, "n_layer": 1, "n_positions": 64}),
    "bart": (
        "bart-tiny",
        {"d_model": 8, "max_position_embeddings": 64}
        | {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in [("layers", 1), ("ffn_dim", 8)]},
    ),
}

TEXT, QUESTION = "The cat sat on the hill.", ["Who sat?", "The cat sat on the hill."]
# Calls of a Model: the method, its argument and its keywords.
Call = tuple[str, Any, dict[str, Any]]
SCORE: Call = ("score", TEXT, {})
WRITE: Call = ("score", " on the hill.", {"given": "The cat sat"})
FILL: Call = ("fill", "The ___ sat on the hill.", {"choices": ["cat", "old dog"], "rescore": False})
EMBED: Call = ("embed", TEXT, {})
PREDICT: Call = ("predict", TEXT, {})
CALLS: dict[str, list[Call]] = {
    "models/modernbert": [SCORE, EMBED],
    "models/t5": [WRITE, FILL],
    "models/bart": [WRITE],
    "models/gpt2": [WRITE],
    "models/aligned": [SCORE, WRITE, FILL],
    "models/adapter": [SCORE, WRITE, FILL],
    "models/guided": [SCORE, WRITE, FILL],
    "models/cross": [WRITE, FILL],
    "models/shared": [WRITE],
    "models/crossed-gpt2": [WRITE],
    "models/rtd": [PREDICT],
    "models/classify": [PREDICT],
    "models/tag": [PREDICT],
    "models/answer": [("predict", dict(zip(("question", "context"), QUESTION, strict=True)), {})],
    "models/embed": [EMBED],
    "models/seq2seq": [WRITE],
    "runs/finished": [WRITE],
    "runs/stages": [SCORE, FILL],
    "runs/guided": [SCORE, WRITE, FILL],  # its causal model has a LoRA
}

BRIEF = "--steps 4 --lr 0.01 --batch-tokens 32 --device cpu --quiet"
SMALL = f"{BRIEF} --max-length {MAX_LENGTH}"
PRETRAIN = f"pretrain {CORPUS} {SMALL} --eval-tokens 32"
# Each run's command, and how many steps it takes before it is stopped.
RUNS = {
    "runs/finished": (f"{PRETRAIN} --model models/gpt2 --train lora --lora-rank 2", None),
    "runs/stopped": (f"{PRETRAIN} --model models/t5 --optimizer scaled-adamw", 2),
    "runs/stages": (f"{PRETRAIN} --model models/modernbert --config domain --lora-rank 2", 6),
    "runs/tuning": (f"finetune labels.jsonl {SMALL} --task classify --model models/modernbert --train lora", 2),
    "runs/streamed": (f"{PRETRAIN} --model models/t5 --stream", 2),
    "runs/guided": (f"{PRETRAIN} --model models/guided --lora-rank 2 --dropout 0", 2),
    # Data that releases read in different ways.
    "runs/wrapped": (f"pretrain wrapped.txt {SMALL} --eval-tokens 32 --preset preset.toml", 2),
    "runs/russian": (f"pretrain russian.txt {SMALL} --eval-tokens 32 --model models/gpt2", 2),
    "runs/long": (f"finetune long.jsonl {BRIEF} --task classify --model models/modernbert --train lora", 2),
}


def write() -> dict[str, Any]:
    """Write the files, and give what is expected of them."""
    import hybrid

    draw = random.Random(0)
    words = [[draw.choice(each) for each in (SUBJECTS, VERBS, PLACES)] for _ in range(80)]
    texts = ["The {} {} on the {}.".format(*each) for each in words]
    Path(CORPUS).write_text("\n".join(texts), encoding="utf-8")
    _write_models(texts, [subject for subject, _, _ in words])
    _write_other_data(texts)
    runs = {folder: _write_run(folder, command, stop) for folder, (command, stop) in RUNS.items()}

    scores = {}
    for folder, calls in CALLS.items():
        model = hybrid.load(folder, device="cpu", dtype="float32")
        scores[folder] = [[*call, outcome(model, *call)] for call in calls]
    return {"models": scores, "runs": runs}


def outcome(model: Any, method: str, argument: Any, keywords: dict[str, Any]) -> list[Any]:
    """The numbers and words of a call's result, in one flat list."""
    result = getattr(model, method)(argument, **keywords)
    if method == "embed":
        return result.tolist()
    if method == "score":
        return [token.logprob for token in result.tokens]
    if method == "fill":
        return [value for fill in result for value in (fill.text, fill.logprob)]
    predictions = result if isinstance(result, list) else [result]
    return [getattr(each, name) for each in predictions for name in ("text", "label", "score") if hasattr(each, name)]


def run_command(command: str, out: str) -> int:
    from typer.testing import CliRunner

    from hybrid.cli import app

    return CliRunner().invoke(app, [*shlex.split(command), "--out", out], catch_exceptions=False).exit_code


def losses(folder: str) -> list[float]:
    """Every training and held-out loss of the run, and of its stages."""
    logs = sorted(log for log in Path(folder).rglob("metrics.jsonl") if log.with_name("run.json").exists())
    lines = [json.loads(line) for log in logs for line in log.read_text(encoding="utf-8").splitlines()]
    return [line[name] for line in lines for name in ("loss", "held_out") if name in line]


def _write_models(texts: list[str], subjects: list[str]) -> None:
    import torch

    import hybrid

    def roughen(model: Any, prefix: str = "") -> Any:
        """Norms, biases and adapters that start at 1 and 0 would hide a mix-up."""
        with torch.no_grad():
            for name, weight in model.network.named_parameters():
                if name.startswith(prefix):
                    weight += (0.01 if "end_" in name else 0.1) * torch.randn_like(weight)
                    weight.copy_(weight.bfloat16())  # so that the archive is smaller
        return model

    torch.manual_seed(0)
    models = {}
    for name, (preset, architecture) in ARCHITECTURES.items():
        models[name] = roughen(hybrid.create(preset, texts, device="cpu", vocabulary=470, architecture=architecture))
    models["modernbert"].save("models/modernbert")
    repository = Path(HUB, f"models--{HUB_NAME.replace('/', '--')}")
    shutil.copytree("models/modernbert", repository / "snapshots" / HUB_REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(HUB_REVISION, encoding="utf-8")

    encoder = models["modernbert"]
    models["aligned"] = roughen(hybrid.pair(encoder, rank=2, device="cpu"), "decoder.")
    models["adapter"] = roughen(hybrid.pair(HUB_NAME, rank=2, device="cpu"), "decoder.")
    models["guided"] = roughen(hybrid.pair(encoder, models["gpt2"], rank=2, device="cpu", guided=True), "decoder.")
    for name, decoder in ("cross", "cross"), ("shared", "shared"), ("crossed-gpt2", models["gpt2"]):
        models[name] = roughen(hybrid.pair(encoder, decoder, device="cpu"), "decoder.")

    brief: dict[str, Any] = {"steps": 1, "quiet": True}
    models["rtd"] = models.pop("electra")
    hybrid.pretrain(models["rtd"], texts, out="scratch/rtd", batch_tokens=32, **brief)
    pairs = list(zip(texts, subjects, strict=True))[:20]
    rows: dict[str, list[dict[str, Any]]] = {
        "classify": [{"text": text, "label": subject} for text, subject in pairs],
        "tag": [{"tokens": text.split(), "tags": ["O", "B-WHO", "O", "O", "O", "B-WHERE"]} for text, _ in pairs],
        "answer": [{"question": "Who?", "context": text, "answers": [subject]} for text, subject in pairs],
        "embed": [{"text": text, "text_pair": subject} for text, subject in pairs],
        "seq2seq": [{"source": text, "target": subject} for text, subject in pairs],
    }
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, rows["classify"])), encoding="utf-8")
    for task, data in rows.items():
        start = models["t5"] if task == "seq2seq" else encoder
        models[task] = hybrid.finetune(start, data, task, out=f"scratch/{task}", train="lora", held_out=0.0, **brief)
    shutil.rmtree("scratch")
    for name, model in models.items():
        model.save(f"models/{name}")


def _write_other_data(texts: list[str]) -> None:
    paragraphs = (textwrap.fill(" ".join(texts[start : start + 10]), 60) for start in range(0, len(texts), 10))
    Path("wrapped.txt").write_text("\n\n".join(paragraphs), encoding="utf-8")
    sizes = "".join(f"{name} = {size}\n" for name, size in ARCHITECTURES["gpt2"][1].items())
    preset = f'vocabulary = 470\n[architecture]\nmodel_type = "gpt2"\n{sizes}'
    Path("preset.toml").write_text(preset + "".join(f"{name}_pdrop = 0.0\n" for name in ("attn", "embd", "resid")))
    russian = (f"Сегодня кошка спала на крыше {hours} часов, а собака бегала по дороге." for hours in range(5, 21))
    Path("russian.txt").write_text("\n".join(russian), encoding="cp1251")
    rows = ({"text": text * 20, "label": ["cat", "Cat", "dog"][at % 3]} for at, text in enumerate(texts[:20]))
    Path("long.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")


def _write_run(folder: str, command: str, stop: int | None) -> dict[str, Any]:
    from hybrid.training.trainer import Trainer

    assert run_command(command, folder) == 0
    unbroken = losses(folder)
    if stop:
        shutil.rmtree(folder)
        real, steps = Trainer.step, []

        def step(*arguments: Any) -> Any:
            steps.append(arguments)
            if len(steps) == stop:
                signal.raise_signal(signal.SIGTERM)
            return real(*arguments)

        with mock.patch.object(Trainer, "step", step):
            assert run_command(command, folder) == 128 + signal.SIGTERM
    for plot in Path(folder).rglob("loss.png"):
        plot.unlink()
    return {"command": command, "losses": unbroken, "steps_left": 0 if stop is None else 2}
