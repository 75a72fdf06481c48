"""`hybrid eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import hybrid
from hybrid.cli.options import Backend, Device, Dtype, Encoding, Json, Quantize, SkipBroken, option
from hybrid.cli.streams import show, show_json

app = typer.Typer(no_args_is_help=True, help="Measure how well models write.")

Passages = Annotated[Path, typer.Argument(help="A table of before, answer, after and, if you like, domain.")]
Models = Annotated[list[str] | None, option("Model", "May be repeated. The shipped pairing by default.", "--model")]


@app.command()
def cloze(
    file: Passages,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    beams: Annotated[int | None, typer.Option(help="The width of the beam search.")] = None,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Exact match and word F1 of the best fill: overall, by domain and by the answer's length."""
    from tqdm import tqdm

    from hybrid.tasks.cloze import attempt, read_passages, summarise

    passages = read_passages(file, encoding, skip_broken)
    for name in _names(models):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        attempts = tqdm(attempt(bundle, passages, beams=beams), total=len(passages), leave=False, disable=None)
        rows = summarise(list(attempts))
        if json:
            show_json({"model": bundle.name, "groups": [asdict(row) for row in rows]})
            continue
        show(f"{bundle.name}\n{'':12}{'blanks':>7}{'exact':>14}{'word F1':>14}{'length':>8}")
        for row in rows:
            exact, f1 = f"{row.exact:.1f} ± {row.exact_margin:.1f}", f"{row.f1:.1f} ± {row.f1_margin:.1f}"
            show(f"{row.group:12}{row.blanks:7}{exact:>14}{f1:>14}{row.length_ratio:7.2f}×")


@app.command()
def continuation(
    file: Passages,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Bits a byte for words 21 to 40 of each passage, given the first 20. Lower is better."""
    from tqdm import tqdm

    from hybrid.tasks.cloze import read_passages
    from hybrid.tasks.continuation import bits, halves

    pairs = halves(read_passages(file, encoding, skip_broken))
    size = sum(len(rest.encode()) for _, rest in pairs)
    for name in _names(models):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        rate = sum(tqdm(bits(bundle, pairs), total=len(pairs), leave=False, disable=None)) / size
        if json:
            show_json({"model": bundle.name, "bits_per_byte": rate})
        else:
            show(f"{rate:.3f}\t{bundle.name}")


def _names(models: list[str] | None) -> list[str | None]:
    return [*models] if models else [None]
