"""`hybrid bench`, which hands its arguments on to the benchmark that it names."""

from enum import StrEnum
from importlib import import_module
from typing import Annotated

import typer

FORWARDING = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}
KERNELS = ("attention", "spans", "loss", "host", "report", "show")
Benchmark = StrEnum(
    "Benchmark", "report attention spans loss host step fill typing decode encode prepare pairing serve show"
)


def bench(context: typer.Context, name: Annotated[Benchmark, typer.Argument(help="Add --help for its flags.")]) -> None:
    """Report on this machine; measure kernels, training, inference, pairing or serving; or show a record."""
    import_module("hybrid_kernels.bench" if name in KERNELS else "hybrid.bench").main([name.value, *context.args])
