"""The benchmark: `python -m hybrid_kernels.bench attention | spans | loss | host | report`."""

from hybrid_kernels.bench.cli import main
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import Record, table
from hybrid_kernels.bench.report import write_report

__all__ = ["Record", "figure", "main", "table", "write_report"]
