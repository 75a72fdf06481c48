"""The benchmark: `python -m hybrid_kernels.bench attention | spans | loss`."""

from hybrid_kernels.bench.cli import main
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import Record, table

__all__ = ["Record", "figure", "main", "table"]
