"""The `hybrid` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import logging
import os
import sys
from typing import Annotated

import typer

from hybrid import __version__
from hybrid.cli import bench, compare, corrupt, demo, encode, evaluate, finetune, pairs, pretrain, write
from hybrid.cli.streams import printable
from hybrid.errors import HybridError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    *(write.fill, write.generate),
    *(encode.score, encode.embed, encode.search, encode.cluster),
    *(finetune.finetune, finetune.predict),
    *(pretrain.pretrain, pretrain.prepare, corrupt.corrupt, compare.compare),
):
    app.command()(command)
evaluate.app.command()(pairs.pairs)
app.add_typer(evaluate.app, name="eval")
app.command(context_settings=bench.FORWARDING)(bench.bench)
app.command()(demo.demo)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"hybrid {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Make a masked language model write."""


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    log, handler = logging.getLogger("hybrid"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name="hybrid")
    except HybridError as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
