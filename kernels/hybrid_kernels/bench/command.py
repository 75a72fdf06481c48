"""What every benchmark's command line shares: its options, and the way from cases to a table, a record and a plot."""

import argparse
import itertools
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from hybrid_kernels.backends import interpreting
from hybrid_kernels.bench.harness import Case, chosen, measure, peak_tflops
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import OURS, Record, Row, describe_machine, table
from hybrid_kernels.bench.warm import cores, rehearse, warm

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
    add_record_options(parser)


def add_record_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", type=positive, default=5, help="turns that each contender gets (default: %(default)s)")
    add("--only", nargs="+", default=[], metavar="WORD", help="keep the contenders with such a word in their name")
    add("--skip", nargs="+", default=[], metavar="WORD", help="leave out the contenders with such a word in their name")
    add(
        "--out",
        type=Path,
        metavar="FILE.json",
        help="write or replace this record, and any plot (default: a new one in benchmarks/)",
    )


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


def warmed(makers: Sequence[Callable[[], Case]], compiling: Sequence[str], args: argparse.Namespace) -> Iterator[Case]:
    """The cases, one at a time. On a GPU all the cores first compile the contenders named in `compiling`."""
    jobs = [partial(rehearse, make, name) for name in chosen(compiling, args.only, args.skip) for make in makers]
    if args.device == "cuda" and args.workers != 1 and min(len(jobs), cores()) > 1:
        warm(jobs, workers=args.workers)
    for make in makers:
        yield make()


def free_path(path: Path) -> Path:
    """`path`, or else the first of name-2, name-3 and so on that no file has, whatever its suffix."""
    stems = itertools.chain([path.stem], (f"{path.stem}-{number}" for number in itertools.count(2)))
    taken = {file.stem for file in path.parent.glob("*")}
    return path.with_stem(next(stem for stem in stems if stem not in taken))


def record_path(benchmark: str, args: argparse.Namespace) -> Path:
    """Only a file that `--out` names is ever replaced."""
    out = args.out or free_path(Path("benchmarks", f"{benchmark}-{args.device}.json"))
    if out.suffix != ".json":
        raise ValueError(f"--out must end in .json, not {out}")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def new_record(benchmark: str, size: str, args: argparse.Namespace) -> Record:
    settings = {
        name: value.name if isinstance(value, Path) else value  # a record is for sharing, and a home folder isn't
        for name, value in vars(args).items()
        if name not in ("out", "command")
    }
    return Record(benchmark, size, settings, describe_machine(torch.device(args.device), None))


def add_case(record: Record, case: Case, args: argparse.Namespace, out: Path) -> None:
    """Measure a case into the record, which is saved to `out` after every contender."""
    print(f"{record.benchmark}: {case.name}, {record.size} {case.size:,}", file=sys.stderr, flush=True)
    device, earlier = torch.device(args.device), list(record.rows)
    if case.flops and not record.machine["peak_tflops"]:
        record.machine["peak_tflops"] = peak_tflops(device, getattr(torch, args.dtype))

    def save(rows: list[Row]) -> None:
        record.rows = earlier + rows
        record.save(out)

    measure(case, device, args.rounds, record.machine["peak_tflops"], save)


def report(benchmark: str, size: str, cases: Iterable[Case], args: argparse.Namespace) -> None:
    """Measure the cases, print the table, and write the record and the plot. Exits with 1 if ours failed."""
    out, record = record_path(benchmark, args), new_record(benchmark, size, args)
    for case in cases:
        add_case(record, case.among(args.only, args.skip), args, out)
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
