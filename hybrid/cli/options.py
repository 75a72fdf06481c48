"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(panel: str, help: str, *names: str, default: str = "") -> Any:
    """`default` says in words what a flag comes to when it is None."""
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=default or True)


OWN = "the model's own"

Text = Annotated[str | None, typer.Argument(help="The text. With none, --file or standard input.", show_default=False)]
File = Annotated[Path | None, option("Input", "A file of one text a line, or a table with a text column.")]
Column = Annotated[str | None, option("Input", "The column that holds a table's text.", default="text, or the like")]
Encoding = Annotated[str | None, option("Input", "The file's encoding.", default="detected")]
SkipBroken = Annotated[bool, option("Input", "Count the rows that can't be used, and go on.", "--skip-broken")]
Json = Annotated[bool, typer.Option("--json", help="Print a line of JSON for each result.")]

ModelName = Annotated[
    str | None,
    option("Model", "A hub name, a folder, shipped:small or shipped:large; by default the shipped pairing."),
]
Device = Annotated[str, option("Model", "auto, cpu, cuda or mps.")]
Dtype = Annotated[str, option("Model", "auto, float32, bfloat16 or float16.")]
Backend = Annotated[str, option("Model", "auto, triton, sdpa or reference.")]
Quantize = Annotated[str | None, option("Model", "int8, none, or auto: int8 where a shipped pairing writes on a CPU.")]
AllowHost = Annotated[
    list[str] | None,
    option("Server", "Also answer to this name, such as a proxy's, or to *.example.com. May be repeated."),
]
