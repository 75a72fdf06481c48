"""What every benchmark's command line shares: its options, and the way from cases to a table, a record and a plot."""

import argparse
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from hybrid_kernels.backends import interpreting
from hybrid_kernels.bench.harness import Case, measure, peak_tflops
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import OURS, Record, describe_machine, table

T = TypeVar("T")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a number from 0 to under 1, not {text}")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], help="default: the GPU, if there is one")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="default: bfloat16 on a GPU, float32 on a CPU")
    add("--rounds", type=positive, default=5, help="turns that each contender gets (default: %(default)s)")
    add("--only", nargs="+", default=[], metavar="WORD", help="keep the contenders with such a word in their name")
    add("--skip", nargs="+", default=[], metavar="WORD", help="leave out the contenders with such a word in their name")
    add("--out", type=Path, metavar="FILE.json", help="the record, with its plot beside it (default: in benchmarks/)")


@contextmanager
def plain_errors() -> Iterator[None]:
    """What the user got wrong ends the program with one message and status 2, as it does in argparse."""
    try:
        yield
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def settle_device(args: argparse.Namespace) -> None:
    """Fill in `args.device` and `args.dtype`."""
    args.device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if args.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda was asked for, but PyTorch sees no GPU")
    if args.device == "cuda" and interpreting():
        raise ValueError("TRITON_INTERPRET is set, and timing the interpreter would say nothing: unset it")
    args.dtype = args.dtype or ("bfloat16" if args.device == "cuda" else "float32")


def defaults(args: argparse.Namespace, **choices: tuple[T, T]) -> None:
    """Give each option that was left out its value for a GPU or for a CPU, in that order."""
    for name, (gpu, cpu) in choices.items():
        if getattr(args, name) is None:
            setattr(args, name, gpu if args.device == "cuda" else cpu)


def users_functions(names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """The functions that `--against module:function` names. Modules may lie in the working directory."""
    functions = {}
    for name in names:
        sys.path.insert(0, "")
        try:
            functions[name] = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"--against {name} doesn't name a function as module:function: {error}") from error
        finally:
            sys.path.remove("")
    return functions


def report(benchmark: str, size: str, cases: Iterable[Case], args: argparse.Namespace) -> None:
    """Measure the cases, print the table, and write the record and the plot. Exits with 1 if ours failed."""
    device = torch.device(args.device)
    out = args.out or Path("benchmarks", f"{benchmark}-{args.device}.json")
    if out.suffix != ".json":
        raise ValueError(f"--out must end in .json, not {out}")
    peak = peak_tflops(device, getattr(torch, args.dtype))
    settings = {
        name: value.name if isinstance(value, Path) else value  # a record is for sharing, and a home folder isn't
        for name, value in vars(args).items()
        if name not in ("out", "command")
    }
    record = Record(benchmark, size, settings, describe_machine(device, peak))
    out.parent.mkdir(parents=True, exist_ok=True)

    for case in cases:
        print(f"{case.name}, {size} {case.size:,}", file=sys.stderr, flush=True)
        record.rows += measure(case.among(args.only, args.skip), device, args.rounds, peak)
        record.save(out)  # after each case, so that a run which is cut short keeps what it has
    print(table(record))
    written = str(out)
    try:
        figure(record).savefig(out.with_suffix(".png"))
        written += f" and {out.with_suffix('.png')}"
    except ModuleNotFoundError as error:
        written += f", but no plot: {error.name} isn't installed"
    print(f"Wrote {written}", file=sys.stderr)
    if any(row.problem for row in record.rows if row.contender == OURS):
        sys.exit(f"{OURS} itself failed a case: the reason is under its table.")
