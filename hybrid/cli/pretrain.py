"""`hybrid pretrain` and `prepare`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from hybrid.cli.commands import Flags
from hybrid.requests.reading import CorpusReading
from hybrid.requests.recipe import SOURCES, Stage, read_recipe

RECIPES = "domain, story, cross, cross-gpu"
PREPARING = (
    "corpus",
    *SOURCES,
    "decoder",
    *CorpusReading.model_fields,
    "layout",
    "max_length",
    "weights",
    "eval_corpus",
    "quiet",
)

Out = Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.", show_default=False)]
Config = Annotated[str | None, typer.Option(help=f"A TOML recipe, or one of: {RECIPES}. Flags override it.")]
Show = Annotated[int | None, typer.Option(min=1, help="Print the first passages that training will see: this many.")]


def pretrain(out: Out, flags: Annotated[dict[str, Any], Flags(Stage, over_recipe=True)], config: Config = None) -> None:
    """Pretrain a model on a corpus, by denoising.

    An aligned pairing trains its adapter, at --lr 2e-3 with --batch-tokens 1024 and --max-length 128.
    A guided pairing is the same at 1e-3, and trains a LoRA on its causal model too, with --rehearsal 2.
    Other pretrained models train every weight, at 5e-5 (3e-4 for a T5, 1e-4 for a cross pairing) with 2048 and 256.
    A preset has its own.
    """
    stages = read_recipe(config, flags)
    # On Linux this puts PyTorch's large tensors in huge pages, which saves most page faults. It is read at the start.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from hybrid.cli.stages import run_stages

    run_stages(stages, out)


def prepare(
    flags: Annotated[dict[str, Any], Flags(Stage, PREPARING, over_recipe=True)],
    config: Config = None,
    show: Show = None,
) -> None:
    """Tokenise a corpus ahead of time, on every core, so that `pretrain` with the same settings starts at once.

    With no model named, it is for the default one.
    """
    stages = read_recipe(config, flags | {"device": "cpu"})
    from hybrid.cli.stages import prepare_stages

    prepare_stages(stages, show)
