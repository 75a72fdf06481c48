"""`hybrid finetune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import hybrid
from hybrid.cli.commands import Flags
from hybrid.cli.options import Json
from hybrid.cli.pretrain import Out
from hybrid.cli.streams import show, show_json
from hybrid.requests.recipe import FinetuneRecipe, read_finetune_recipe
from hybrid.text.paths import corpus_files


def finetune(
    data: Annotated[list[Path], typer.Argument(help="Tables, or CoNLL or SQuAD files.", show_default=False)],
    out: Out,
    flags: Annotated[dict[str, Any], Flags(FinetuneRecipe, over_recipe=True)],
    config: Annotated[str | None, typer.Option(help="A TOML file of these settings. Flags override it.")] = None,
    json: Json = False,
) -> None:
    """Fine-tune a model on labelled data, and keep its best checkpoint.

    A step has about 16 examples, and --lr is 5e-5 for a base-sized encoder, 3e-4 for a T5 and 1e-3 for a LoRA.
    """
    recipe = read_finetune_recipe(config, flags)
    corpus_files(data)  # refuse a wrong name before a model is downloaded
    from hybrid import finetuning
    from hybrid.training.best import describe
    from hybrid.training.cluster import join

    cluster = join()
    model = hybrid.load(recipe.model, recipe.device, backend=recipe.backend)
    metrics = finetuning.finetune(model.bundle, data, out, recipe).tuning.metrics
    if cluster.rank:
        return
    if json:
        return show_json({"out": str(out), **metrics})
    show(f"{out}: held-out {describe(metrics)}, at step {metrics['step']:,}" if metrics else f"{out}: not measured")
