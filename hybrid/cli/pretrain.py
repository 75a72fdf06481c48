"""The flags of `hybrid pretrain` and `hybrid prepare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
Decoder = Annotated[str | None, option("Model", "aligned (the default) or cross.")]
Preset = Annotated[str | None, option("Model", "Start from scratch, as in t5-tiny.")]
Column = Annotated[str | None, option("Corpus", "The column that holds a table's text.")]
Encoding = Annotated[str | None, option("Corpus", "The files' encoding, if it isn't detected.")]
Unit = Annotated[str | None, option("Corpus", "One text of a plain file: line (the default), paragraph or file.")]
SkipBroken = Annotated[bool | None, option("Corpus", "Count broken rows and go on.", "--skip-broken")]
MaxLength = Annotated[int | None, option("Corpus", "Split texts into documents of at most this many tokens.")]
EvalCorpus = Annotated[list[str] | None, option("Corpus", "Held-out text, in place of a split. May be repeated.")]
Cache = Annotated[Path | None, option("Corpus", "Where tokenised corpora are kept.")]
Quiet = Annotated[bool | None, option("Reports", "Show no progress.", "--quiet")]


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
    steps: Annotated[int | None, option("Training", "Train for this many steps.")] = None,
    minutes: Annotated[float | None, option("Training", "Or for about this long.")] = None,
    epochs: Annotated[float | None, option("Training", "Or for this many passes; one by default.")] = None,
    objective: Annotated[str | None, option("Training", "Such as span or mlm; the model's own by default.")] = None,
    batch_tokens: Annotated[int | None, option("Training", "Tokens in a step, over all processes.")] = None,
    optimizer: Annotated[str | None, option("Training", "adamw or scaled-adamw.")] = None,
    lr: Annotated[float | None, option("Training", "The peak learning rate.")] = None,
    betas: Annotated[tuple[float, float] | None, option("Training", "Adam's two decay rates.")] = None,
    weight_decay: Annotated[float | None, option("Training", "For matrices only.")] = None,
    clip: Annotated[float | None, option("Training", "The largest gradient norm; 0 for any.")] = None,
    warmup: Annotated[int | None, option("Training", "Steps over which the learning rate rises.")] = None,
    decay: Annotated[float | None, option("Training", "The last share of the run, over which it falls.")] = None,
    seed: Annotated[int | None, option("Training", "Decides the order, the blanks and dropout.")] = None,
    device: Annotated[str | None, option("Hardware", "auto, cpu or cuda.")] = None,
    dtype: Annotated[str | None, option("Hardware", "auto, float32, bfloat16 or float16.")] = None,
    backend: Annotated[str | None, option("Hardware", "auto, triton, sdpa or reference.")] = None,
    micro_batch: Annotated[int | None, option("Hardware", "Tokens in one pass. Lower it to save memory.")] = None,
    activation_checkpointing: Annotated[
        bool | None, option("Hardware", "Recompute activations to save memory.", "--activation-checkpointing")
    ] = None,
    compile: Annotated[bool | None, option("Hardware", "torch.compile; on by default on a GPU.")] = None,
    parallel: Annotated[str | None, option("Hardware", "Under torchrun: ddp (the default) or fsdp.")] = None,
    save_every: Annotated[int | None, option("Reports", "Steps between checkpoints; by default, minutes.")] = None,
    eval_every: Annotated[int | None, option("Reports", "Steps between held-out losses.")] = None,
    prompts: Annotated[
        list[str] | None,
        option("Reports", "A text with blanks to fill then. May be repeated.", "--prompt", "--prompts"),
    ] = None,
    tensorboard: Annotated[bool | None, option("Reports", "Log to TensorBoard too.", "--tensorboard")] = None,
    quiet: Quiet = None,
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
    quiet: Quiet = None,
) -> None:
    """Tokenise a corpus ahead of time, on every core, so that `pretrain` with the same settings starts at once."""
    stages = _stages(locals() | {"device": "cpu"})
    from hybrid.cli.stages import prepare_stages

    prepare_stages(stages)


def _stages(arguments: dict[str, Any]) -> list[Stage]:
    from hybrid.training.recipe import read_recipe

    flags = {name: value for name, value in arguments.items() if value is not None and name not in ("out", "config")}
    return read_recipe(arguments["config"], flags)
