"""`hybrid bench decode`: generation beside transformers and CTranslate2, with the same threads, texts and lengths."""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics

import psutil
import torch
import transformers

import hybrid
from hybrid.bench import decode_contenders, random_models
from hybrid.bench.decode_contenders import (
    COMPILED,
    EAGER,
    GPT2,
    INT8,
    SHIPPED,
    Entry,
    Result,
    run,
    stock_model,
    warm_up,
)
from hybrid.inference.running import ready
from hybrid.model.linear import Linear
from hybrid.model.network import Network
from hybrid_kernels.bench.command import positive, record_path
from hybrid_kernels.bench.harness import chosen, milliseconds, peak_tflops, reason, relative_error
from hybrid_kernels.bench.records import OURS, Record, Row, describe_machine, table

WORDS = 20
SETTLE = 0.3  # seconds for the last contender's threads to stop spinning
CHECKED = 8  # steps whose logits are compared with transformers'
TOLERANCE = {"cpu": 1e-3, "cuda": 0.1}  # for float32 and bfloat16

Turns = dict[tuple[Entry, int], list[Result]]  # by contender and by tokens written


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("hybrid bench decode", description=__doc__)
    add = parser.add_argument
    models = ["google-t5/t5-small", "facebook/bart-base", SHIPPED]
    kinds = f"T5s, BARTs or GPT-2s; '{SHIPPED}' is the shipped one beside GPT-2"
    add("--models", nargs="+", default=models, help=f"{kinds}; {', '.join(random_models.NAMES)} need no download")
    add("--batches", nargs="+", type=positive, default=[1, 16], help="texts at once (default: %(default)s)")
    add("--beams", nargs="+", type=positive, default=[1, 4], help="(default: %(default)s)")
    add("--tokens", type=positive, default=64, help="tokens that each text gets (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="turns that each contender gets (default: %(default)s)")
    add("--threads", type=positive, default=torch.get_num_threads(), help="(default: %(default)s)")
    add("--only", nargs="+", default=[], metavar="WORD", help="time only the contenders with such a word in their name")
    add("--skip", nargs="+", default=[], metavar="WORD", help="leave out the contenders with such a word in their name")
    add(
        "--variants",
        choices=["none", "first", "all"],
        help="the cases of each model in which transformers also runs with eager attention, and compiled with a static "
        "cache (default: first on a GPU, none on a CPU)",
    )
    add("--patience", type=positive, default=600, help="seconds allowed for loading and compiling (default: 600)")
    add("--jobs", type=positive, default=1, help="models that load and compile at once, before any is timed")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--out", type=Path, metavar="FILE.json", help="the record (default: in benchmarks/)")
    args = parser.parse_args(argv)
    args.variants = args.variants or ("none" if args.device == "cpu" else "first")
    for model in args.models:
        if model.startswith(random_models.PREFIX) and model not in random_models.NAMES:
            parser.error(f"there is no {model}; choose from {', '.join(random_models.NAMES)}")
    try:
        out = record_path("decode", args)
    except ValueError as error:
        parser.error(str(error))

    torch.set_num_threads(args.threads)
    device, dtype = torch.device(args.device), "float32" if args.device == "cpu" else "bfloat16"
    settings = {name: value for name, value in vars(args).items() if name != "out"} | {"dtype": dtype}
    record = Record("decode", "batch", settings, describe_machine(device, peak_tflops(device, getattr(torch, dtype))))
    for first in range(0, len(args.models), args.jobs):
        with ExitStack() as stack:
            for benchmark in _prepare(args.models[first : first + args.jobs], args, stack):
                earlier = record.rows
                for rows in benchmark.measure():
                    record.rows = earlier + rows
                    record.save(out)
    print(table(record))
    print(f"Wrote {out}", file=sys.stderr)


class _Worker:
    """A contender's process. Once a call has failed, `problem` says why."""

    def __init__(self, entry: Entry, args: argparse.Namespace) -> None:
        self.entry, self.args, self.problem = entry, args, ""
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.pool.submit(os.getpid)
        self.pool.submit(decode_contenders.configure, args.threads)  # so that its imports begin at once

    def start(self, call: Callable[..., Result], texts: list[str], beams: int, tokens: int) -> None:
        self.deadline = time.monotonic() + self.args.patience
        self.call = self.pool.submit(call, self.entry, self.args.threads, texts, beams, tokens)

    def finish(self) -> Result | None:
        """The result, with the most memory that the process was seen to hold."""
        call, peak = self.call, 0
        try:
            process = psutil.Process(self.pid.result())
            while wait([call], timeout=0.1).not_done:
                if time.monotonic() > self.deadline:
                    self.problem = f"a call took over {self.args.patience} s; see --patience"
                    for each in [*process.children(recursive=True), process]:  # a compiler has helpers
                        with suppress(psutil.NoSuchProcess):
                            each.kill()
                    return None
                if self.entry.device == "cpu":
                    peak = max(peak, process.memory_info().rss)
            return call.result()._replace(resident=max(peak, call.result().resident))
        except Exception as error:
            self.problem = reason(error)
            return None


def _entries(model: str, args: argparse.Namespace) -> list[Entry]:
    libraries = [OURS] + ["CTranslate2"] * (model != SHIPPED and bool(importlib.util.find_spec("ctranslate2")))
    precisions = ["", INT8] if args.device == "cpu" else [""]
    variants = [""] if args.variants == "none" else ["", EAGER, COMPILED]
    entries = [Entry(library, model, args.device, precision) for library in libraries for precision in precisions]
    entries += [Entry("transformers", GPT2 if model == SHIPPED else model, args.device, each) for each in variants]
    names = chosen([entry.name for entry in entries], args.only, args.skip)
    return [entry for entry in entries if entry.name in names]


class _Benchmark:
    """One model's contenders and cases."""

    def __init__(self, name: str, args: argparse.Namespace, stack: ExitStack) -> None:
        self.name, self.args = name, args
        self.model = stack.enter_context(tempfile.TemporaryDirectory()) if name in random_models.NAMES else name
        self.shapes = [(1, 1)] if name == SHIPPED else list(product(args.batches, args.beams))
        self.workers = [_Worker(entry, args) for entry in _entries(self.model, args)]
        for worker in self.workers:
            stack.callback(worker.pool.shutdown, wait=False)  # each takes a second or two to exit
        self.error: float | None = None

    def start_warming(self, batch: int, beams: int) -> None:
        for worker in self.workers:
            worker.start(warm_up, _sources(self.name, batch), beams, self.args.tokens)

    def finish_warming(self) -> None:
        for worker in self.workers:
            worker.finish()

    def inspect(self) -> None:
        """The work that isn't timed, and so may run beside the warm-up."""
        self.weights = _weights_a_token(self.model)
        for worker in self.workers:
            if worker.entry.name == OURS and self.name != SHIPPED:
                try:
                    self.error = _logit_error(self.model, _sources(self.name, 1)[0], self.args.device)
                except Exception as error:
                    worker.problem = f"its logits couldn't be checked: {reason(error)}"

    def measure(self) -> Iterator[list[Row]]:
        """All the rows so far, after each contender's turn. The first case is warm already."""
        args = self.args
        done: list[Row] = []
        for index, (batch, beams) in enumerate(self.shapes):
            search = "default settings" if self.name == SHIPPED else "greedy" if beams == 1 else f"{beams} beams"
            case, texts = f"{self.name}, {search}", _sources(self.name, batch)
            print(f"{case}, batch {batch}", file=sys.stderr, flush=True)
            if index:
                self.start_warming(batch, beams)
                self.finish_warming()
            limits, rows = [], []
            if batch == beams == 1:
                limit = _memory_limit(self.weights, torch.device(args.device))
                limits.append(Row(case, 1, f"{args.tokens} tokens", "memory's limit", limit * args.tokens))
                limits[0].tokens_per_second = 1e3 / limit
            for turns in _take_turns(self.workers, texts, beams, args):
                rows = _rows(case, self.workers, turns, texts, args.tokens)
                for row in rows:
                    if row.contender == OURS and row.tokens_per_second and self.error is not None:
                        _judge(row, self.error, TOLERANCE[args.device])
                rows = sorted(rows + limits, key=lambda row: row.timed)
                yield done + rows
            done += rows
            self.workers = [worker for worker in self.workers if not worker.problem]
            if args.variants == "first":
                self.workers = [worker for worker in self.workers if worker.entry.variant not in (EAGER, COMPILED)]


def _prepare(names: Sequence[str], args: argparse.Namespace, stack: ExitStack) -> list[_Benchmark]:
    """Load, compile and check side by side. All of it is over before anything is timed."""
    benchmarks = [_Benchmark(name, args, stack) for name in names]
    for each in benchmarks:
        if each.name in random_models.NAMES:
            random_models.save_random(each.name, _sources(each.name, max(args.batches)), Path(each.model))
        each.start_warming(*each.shapes[0])
    for each in benchmarks:
        each.inspect()
    for each in benchmarks:
        each.finish_warming()
    return benchmarks


def _sources(model: str, count: int) -> list[str]:
    paragraphs = (paragraph.split() for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = dict.fromkeys(
        " ".join(words[:WORDS])
        for words in paragraphs
        if len(words) > WORDS and all(word.strip(",.").isalpha() for word in words[:WORDS])
    )
    task = "translate English to German: " * ("t5" in model)
    return [task + text for text in (list(prose) * count)[:count]]


def _take_turns(workers: list[_Worker], texts: list[str], beams: int, args: argparse.Namespace) -> Iterator[Turns]:
    turns: Turns = {}
    for worker in workers * args.rounds:
        time.sleep(SETTLE if args.device == "cpu" else 0)
        for tokens in (1, args.tokens):
            if not worker.problem:
                worker.start(run, texts, beams, tokens)
                if result := worker.finish():
                    turns.setdefault((worker.entry, tokens), []).append(result)
        yield turns


def _rows(case: str, workers: list[_Worker], turns: Turns, texts: list[str], length: int) -> list[Row]:
    whole = f"{length} tokens"
    rows = [Row(case, len(texts), whole, each.entry.name, problem=each.problem) for each in workers if each.problem]
    failed = {worker.entry for worker in workers if worker.problem}
    for (entry, tokens), results in turns.items():
        if entry in failed:
            continue
        times = [1e3 * result.seconds for result in results]
        ms = statistics.median(times)
        row = Row(case, len(texts), "first token" if tokens == 1 else whole, entry.name, ms)
        row.spread = (max(times) - min(times)) / ms
        if tokens > 1:
            row.tokens_per_second = 1e3 * tokens * len(texts) / ms
            row.memory_mb = max(result.resident for result in results) / 1e6
            peer = turns.get((Entry("transformers", entry.model, entry.device), tokens), results)
            if differing := sum(a.split() != b.split() for a, b in zip(results[0].texts, peer[0].texts, strict=True)):
                row.note = f"{differing} of {len(texts)} texts differ from transformers'"
        rows.append(row)
    return rows


@torch.no_grad()
def _logit_error(model: str, text: str, device: str) -> float:
    """How far our cached steps are from transformers' float32 pass on the CPU. Texts alone part ways at a near tie."""
    transformers.logging.disable_progress_bar()
    network, stock = ready(hybrid.load(model, device).bundle), stock_model(model, dtype=torch.float32)
    source = transformers.AutoTokenizer.from_pretrained(model)(text).input_ids
    target = source[1:CHECKED]
    if network.encoder:
        written = torch.tensor([[stock.config.decoder_start_token_id, *target]])
        expected = stock(torch.tensor([source]), decoder_input_ids=written).logits[0]
    else:
        expected = stock(torch.tensor([source + target])).logits[0, len(source) - 1 :]
    # The second session reuses the first one's cache and CUDA graph.
    return relative_error([_forced_logits(network, source, target) for _ in range(2)], [expected] * 2)


@torch.inference_mode()
def _forced_logits(network: Network, source: list[int], target: list[int]) -> torch.Tensor:
    read, prefix = (source, []) if network.encoder else ([], source)
    session = network.start([read], [prefix], 1, len(target) + 1)
    steps = [None, *torch.tensor(target, device=network.device)[:, None]]
    return torch.cat([session.step(tokens) for tokens in steps]).cpu()


def _judge(row: Row, error: float, tolerance: float) -> None:
    if error <= tolerance:
        row.error = error
    else:
        row.problem = f"wrong answer: its logits are off by {error:.1e}, where {tolerance:.0e} is allowed"


def _weights_a_token(model: str) -> int:
    """The size of the matrices that one token passes through."""
    network = hybrid.load(None if model == SHIPPED else model, "cpu").network
    return sum(
        module.weight.numel()
        for name, module in network.named_modules()
        if isinstance(module, Linear) and not name.startswith("encoder") and "cross.kv" not in name
    )


def _memory_limit(count: int, device: torch.device) -> float:
    """Milliseconds just to read so many weights, unquantised."""
    weights = torch.ones(count, dtype=torch.float32 if device.type == "cpu" else torch.bfloat16, device=device)
    return min(milliseconds(weights.sum, device) for _ in range(5))
