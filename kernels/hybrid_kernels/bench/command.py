"""How a command is declared and run, and the way from a benchmark's cases to a table, a record and a plot."""

import argparse
import itertools
import math
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from hybrid_kernels.backends import interpreting
from hybrid_kernels.bench.harness import Case, measure, peak_tflops
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import OURS, Record, Row, describe_machine, table
from hybrid_kernels.bench.workers import Job, compile_ahead, cores, rehearse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number above 0, not {text!r}")
    return int(text)


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a number from 0 to under 1, not {text}")
    return float(text)


class ByDevice(NamedTuple):
    """A default that depends on `--device`."""

    cuda: Any
    cpu: Any

    def __str__(self) -> str:
        return f"{self.cuda} on a GPU, {self.cpu} on a CPU"


class Option:
    """A flag. If its default is a list it takes several values, and if a whole number, only those above 0.

    `settings` go to argparse's `add_argument`.
    """

    def __init__(self, flag: str, default: Any = None, help: str = "", **settings: Any) -> None:
        implied = {"default": default, "help": f"{help} (default: %(default)s)" if default else help}
        example = default.cpu if isinstance(default, ByDevice) else default
        if isinstance(example, list):
            implied["nargs"], example = "+", example[0] if example else None
        if type(example) in (int, float):
            implied["type"] = positive if isinstance(example, int) else float
        self.flag, self.settings = flag, implied | settings


DEVICE = Option("--device", help="default: the GPU, if there is one", choices=["cuda", "cpu"])
USUAL_DTYPE = ByDevice("bfloat16", "float32")
DTYPE = Option("--dtype", help=f"default: {USUAL_DTYPE}", choices=["bfloat16", "float16", "float32"])
WORKERS = Option("--workers", help="processes that compile for a GPU (default: one a core)", type=positive)


def record_options(rounds: int) -> tuple[Option, ...]:
    """The options that every `Benchmark` has."""
    out = "write or replace this record and its plot (default: a new one in benchmarks/)"
    return (
        Option("--rounds", rounds, "turns that each contender gets"),
        Option("--only", [], "keep the contenders with such a word in their name", metavar="WORD"),
        Option("--skip", [], "leave out the contenders with such a word in their name", metavar="WORD"),
        Option("--out", help=out, type=Path, metavar="FILE.json"),
    )


def kernel_options(signature: str) -> tuple[Option, ...]:
    """The options of a kernel's benchmark, in which a user's function of that `signature` may compete."""
    help = f"add your own contender, called as {signature}"
    against = Option("--against", [], help, action="extend", metavar="MODULE:FUNCTION")
    return against, WORKERS, DEVICE, DTYPE, *record_options(rounds=5)


class Command:
    """A command of `hybrid bench`, named as its class in lower case. Its help is its docstring, or its module's."""

    options: Sequence[Option] = ()

    def __init__(self, args: argparse.Namespace) -> None:
        self.name, self.args = type(self).__name__.lower(), args

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        for option in cls.options:
            parser.add_argument(option.flag, **option.settings)
        return parser

    @classmethod
    def with_flags(cls, *flags: str) -> Self:
        return cls(cls.add_options(argparse.ArgumentParser()).parse_args(flags))

    def run(self) -> None:
        raise NotImplementedError


