"""The `hybrid` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hybrid import __version__
from hybrid.cli import (
    bench,
    compare,
    corrupt,
    demo,
    doctor,
    encode,
    evaluate,
    export,
    finetune,
    predict,
    pretrain,
    share,
    write,
)
from hybrid.cli.commands import Command, Group, with_flags
from hybrid.cli.streams import Notices, printable
from hybrid.errors import HybridError
from hybrid.flags import command_line

PANELS: dict[str, list[Callable[..., None]]] = {
    "Write": [write.complete, write.rephrase, write.proofread, write.fill, write.generate, demo.demo],
    "Use an encoder": [encode.score, encode.embed, encode.search, encode.cluster, predict.predict],
    "Train": [pretrain.pretrain, finetune.finetune, pretrain.prepare, corrupt.corrupt],
    "Share": [export.export, share.push, share.serve],
    "Measure": [compare.compare, bench.bench, doctor.doctor],
}
EVALUATIONS: list[Callable[..., None]] = [
    evaluate.text,
    evaluate.complete,
    evaluate.rephrase,
    evaluate.proofread,
    evaluate.cloze,
    evaluate.continuation,
    evaluate.rouge,
    evaluate.pairs,
]

app = typer.Typer(cls=Group, no_args_is_help=True, pretty_exceptions_enable=False)
for panel, commands in PANELS.items():
    for command in commands:
        settings = bench.FORWARDING if command is bench.bench else None
        app.command(cls=Command, rich_help_panel=panel, context_settings=settings)(with_flags(command))
evaluations = typer.Typer(no_args_is_help=True, help="Measure how well models write, and whether training helped.")
for command in EVALUATIONS:
    evaluations.command(cls=Command)(with_flags(command))
app.add_typer(evaluations, name="eval", cls=Group, rich_help_panel="Measure")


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale or the code page
    log, handler = logging.getLogger("hybrid"), Notices()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with command_line():
            app(prog_name="hybrid")
    except HybridError as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
