"""`hybrid eval pairs`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import hybrid
from hybrid.cli.encode import WholeWords
from hybrid.cli.evaluate import Models
from hybrid.cli.options import Backend, Device, Dtype, Encoding, Json, Quantize, SkipBroken
from hybrid.cli.streams import show, show_json


def pairs(
    file: Annotated[Path, typer.Argument(help="A table of good, bad and, if you like, kind.")],
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    by_kind: Annotated[bool, typer.Option("--by-kind", help="Give each kind's accuracy too.")] = False,
    whole_words: WholeWords = False,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """How often the good sentence of a minimal pair scores above the bad one."""
    from tqdm import tqdm

    from hybrid.tasks.pairs import judge, read_pairs, summarise

    read = read_pairs(file, encoding, skip_broken)
    for name in models or (None,):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        rows = summarise(read, list(tqdm(judge(bundle, read, whole_words), total=len(read), leave=False, disable=None)))
        if json:
            show_json({"model": bundle.name, "groups": [asdict(row) for row in rows]})
            continue
        for row in rows if by_kind else rows[:1]:
            what = bundle.name if row is rows[0] else f"  {row.group}"
            show(f"{row.accuracy:5.1f}% ± {row.margin:4.1f} of {row.pairs:,} pairs\t{what}")
