"""Benchmarks of the whole product. Their harness is in `hybrid_kernels.bench`, with those of the kernels alone."""

from collections.abc import Sequence
from importlib import import_module

from hybrid.bench.stock import silence
from hybrid_kernels.bench.command import run_command


def main(argv: Sequence[str]) -> None:
    """Run the benchmark that `argv` starts with. Only its module is imported, as some need an extra."""
    name = argv[0]
    silence()
    run_command([getattr(import_module(f"hybrid.bench.{name}"), name.capitalize())], argv, "hybrid bench")
