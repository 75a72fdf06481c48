"""`hybrid export`."""

from typing import Annotated

import typer

import hybrid
from hybrid.cli.options import NAMES
from hybrid.cli.streams import show
from hybrid.requests.models import ExportRequest


def export(
    model: Annotated[str, typer.Argument(help=NAMES, show_default=False)],
    folder: Annotated[str, typer.Argument(help="A new or empty folder.", show_default=False)],
    request: ExportRequest,
) -> None:
    """Write the part of a model that transformers, PEFT or llama.cpp can run, and say what was left behind."""
    from hybrid.storage.exporting import export_bundle

    show(export_bundle(hybrid.load(model, device="cpu").bundle, folder, request.to, request.dtype, request.base))
