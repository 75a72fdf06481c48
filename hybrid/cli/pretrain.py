"""The flags of `hybrid pretrain` and `hybrid prepare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid.cli import training_options as flags
from hybrid.cli.options import option

if TYPE_CHECKING:
    from hybrid.training.recipe import Stage


Corpus = Annotated[
    list[str] | None,
    typer.Argument(help="Files, folders or patterns. With none, Python's own documentation.", show_default=False),
]
Config = Annotated[str | None, typer.Option(help="A TOML recipe, or a preset's name. Flags override it.")]
ModelName = Annotated[str | None, option("Model", "Train this model further: a hub name or a folder.")]
Encoder = Annotated[str | None, option("Model", "Pair this encoder with a decoder, and train the pair.")]
Decoder = Annotated[str | None, option("Model", "aligned (the default), cross, shared, or a GPT-2's name.")]
Preset = Annotated[str | None, option("Model", "Start from scratch, as in t5-tiny.")]
Column = Annotated[str | None, option("Corpus", "The column that holds a table's text.")]
Encoding = Annotated[str | None, option("Corpus", "The files' encoding, if it isn't detected.")]
Unit = Annotated[str | None, option("Corpus", "One text of a plain file: line (the default), paragraph or file.")]
SkipBroken = Annotated[bool | None, option("Corpus", "Count broken rows and go on.", "--skip-broken")]
MaxLength = Annotated[int | None, option("Corpus", "Split texts into documents of at most this many tokens.")]
EvalCorpus = Annotated[list[str] | None, option("Corpus", "Held-out text, in place of a split. May be repeated.")]
Cache = Annotated[Path | None, option("Corpus", "Where tokenised corpora are kept.")]


def pretrain(
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.", show_default=False)],
    corpus: Corpus = None,
    config: Config = None,
    model: ModelName = None,
    encoder: Encoder = None,
    decoder: Decoder = None,
    preset: Preset = None,
    train: Annotated[str | None, option("Model", "Which weights: all, decoder or lora.")] = None,
    lora_rank: Annotated[int | None, option("Model", "The rank for --train lora.")] = None,
    dropout: Annotated[float | None, option("Model", "In place of the model's own rate.")] = None,
    column: Column = None,
    encoding: Encoding = None,
    unit: Unit = None,
    skip_broken: SkipBroken = None,
    max_length: MaxLength = None,
    eval_corpus: EvalCorpus = None,
    eval_tokens: Annotated[int | None, option("Corpus", "The most tokens to hold out; 0 for none.")] = None,
    cache: Cache = None,
    steps: flags.Steps = None,
    minutes: flags.Minutes = None,
    epochs: Annotated[float | None, option("Training", "Or for this many passes; one by default.")] = None,
    objective: Annotated[str | None, option("Training", "Such as span or mlm; the model's own by default.")] = None,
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
    prompts: Annotated[
        list[str] | None,
        option("Reports", "A text with blanks to fill then. May be repeated.", "--prompt", "--prompts"),
    ] = None,
    tensorboard: flags.Tensorboard = None,
    quiet: flags.Quiet = None,
) -> None:
    """Pretrain a model on a corpus, by denoising."""
    stages = _stages(locals())
    from hybrid.cli.stages import run_stages

    run_stages(stages, out)


def prepare(
    corpus: Corpus = None,
    config: Config = None,
    model: ModelName = None,
    encoder: Encoder = None,
    decoder: Decoder = None,
    preset: Preset = None,
    column: Column = None,
    encoding: Encoding = None,
    unit: Unit = None,
    skip_broken: SkipBroken = None,
    max_length: MaxLength = None,
    eval_corpus: EvalCorpus = None,
    cache: Cache = None,
    quiet: flags.Quiet = None,
) -> None:
    """Tokenise a corpus ahead of time, on every core, so that `pretrain` with the same settings starts at once."""
    stages = _stages(locals() | {"device": "cpu"})
    from hybrid.cli.stages import prepare_stages

    prepare_stages(stages)


def _stages(arguments: dict[str, Any]) -> list[Stage]:
    from hybrid.training.recipe import read_recipe

    given = {name: value for name, value in arguments.items() if value is not None and name not in ("out", "config")}
    return read_recipe(arguments["config"], given)
