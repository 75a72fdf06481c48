"""`hybrid bench decode`: generation beside transformers and CTranslate2, with the same threads, texts and lengths."""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from pydoc_data.topics import topics

import psutil
import torch
import transformers

import hybrid
from hybrid.bench import random_models
from hybrid.bench.decode_contenders import COMPILED, EAGER, GPT2, INT8, SHIPPED, Entry, Result, run, stock_model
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
    add("--patience", type=positive, default=600, help="seconds that one call may take, compiling too (default: 600)")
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
    for model in args.models:
        for rows in _cases(model, args):
            record.rows += rows
            record.save(out)
    print(table(record))
    print(f"Wrote {out}", file=sys.stderr)


class _Worker:
    """A contender's process. Once a call has failed, `problem` says why."""

    def __init__(self, entry: Entry, args: argparse.Namespace) -> None:
        self.entry, self.args, self.problem = entry, args, ""
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self.pool.submit(os.getpid)

    def start(self, texts: list[str], beams: int, tokens: int) -> Future[Result]:
        self.deadline = time.monotonic() + self.args.patience
        return self.pool.submit(run, self.entry, self.args.threads, texts, beams, tokens)

    def finish(self, call: Future[Result]) -> Result | None:
        """The result, with the most memory that the process was seen to hold."""
        peak = 0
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


def _cases(name: str, args: argparse.Namespace) -> Iterator[list[Row]]:
    shapes = [(1, 1)] if name == SHIPPED else [(batch, beams) for batch in args.batches for beams in args.beams]
    with ExitStack() as stack:
        model = name
        if name in random_models.NAMES:
            model = stack.enter_context(tempfile.TemporaryDirectory())
            random_models.save_random(name, _sources(name, max(args.batches)), Path(model))
        limit = _memory_limit(model, torch.device(args.device))
        workers = [_Worker(entry, args) for entry in _entries(model, args)]
        for worker in workers:
            stack.enter_context(worker.pool)
        error = None
        for index, (batch, beams) in enumerate(shapes):
            search = "default settings" if name == SHIPPED else "greedy" if beams == 1 else f"{beams} beams"
            case, texts = f"{name}, {search}", _sources(name, batch)
            print(f"{case}, batch {batch}", file=sys.stderr, flush=True)
            # The slow first calls run side by side, and beside the check.
            first_calls = {worker: worker.start(texts, beams, args.tokens) for worker in workers}
            if index == 0 and name != SHIPPED and any(worker.entry.name == OURS for worker in workers):
                error = _logit_error(model, texts[0], args.device)
            for worker, call in first_calls.items():
                worker.finish(call)
            rows = _measure(case, workers, texts, beams, args)
            for row in rows:
                if row.contender == OURS and row.tokens_per_second and error is not None:
                    _judge(row, error, TOLERANCE[args.device])
            if batch == beams == 1:
                rows.append(Row(case, 1, f"{args.tokens} tokens", "memory's limit", limit * args.tokens))
                rows[-1].tokens_per_second = 1e3 / limit
            yield sorted(rows, key=lambda row: row.timed)
            workers = [worker for worker in workers if not worker.problem]
            if args.variants == "first":
                workers = [worker for worker in workers if worker.entry.variant not in (EAGER, COMPILED)]


def _sources(model: str, count: int) -> list[str]:
    paragraphs = (paragraph.split() for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = dict.fromkeys(
        " ".join(words[:WORDS])
        for words in paragraphs
        if len(words) > WORDS and all(word.strip(",.").isalpha() for word in words[:WORDS])
    )
    task = "translate English to German: " * ("t5" in model)
    return [task + text for text in (list(prose) * count)[:count]]


def _measure(case: str, workers: list[_Worker], texts: list[str], beams: int, args: argparse.Namespace) -> list[Row]:
    turns: dict[tuple[Entry, int], list[Result]] = {}
    unrecorded = 0 if args.device == "cpu" else 2  # rounds in which CUDA graphs are captured
    for turn in range(-unrecorded, args.rounds):
        for worker in workers:
            if turn < 0 and worker.entry.library != OURS and worker.entry.variant != COMPILED:
                continue
            time.sleep(SETTLE if args.device == "cpu" else 0)
            for tokens in (1, args.tokens):
                result = None if worker.problem else worker.finish(worker.start(texts, beams, tokens))
                if result and turn >= 0:
                    turns.setdefault((worker.entry, tokens), []).append(result)

    whole = f"{args.tokens} tokens"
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
    request = ([source], [[]]) if network.encoder else ([[]], [source])
    session = network.start(*request, 1, len(target) + 1)
    steps = [None, *torch.tensor(target, device=network.device)[:, None]]
    return torch.cat([session.step(tokens) for tokens in steps]).cpu()


def _judge(row: Row, error: float, tolerance: float) -> None:
    if error <= tolerance:
        row.error = error
    else:
        row.problem = f"wrong answer: its logits are off by {error:.1e}, where {tolerance:.0e} is allowed"


def _memory_limit(model: str, device: torch.device) -> float:
    """Milliseconds just to read the matrices that one token passes through, unquantised."""
    network = hybrid.load(None if model == SHIPPED else model, "cpu").network
    modules = {name: module for name, module in network.named_modules() if isinstance(module, Linear)}
    used = (
        module.weight for name, module in modules.items() if not name.startswith("encoder") and "cross.kv" not in name
    )
    weights = torch.cat([weight.detach().flatten() for weight in used])
    weights = weights if device.type == "cpu" else weights.to(device, torch.bfloat16)
    return min(milliseconds(weights.sum, device) for _ in range(5))
