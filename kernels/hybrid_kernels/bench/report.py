"""Run the self-checks and the headline cases within a few minutes, and write one page that can be shared."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType

import torch

from hybrid_kernels.attention.selfcheck import check_attention
from hybrid_kernels.backends import OLDEST_GPU, capability, obstacle
from hybrid_kernels.bench import attention, command, host, loss, spans
from hybrid_kernels.bench.harness import Case, Unsupported, chosen, reason
from hybrid_kernels.bench.page import Page
from hybrid_kernels.bench.peers import FLEX
from hybrid_kernels.bench.records import OURS, describe_machine
from hybrid_kernels.bench.verdict import own_failures
from hybrid_kernels.bench.warm import Job, rehearse, warm
from hybrid_kernels.loss.selfcheck import check_loss
from hybrid_kernels.spans.selfcheck import check_spans

CHECKS = {"attention": check_attention, "spans": check_spans, "loss": check_loss}
FOLDER, MINUTES = Path("hybrid-report"), 5.0
COMPILING_SHARE = 0.55  # of the time allowed
SPARE_SECONDS = 20  # for the imports before, and the plots after


@dataclass
class Item:
    """One case of the report. It leaves out the peers in `skip`, and those in `late` weren't compiled in time."""

    benchmark: str
    module: ModuleType
    args: argparse.Namespace
    label: str
    make: Callable[[], Case]
    skip: tuple[str, ...] = ()
    late: tuple[str, ...] = ()


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=FOLDER, metavar="DIR", help="nothing in it is replaced (default: %(default)s)")
    add("--minutes", type=float, default=MINUTES, help="cases that won't fit in this are left out (default: 5)")
    add("--device", choices=["cuda", "cpu"], help="default: the GPU, if there is one")


def run(args: argparse.Namespace) -> None:
    page = _make_page(args.out, args.minutes, args.device)
    if any(page.checks.values()) or own_failures(page.measured()):
        sys.exit(f"{OURS} itself failed: the page gives the reason.")


def write_report(out: str | Path = FOLDER, minutes: float = MINUTES, device: str | None = None) -> Path:
    """Write a report in the folder `out`, print its verdict, and return the page's path.

    It starts worker processes, so a script must call it under `if __name__ == "__main__":`. A notebook needn't.
    """
    return _make_page(Path(out), minutes, device).path


def _make_page(folder: Path, minutes: float, device_name: str | None) -> Page:
    if not minutes > 0:
        raise ValueError(f"minutes must be above 0, not {minutes}")
    if device_name not in (None, "cuda", "cpu"):
        raise ValueError(f'device must be "cuda" or "cpu", not {device_name!r}')
    deadline = time.monotonic() + 60 * minutes - SPARE_SECONDS
    where = argparse.Namespace(device=device_name, dtype=None)
    command.settle_device(where)
    device = torch.device(where.device)
    if device.type == "cuda" and capability(device) < OLDEST_GPU:
        where.dtype = "float16"  # it has no bf16 of its own
    folder.mkdir(parents=True, exist_ok=True)
    page = Page(command.free_path(folder / "report.md"), describe_machine(device, None))
    no_kernels = obstacle(device) if device.type == "cuda" else "they need an NVIDIA GPU"
    items, no_host = _plan(device, where.dtype), host.obstacle()

    with nullcontext() if no_host else host.probing() as host_case:  # its kernels compile beside the others
        _compile(items, None if no_kernels else device, 60 * minutes * COMPILING_SHARE)
        if no_kernels:
            page.left_out.append(f"The kernels and their self-checks: {no_kernels}.")
        else:
            page.checks = {name: _failure(check, device) for name, check in CHECKS.items()}
        page.save()
        if host_case:  # first, as nothing may be timed while it still compiles
            _measure(Item("host", host, _options(host), "host time", lambda: host_case), page)
        else:
            page.left_out.append(f"Host time: {no_host}.")

    longest: dict[str, float] = {}  # seconds a case, by benchmark
    unreached = []
    for item in items:
        start = time.monotonic()
        if start + longest.get(item.benchmark, max(longest.values(), default=0)) > deadline:
            unreached.append(item.label)
        else:
            _measure(item, page)
            longest[item.benchmark] = max(longest.get(item.benchmark, 0), time.monotonic() - start)
    if unreached:
        page.left_out.append(f"For lack of time, which `--minutes` gives: {'; '.join(unreached)}.")
    page.draw()
    page.save()
    print("\n".join(page.summary()))
    print(f"\nWrote {page.path}", file=sys.stderr)
    return page