def run_command(commands: Iterable[type[Command]], argv: Sequence[str] | None, prog: str) -> None:
    """Run the one that `argv` names. What the user got wrong ends it with one message and status 2, as in argparse."""
    parser = argparse.ArgumentParser(prog, description="Check and time Hybrid beside its peers.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    by_name = {command.__name__.lower(): command for command in commands}
    for name, command in by_name.items():
        help = command.__doc__ or sys.modules[command.__module__].__doc__
        command.add_options(subparsers.add_parser(name, help=help, description=help))
    args = parser.parse_args(argv)
    try:
        by_name[vars(args).pop("command")](args).run()
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


class Show(Command):
    """Print saved records as tables."""

    options = (Option("records", nargs="+"),)

    def run(self) -> None:
        print("\n\n".join(table(Record.load(path)) for path in self.args.records))


class Benchmark(Command):
    """A command that times cases. A subclass gives its `options`, its `size` and its `cases`."""

    size: str  # what a case's size counts, such as "length"
    counts_flops = False
    compiling: Sequence[str] = ()  # the contenders to compile ahead on a GPU, the slowest first. They must pickle
    compile_seconds = math.inf  # what is left to compile after that is compiled by the process that times

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        args.device = choose_device(args.device)
        args.dtype = getattr(args, "dtype", None) or USUAL_DTYPE
        for name, value in vars(args).items():
            if isinstance(value, ByDevice):
                setattr(args, name, getattr(value, args.device))
        self.device, self.dtype = torch.device(args.device), getattr(torch, args.dtype)

    def cases(self) -> Iterable[Case]:
        raise NotImplementedError

    def chooses(self, contender: str) -> bool:
        only, skip = ([word.lower() in contender.lower() for word in each] for each in (self.args.only, self.args.skip))
        return (any(only) or not only) and not any(skip)

    def rehearsals(self) -> list[Job]:
        """The jobs that compile what the chosen contenders will need."""
        names = filter(self.chooses, self.compiling)
        return [partial(rehearse, case.contenders[name]) for name in names for case in self.cases()]

    @cached_property
    def record(self) -> Record:
        settings = {name: _shareable(value) for name, value in vars(self.args).items() if name != "out"}
        peak = peak_tflops(self.device, self.dtype) if self.counts_flops else None
        return Record(self.name, self.size, settings, describe_machine(self.device, peak))

    def label(self, case: Case) -> str:
        return f"{self.name}, {case.name}, {self.size} {case.size:,}"

    def add_case(self, case: Case, out: Path) -> None:
        """Measure the chosen contenders into the record, which is saved to `out` after each."""
        print(self.label(case), file=sys.stderr, flush=True)
        record, earlier = self.record, list(self.record.rows)

        def save(rows: list[Row]) -> None:
            record.rows = earlier + rows
            record.save(out)

        measure(case.among(self.chooses), self.device, self.args.rounds, record.machine["peak_tflops"], save)

    def run(self) -> None:
        """Measure the cases, print the table, and write the record and the plot. Exits with 1 if ours failed."""
        out = self.args.out or free_path(Path("benchmarks", f"{self.name}-{self.args.device}.json"))
        if out.suffix != ".json":
            raise ValueError(f"--out must end in .json, not {out}")
        out.parent.mkdir(parents=True, exist_ok=True)
        jobs = self.rehearsals() if self.device.type == "cuda" else []
        if len(jobs) > 1 and (self.args.workers or cores()) > 1:
            compile_ahead(jobs, self.compile_seconds, self.args.workers)

        names: list[str] = []
        for case in self.cases():
            names += case.contenders
            if any(map(self.chooses, case.contenders)):
                self.add_case(case, out)
        if not self.record.rows:
            raise ValueError(f"--only and --skip leave none of the contenders: {'; '.join(dict.fromkeys(names))}")

        print(table(self.record))
        try:
            figure(self.record).savefig(out.with_suffix(".png"))
            print(f"Wrote {out} and {out.with_suffix('.png')}", file=sys.stderr)
        except ModuleNotFoundError as error:
            print(f"Wrote {out}, but no plot: {error.name} isn't installed", file=sys.stderr)
        if self.record.own_failures():
            sys.exit(f"{OURS} itself failed a case: the reason is under its table.")


def choose_device(name: str | None) -> str:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda was asked for, but PyTorch sees no GPU")
    if name == "cuda" and interpreting():
        raise ValueError("TRITON_INTERPRET is set, and timing the interpreter would say nothing: unset it")
    return name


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


def free_path(path: Path) -> Path:
    """`path`, or else the first of name-2, name-3 and so on that no file has, whatever its suffix."""
    stems = itertools.chain([path.stem], (f"{path.stem}-{number}" for number in itertools.count(2)))
    taken = {file.stem for file in path.parent.glob("*")}
    return path.with_stem(next(stem for stem in stems if stem not in taken))


def _shareable(value: Any) -> Any:
    """A record is for sharing, and the name of a home folder isn't."""
    if isinstance(value, list):
        return list(map(_shareable, value))
    return value.name if isinstance(value, Path) else value
