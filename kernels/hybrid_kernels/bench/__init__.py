"""The kernels' benchmarks, and the harness that all of Hybrid's share. Run `python -m hybrid_kernels.bench --help`."""

from collections.abc import Sequence

from hybrid_kernels.bench.attention import Attention
from hybrid_kernels.bench.command import Show, run_command
from hybrid_kernels.bench.host import Host
from hybrid_kernels.bench.loss import Loss
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import Record, table
from hybrid_kernels.bench.report import Report, write_report
from hybrid_kernels.bench.spans import Spans

__all__ = ["Record", "figure", "main", "table", "write_report"]


def main(argv: Sequence[str] | None = None, prog: str = "hybrid bench") -> None:
    run_command([Attention, Spans, Loss, Host, Report, Show], argv, prog)
