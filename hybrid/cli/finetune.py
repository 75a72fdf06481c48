"""The flags of `hybrid finetune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import hybrid
from hybrid.cli import training_options as flags
from hybrid.cli.options import OWN, Json, ModelName, option
from hybrid.cli.streams import show, show_json


def _column(role: str) -> Any:
    return option("Columns", f"The column to read as {role}.", default=role.partition(";")[0])


def finetune(
    data: Annotated[list[Path], typer.Argument(help="Tables, or CoNLL or SQuAD files.", show_default=False)],
    task: Annotated[str | None, typer.Option(help="classify, tag, answer, seq2seq or embed.")] = None,
    *,
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.", show_default=False)],
    config: Annotated[str | None, typer.Option(help="A TOML file of these settings. Flags override it.")] = None,
    json: Json = False,
    model: ModelName = None,
    train: Annotated[
        str | None,
        option("Model", "Which weights: all or lora; for seq2seq, decoder too.", default="all, or an adapter"),
    ] = None,
    lora_rank: flags.LoraRank = None,
    dropout: flags.Dropout = None,
    eval_data: Annotated[list[Path] | None, option("Data", "Held-out rows, in place of a split.")] = None,
    held_out: Annotated[float | None, option("Data", "The share of rows to hold out.", default="0.1")] = None,
    max_length: Annotated[int | None, option("Data", "The most tokens to read at once.", default=OWN)] = None,
    keep: Annotated[str | None, option("Data", "Cut a longer text, and keep its start or end.")] = None,
    regression: Annotated[bool | None, option("Data", "Whether labels are amounts.", default="if not whole")] = None,
    encoding: Annotated[str | None, option("Data", "The files' encoding.", default="detected")] = None,
    skip_broken: Annotated[bool | None, option("Data", "Count broken rows and go on.", "--skip-broken")] = None,
    text_column: Annotated[str | None, _column("text")] = None,
    text_pair_column: Annotated[str | None, _column("text_pair")] = None,
    label_column: Annotated[str | None, _column("label")] = None,
    tokens_column: Annotated[str | None, _column("tokens; in a CoNLL file, its number")] = None,
    tags_column: Annotated[str | None, _column("tags; in a CoNLL file, its number")] = None,
    question_column: Annotated[str | None, _column("question")] = None,
    context_column: Annotated[str | None, _column("context")] = None,
    answers_column: Annotated[str | None, _column("answers")] = None,
    source_column: Annotated[str | None, _column("source")] = None,
    target_column: Annotated[str | None, _column("target")] = None,
    steps: flags.Steps = None,
    minutes: flags.Minutes = None,
    epochs: Annotated[float | None, option("Training", "Or for this many passes.", default="3")] = None,
    batch_tokens: flags.BatchTokens = None,
    optimizer: flags.Optimizer = None,
    lr: flags.Lr = None,
    betas: flags.Betas = None,
    weight_decay: flags.WeightDecay = None,
    clip: flags.Clip = None,
    warmup: flags.Warmup = None,
    decay: flags.Decay = None,
    seed: flags.Seed = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    backend: flags.Backend = None,
    micro_batch: flags.MicroBatch = None,
    activation_checkpointing: flags.ActivationCheckpointing = None,
    compile: flags.Compile = None,
    parallel: flags.Parallel = None,
    save_every: flags.SaveEvery = None,
    eval_every: flags.EvalEvery = None,
    tensorboard: flags.Tensorboard = None,
    quiet: flags.Quiet = None,
) -> None:
    """Fine-tune a model on labelled data, and keep its best checkpoint.

    A step has about 16 examples, and --lr is 5e-5 for a base-sized encoder, 3e-4 for a T5 and 1e-3 for a LoRA.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    from hybrid.finetuning.settings import read_settings
    from hybrid.text.paths import corpus_files
    from hybrid.training.best import describe
    from hybrid.training.cluster import join
    from hybrid.training.recipe import layered

    values = layered(config, {name: given[name] for name in given.keys() - {"data", "out", "config", "json"}})
    opening = {"name": values.pop("model", None)} | {key: values.pop(key, "auto") for key in ("device", "backend")}
    read_settings(values)  # refuse a slip, or a wrong name, before a model is downloaded
    corpus_files(data)
    cluster = join()
    metrics = hybrid.finetune(hybrid.load(**opening), data, out=out, **values).metrics
    if cluster.rank:
        return
    if json:
        return show_json({"out": str(out), **metrics})
    show(f"{out}: held-out {describe(metrics)}, at step {metrics['step']:,}" if metrics else f"{out}: not measured")
