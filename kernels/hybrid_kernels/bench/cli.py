"""The benchmark's command line."""

import argparse
from collections.abc import Sequence

from hybrid_kernels.bench import attention, host, loss, report, spans
from hybrid_kernels.bench.command import add_options, plain_errors, positive, settle_device
from hybrid_kernels.bench.records import Record, table


def main(argv: Sequence[str] | None = None, prog: str = "hybrid bench") -> None:
    """Run a benchmark. It exits with status 1 if hybrid itself failed a case, and 2 if an option was wrong."""
    parser = argparse.ArgumentParser(prog, description="Check and time Hybrid's kernels beside their peers.")
    commands = parser.add_subparsers(dest="command", required=True)
    benchmarks = {"attention": attention, "spans": spans, "loss": loss}
    for name, module in benchmarks.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_options(command)
        command.add_argument(
            "--against",
            action="append",
            default=[],
            metavar="MODULE:FUNCTION",
            help=f"add your own contender, called as {module.SIGNATURE}",
        )
        command.add_argument("--workers", type=positive, help="processes that compile for a GPU (default: one a core)")
        add_options(command)
    others = {"host": host, "report": report}
    for name, module in others.items():
        module.add_options(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    commands.add_parser("show", help="Print saved records as tables.").add_argument("records", nargs="+")

    args = parser.parse_args(argv)
    with plain_errors():
        if args.command == "show":
            print("\n\n".join(table(Record.load(path)) for path in args.records))
        elif args.command in others:
            others[args.command].run(args)
        else:
            settle_device(args)
            benchmarks[args.command].run(args)
