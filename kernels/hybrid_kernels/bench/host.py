"""Python's time for a masked, biased attention call, with the launches stubbed out. It needs triton, but no GPU."""

import argparse
import importlib.util
import pkgutil
import site
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from hybrid_kernels.bench.command import Benchmark, Option, record_options
from hybrid_kernels.bench.harness import Case, Pass
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.bench.workers import Worker

LENGTH, HEADS = 256, 2


class Host(Benchmark):
    size = "length"
    options = (
        Option("--beside", help="also time the hybrid_kernels in this folder", type=Path, metavar="DIR"),
        *record_options(rounds=5),
    )

    def __init__(self, args: argparse.Namespace) -> None:
        args.device, args.dtype = "cpu", "bfloat16"
        super().__init__(args)
        if why := obstacle():
            raise ValueError(why)
        if args.beside and not (args.beside / "hybrid_kernels" / "__init__.py").is_file():
            raise ValueError(f"--beside needs a folder that holds hybrid_kernels, such as kernels/; not {args.beside}")

    def cases(self) -> Iterator[Case]:
        with ExitStack() as cleanup:
            yield self.start(cleanup)

    def start(self, cleanup: ExitStack) -> Case:
        """The one case, with a process for each contender. They begin to compile at once."""
        contenders = {}
        for name, folder in (OURS, Path(__file__).parents[2]), ("the other checkout", self.args.beside):
            if folder:
                worker = cleanup.enter_context(closing(Worker()))
                worker.start(site.addsitedir, str(Path(__file__).parent))
                worker.start(_InProbe("set_up"), folder.resolve(), LENGTH, HEADS)
                contenders[name] = partial(_passes, worker)
        return Case(f"packed+bias, {HEADS} heads", LENGTH, contenders, wall_clock=True)


def obstacle() -> str | None:
    return None if importlib.util.find_spec("triton") else "the host's time needs triton, which exists for Linux only"


def _passes(worker: Worker) -> dict[str, Pass]:
    one_round = partial(worker.call, _InProbe("one_round"))
    return {name: Pass(partial(one_round, name), times_itself=True) for name in worker.finish()}


class _InProbe(str):
    """The name of a function in host_probe.py, which is unpickled as that function without importing this package."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"host_probe:{self}",)
