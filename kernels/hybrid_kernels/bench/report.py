"""Run the self-checks and the headline cases within a few minutes, and write one page that can be shared."""

import argparse
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch

from hybrid_kernels.attention.selfcheck import check_attention
from hybrid_kernels.backends import OLDEST_GPU, capability, obstacle
from hybrid_kernels.bench import host
from hybrid_kernels.bench.attention import Attention
from hybrid_kernels.bench.command import DEVICE, Benchmark, Command, Option, choose_device, free_path
from hybrid_kernels.bench.harness import Case, Unsupported, reason
from hybrid_kernels.bench.loss import Loss
from hybrid_kernels.bench.peers import FLEX
from hybrid_kernels.bench.plot import figure
from hybrid_kernels.bench.records import OURS, Record, describe_machine, markdown_table, table
from hybrid_kernels.bench.spans import Spans
from hybrid_kernels.bench.verdict import verdict
from hybrid_kernels.bench.workers import compile_ahead, rehearse
from hybrid_kernels.loss.selfcheck import check_loss
from hybrid_kernels.spans.selfcheck import check_spans

CHECKS = {"attention": check_attention, "spans": check_spans, "loss": check_loss}
HEADINGS = {"attention": "Attention", "spans": "Span corruption", "loss": "The loss", "host": "Host time"}
FOLDER, MINUTES = Path("hybrid-report"), 5.0
COMPILING_SHARE = 0.55  # of the time allowed
SPARE_SECONDS = 20  # for the imports before, and the plots after

Plan = list[tuple[Benchmark, Case]]


def write_report(out: str | Path = FOLDER, minutes: float = MINUTES, device: str | None = None) -> Path:
    """Write a report in the folder `out`, print its verdict, and return the page's path.

    It starts worker processes, so a script must call it under `if __name__ == "__main__":`. A notebook needn't.
    """
    if device not in (None, "cuda", "cpu"):
        raise ValueError(f'device must be "cuda" or "cpu", not {device!r}')
    return Report(argparse.Namespace(out=Path(out), minutes=minutes, device=device)).write()


