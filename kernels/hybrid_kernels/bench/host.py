"""Python's time for a masked, biased attention call, with the launches stubbed out. It needs triton, but no GPU."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hybrid_kernels.bench import harness
from hybrid_kernels.bench.command import add_record_options, report
from hybrid_kernels.bench.harness import Case, Contender, Pass
from hybrid_kernels.bench.records import OURS

SIZE, LENGTH, HEADS = "length", 256, 2
OTHER = "the other checkout"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--beside", type=Path, metavar="DIR", help="also time the hybrid_kernels in this folder")
    add_record_options(parser)
    parser.set_defaults(device="cpu", dtype="bfloat16")


def run(args: argparse.Namespace) -> None:
    if why := obstacle():
        raise ValueError(why)
    if args.beside and not (args.beside / "hybrid_kernels" / "__init__.py").is_file():
        raise ValueError(
            f"--beside needs a folder that holds hybrid_kernels, such as a checkout's kernels/; not {args.beside}"
        )
    with probing(args.beside) as case:
        report("host", SIZE, [case], args)


def obstacle() -> str | None:
    return None if importlib.util.find_spec("triton") else "the host's time needs triton, which exists for Linux only"


@contextmanager
def probing(beside: Path | None = None) -> Iterator[Case]:
    """The case, with a child process for each contender. They start to compile at once, and end with the context."""
    folders = {OURS: Path(__file__).parents[2], **({OTHER: beside} if beside else {})}
    with ExitStack() as stack:
        contenders = {name: stack.enter_context(_probe(folder)) for name, folder in folders.items()}
        yield Case(f"packed+bias, {HEADS} heads", LENGTH, contenders, tolerance=0, wall_clock=True)


@contextmanager
def _probe(folder: Path) -> Iterator[Contender]:
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {"PYTHONPATH": os.pathsep.join([str(folder.resolve()), *sys.path]), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-P", str(Path(__file__).with_name("host_probe.py")), str(LENGTH), str(HEADS)]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=environment, bufsize=0) as child,
    ):

        def answer() -> Any:
            assert child.stdout
            if line := child.stdout.readline():
                return json.loads(line)
            errors.seek(0)
            raise RuntimeError(errors.read().strip().rpartition("\n")[2] or f"it ended with status {child.wait()}")

        def clock(name: str) -> float:
            assert child.stdin
            with suppress(BrokenPipeError):  # `answer` gives the reason
                child.stdin.write(f"{json.dumps([name, harness.ROUND_MS])}\n".encode())
            return answer()

        try:
            yield lambda: {name: Pass(partial(clock, name), clock=partial(clock, name)) for name in answer()}
        finally:
            child.kill()