def _options(module: ModuleType, *flags: str) -> argparse.Namespace:
    """A benchmark's options, as its own command would have them."""
    parser = argparse.ArgumentParser()
    module.add_options(parser)
    if module is not host:
        command.add_options(parser)
        parser.set_defaults(against=[])
    return parser.parse_args(flags)


def _plan(device: torch.device, dtype: str) -> list[Item]:
    """The headline cases, the most valuable first."""
    on_gpu, common = device.type == "cuda", ("--device", device.type, "--dtype", dtype)
    masks, lengths = ["packed+bias", "none"], [2048, 512, 8192] if on_gpu else [2048, 512]
    # On a GPU eager attention is far from the best peer, and would take much of the time.
    flags = ["--masks", *masks, "--lengths", *map(str, lengths), *(["--skip", "eager"] if on_gpu else [])]
    args = _options(attention, *common, *flags)
    shapes = [(mask, length) for mask in masks for length in lengths]
    makers = dict(zip(shapes, attention.cases(args), strict=True))
    # FlexAttention takes most of the compiling. With no mask SDPA is the peer to beat, and on a CPU it has no backward.
    skips = {"packed+bias": () if on_gpu else (FLEX,), "none": (FLEX,)}
    items = [
        Item("attention", attention, args, f"attention, {mask}, length {length:,}", makers[mask, length], skips[mask])
        for length in lengths
        for mask in masks
    ]
    small_gpu = on_gpu and torch.cuda.get_device_properties(device).total_memory < 32e9
    others = []
    for name, module, flags in (("spans", spans, []), ("loss", loss, ["--rows", "8192"] if small_gpu else [])):
        args = _options(module, *common, *flags)
        others.append(Item(name, module, args, name, *module.cases(args)))
    return [*items[:2], *others, *items[2:]]


def _compile(items: list[Item], kernels_on: torch.device | None, seconds: float) -> None:
    """Compile what can be in the time, and mark the peers that weren't: one of them alone may take minutes."""
    checks: list[Job] = [partial(check, kernels_on) for check in CHECKS.values()] if kernels_on else []
    pairs = [(item, name) for item in items for name in chosen(item.module.COMPILING, (), item.skip)]
    pairs = [(item, name) for item, name in pairs if kernels_on or name != OURS]
    ended = warm([*checks, *(partial(rehearse, item.make, name) for item, name in pairs)], seconds)
    for (item, name), in_time in zip(pairs, ended[len(checks) :], strict=True):
        if not in_time and name != OURS:
            item.late += (name,)


def _failure(check: Callable[[torch.device], None], device: torch.device) -> str | None:
    try:
        check(device)
    except Exception as error:
        return reason(error)
    return None


def _measure(item: Item, page: Page) -> None:
    def late() -> dict:
        raise Unsupported("wasn't compiled in time")

    try:
        if item.benchmark not in page.records:
            page.records[item.benchmark] = command.new_record(item.benchmark, item.module.SIZE, item.args)
        record, case = page.records[item.benchmark], item.make().among((), item.skip)
        case = replace(case, contenders={**case.contenders, **dict.fromkeys(item.late, late)})
        command.add_case(record, case.among((), item.args.skip), item.args, page.record_path(item.benchmark))
    except Exception as error:
        page.left_out.append(f"{item.label.capitalize()}: {reason(error)}")
    else:
        names = list(dict.fromkeys(row.case for row in record.rows))
        record.rows.sort(key=lambda row: (names.index(row.case), row.size))
        for name in item.late:
            page.left_out.append(f"The peer “{name}” in {item.label}: it wasn't compiled in time, and may be the best.")
    page.save()