class Report(Command):
    options = (
        Option("--out", FOLDER, "nothing in it is replaced", type=Path, metavar="DIR"),
        Option("--minutes", MINUTES, "cases that won't fit in this are left out"),
        DEVICE,
    )

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        if not args.minutes > 0:
            raise ValueError(f"minutes must be above 0, not {args.minutes}")
        self.device = torch.device(choose_device(args.device))
        args.out.mkdir(parents=True, exist_ok=True)
        self.path = free_path(args.out / "report.md")
        self.checks: dict[str, str | None] = {}  # the failure, or None, of each self-check that was run
        self.records: list[Record] = []
        self.left_out: list[str] = []  # what wasn't done, and why

    def run(self) -> None:
        self.write()
        if any(self.checks.values()) or any(record.own_failures() for record in self.records):
            sys.exit(f"{OURS} itself failed: the page gives the reason.")

    def write(self) -> Path:
        deadline = time.monotonic() + 60 * self.args.minutes - SPARE_SECONDS
        no_kernels = obstacle(self.device) if self.device.type == "cuda" else "they need an NVIDIA GPU"
        with ExitStack() as cleanup:
            first: Plan = []
            if no_host := host.obstacle():
                self.left_out.append(f"Host time: {no_host}.")
            else:
                host_time = host.Host.with_flags()
                first.append((host_time, host_time.start(cleanup)))  # its kernels compile beside the others
            plan = self._compiled(_plan(self.device), with_kernels=not no_kernels)
            if no_kernels:
                self.left_out.append(f"The kernels and their self-checks: {no_kernels}.")
            else:
                self.checks = {name: _failure(name, self.device) for name in CHECKS}
            self._save()
            for benchmark, case in first:  # as nothing may be timed while it still compiles
                self._measure(benchmark, case)

        longest: dict[str, float] = {}  # seconds a case, by benchmark
        unreached = []
        for benchmark, case in plan:
            start = time.monotonic()
            if start + longest.get(benchmark.name, max(longest.values(), default=0)) > deadline:
                unreached.append(benchmark.label(case))
            else:
                self._measure(benchmark, case)
                longest[benchmark.name] = max(longest.get(benchmark.name, 0), time.monotonic() - start)
        if unreached:
            self.left_out.append(f"For lack of time, which `--minutes` gives: {'; '.join(unreached)}.")
        try:
            for record in self.records:
                if record.benchmark != "host":  # it has no peer to stand beside
                    figure(record).savefig(self._record_path(record.benchmark).with_suffix(".png"))
        except ModuleNotFoundError as error:
            self.left_out.append(f"The plots: {error.name} isn't installed.")
        print(self._save())
        print(f"\nWrote {self.path}", file=sys.stderr)
        return self.path

    def _compiled(self, plan: Plan, with_kernels: bool) -> Plan:
        """Compile what can be in the time, and excuse the peers that weren't: one of them alone may take minutes."""
        checks = [partial(check, self.device) for check in CHECKS.values()] if with_kernels else []
        jobs = {
            (index, name): partial(rehearse, case.contenders[name])
            for index, (benchmark, case) in enumerate(plan)
            for name in benchmark.compiling
            if name in case.contenders and (with_kernels or name != OURS)
        }
        ended = compile_ahead([*checks, *jobs.values()], 60 * self.args.minutes * COMPILING_SHARE)
        for (index, name), in_time in zip(jobs, ended[len(checks) :], strict=True):
            if not in_time and name != OURS:
                benchmark, case = plan[index]
                late = partial(self._late, f"The peer “{name}” in {benchmark.label(case)}")
                plan[index] = benchmark, replace(case, contenders={**case.contenders, name: late})
        return plan

    def _late(self, peer: str) -> NoReturn:
        self.left_out.append(f"{peer}: it wasn't compiled in time, and may be the best.")
        raise Unsupported("wasn't compiled in time")

    def _measure(self, benchmark: Benchmark, case: Case) -> None:
        try:
            record = benchmark.record
            if record not in self.records:
                self.records = sorted([*self.records, record], key=lambda each: list(HEADINGS).index(each.benchmark))
            benchmark.add_case(case, self._record_path(benchmark.name))
            names = list(dict.fromkeys(row.case for row in record.rows))
            record.rows.sort(key=lambda row: (names.index(row.case), row.size))
        except Exception as error:
            self.left_out.append(f"{benchmark.label(case).capitalize()}: {reason(error)}")
        self._save()

    def _record_path(self, benchmark: str) -> Path:
        return self.path.with_name(f"{self.path.stem}-{benchmark}.json")

    def _save(self) -> str:
        """Write the page as it stands, with its records beside it, and give its opening."""
        machine = describe_machine(self.device)
        opening = [f"# Hybrid's kernels on {machine['gpu'] or machine['cpu']}", "", *verdict(self.checks, self.records)]
        if self.left_out:
            opening += ["", "## Left out", "", *(f"- {text}" for text in self.left_out)]
        facts = {
            "date": machine["date"],
            "GPU": machine["gpu"] or "none used",
            "CPU": f"{machine['cpu']} ({machine['instructions']})",
            "threads": machine["threads"],
            **machine["versions"],
        }
        rows = [[name, str(value)] for name, value in facts.items() if value]
        parts = ["\n".join(opening), "## Machine", markdown_table([["what", "here"], *rows], text_columns=2)]
        for record in self.records:
            path, heading = self._record_path(record.benchmark), HEADINGS[record.benchmark]
            record.save(path)
            parts += [f"## {heading}", f"Record: [{path.name}]({path.name})"]
            if (plot := path.with_suffix(".png")).exists():
                parts.append(f"![{heading}]({plot.name})")
            parts.append(table(record))
        self.path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        return parts[0]


def _plan(device: torch.device) -> Plan:
    """The headline cases, the most valuable first."""
    on_gpu, flags = device.type == "cuda", ["--device", device.type]
    if on_gpu and capability(device) < OLDEST_GPU:
        flags += ["--dtype", "float16"]  # it has no bf16 of its own
    small_gpu = on_gpu and torch.cuda.get_device_properties(device).total_memory < 32e9
    others = Spans.with_flags(*flags), Loss.with_flags(*flags, *(["--rows", "8192"] if small_gpu else []))
    # On a GPU eager attention is far from the best peer, and would take much of the time.
    flags += ["--masks", "packed+bias", "none", "--lengths", "2048", "512", *(["8192", "--skip", "eager"] * on_gpu)]
    attention = Attention.with_flags(*flags)
    plan: Plan = []
    for case in sorted(attention.cases(), key=lambda case: attention.args.lengths.index(case.size)):
        # FlexAttention is slow to compile. With no mask SDPA is the peer to beat, and on a CPU it has no backward.
        with_flex = on_gpu and case.name != "none"
        plan.append((attention, case if with_flex else case.among(lambda name: name != FLEX)))
    return [*plan[:2], *((each, case) for each in others for case in each.cases()), *plan[2:]]


def _failure(check: str, device: torch.device) -> str | None:
    try:
        CHECKS[check](device)
    except Exception as error:
        return reason(error)
    return None
