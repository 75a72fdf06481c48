"""The flags of `hybrid pretrain` and `hybrid prepare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid.cli import training_options as flags
from hybrid.cli.options import OWN, option

if TYPE_CHECKING:
    from hybrid.training.recipe import Stage


PRESETS = (
    "t5-tiny, t5-small, t5-base, encoder-tiny, encoder-small, encoder-base, gpt-tiny, gpt-small, gpt-base, bart-tiny, "
    "electra-tiny"
)
RECIPES = "domain, story, cross, cross-gpu"
OBJECTIVES = "mlm, span, phrases, blanks, bart, prefix, clm, rtd, ul2"

Corpus = Annotated[
    list[str] | None,
    typer.Argument(help="Files, folders or patterns. With none, Python's own documentation.", show_default=False),
]
Config = Annotated[str | None, typer.Option(help=f"A TOML recipe, or one of: {RECIPES}. Flags override it.")]
ModelName = Annotated[str | None, option("Model", "Train this model further: a hub name or a folder.")]
Encoder = Annotated[str | None, option("Model", "Pair this encoder with a decoder, and train the pair.")]
Decoder = Annotated[str | None, option("Model", "aligned, cross, shared, or a causal model's name.", default="aligned")]
Preset = Annotated[str | None, option("Model", f"Start from scratch, from a TOML file or one of: {PRESETS}.")]
Column = Annotated[
    str | None, option("Corpus", "The column that holds a table's text, or its input_ids.", default="text, or the like")
]
Encoding = Annotated[str | None, option("Corpus", "The files' encoding.", default="detected")]
Unit = Annotated[
    str | None,
    option(
        "Corpus", "One text of a plain file: line, paragraph or file. auto joins hard-wrapped lines.", default="auto"
    ),
]
SkipBroken = Annotated[bool | None, option("Corpus", "Count broken rows and go on.", "--skip-broken")]
MaxLength = Annotated[
    int | None, option("Corpus", "Split texts into documents of at most this many tokens.", default="128 to 256")
]
EvalCorpus = Annotated[list[str] | None, option("Corpus", "Held-out text, in place of a split. May be repeated.")]
Cache = Annotated[Path | None, option("Corpus", "Where tokenised corpora are kept.", default="~/.cache/hybrid/corpora")]


def pretrain(
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.", show_default=False)],
    corpus: Corpus = None,
    config: Config = None,
    model: ModelName = None,
    encoder: Encoder = None,
    decoder: Decoder = None,
    preset: Preset = None,
    train: Annotated[
        str | None, option("Model", "Which weights: all, decoder or lora.", default="all, or an adapter")
    ] = None,
    lora_rank: flags.LoraRank = None,
    dropout: flags.Dropout = None,
    column: Column = None,
    encoding: Encoding = None,
    unit: Unit = None,
    skip_broken: SkipBroken = None,
    max_length: MaxLength = None,
    eval_corpus: EvalCorpus = None,
    eval_tokens: Annotated[
        int | None, option("Corpus", "The most tokens to hold out; 0 for none.", default="four steps' worth")
    ] = None,
    cache: Cache = None,
    stream: Annotated[bool | None, option("Corpus", "Read it as it is needed, with no cache.", "--stream")] = None,
    shuffle: Annotated[
        bool | None, option("Corpus", "Shuffle streamed files.", "--shuffle/--no-shuffle", default="shuffle")
    ] = None,
    steps: flags.Steps = None,
    minutes: flags.Minutes = None,
    epochs: Annotated[float | None, option("Training", "Or for this many passes.", default="1")] = None,
    objective: Annotated[str | None, option("Training", f"One of {OBJECTIVES}.", default=OWN)] = None,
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
    """Pretrain a model on a corpus, by denoising.

    An aligned pairing trains its adapter, at --lr 2e-3 with --batch-tokens 1024 and --max-length 128.
    A guided pairing is the same at 1e-3, and trains a LoRA on its causal model too.
    Other pretrained models train every weight, at 5e-5 (3e-4 for a T5, 1e-4 for a cross pairing) with 2048 and 256.
    A preset has its own.
    """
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
