"""`hybrid bench decode`: generation beside transformers and CTranslate2, with the same threads, texts and lengths."""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics

import psutil
import torch

import hybrid
from hybrid.bench.decode_contenders import GPT2, SHIPPED, Entry, Result, run
from hybrid.model.linear import Linear
from hybrid_kernels.bench.command import positive
from hybrid_kernels.bench.harness import milliseconds, peak_tflops
from hybrid_kernels.bench.records import OURS, Record, Row, describe_machine, table

WORDS = 20
SETTLE = 0.3  # seconds for the last contender's threads to stop spinning


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("hybrid bench decode", description=__doc__)
    add = parser.add_argument
    models = ["google-t5/t5-small", "facebook/bart-base", SHIPPED]
    add("--models", nargs="+", default=models, help=f"T5s or BARTs; '{SHIPPED}' is the shipped one beside GPT-2")
    add("--batches", nargs="+", type=positive, default=[1, 16], help="texts at once (default: %(default)s)")
    add("--beams", nargs="+", type=positive, default=[1, 4], help="(default: %(default)s)")
    add("--tokens", type=positive, default=64, help="tokens that each text gets (default: %(default)s)")
    add("--rounds", type=positive, default=3, help="turns that each contender gets (default: %(default)s)")
    add("--threads", type=positive, default=torch.get_num_threads(), help="(default: %(default)s)")
    add("--skip", nargs="+", default=[], metavar="WORD", help="leave out the contenders with such a word in their name")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--out", type=Path, metavar="FILE.json", help="the record (default: in benchmarks/)")
    args = parser.parse_args(argv)

    torch.set_num_threads(args.threads)
    device, dtype = torch.device(args.device), "float32" if args.device == "cpu" else "bfloat16"
    settings = {name: value for name, value in vars(args).items() if name != "out"} | {"dtype": dtype}
    record = Record("decode", "batch", settings, describe_machine(device, peak_tflops(device, getattr(torch, dtype))))
    out = args.out or Path("benchmarks", f"decode-{args.device}.json")
    out.parent.mkdir(parents=True, exist_ok=True)
    for model in args.models:
        for rows in _cases(model, args):
            record.rows += rows
            record.save(out)
    print(table(record))
    print(f"Wrote {out}", file=sys.stderr)


def _entries(model: str, args: argparse.Namespace) -> list[Entry]:
    libraries = [OURS] + ["CTranslate2"] * (model != SHIPPED and bool(importlib.util.find_spec("ctranslate2")))
    precisions = (False, True) if args.device == "cpu" else (False,)
    entries = [Entry(library, model, args.device, int8) for library in libraries for int8 in precisions]
    entries.append(Entry("transformers", GPT2 if model == SHIPPED else model, args.device))
    return [entry for entry in entries if not any(word.lower() in entry.name.lower() for word in args.skip)]


def _cases(model: str, args: argparse.Namespace) -> Iterator[list[Row]]:
    limit = _memory_limit(model, torch.device(args.device))
    shapes = [(1, 1)] if model == SHIPPED else [(batch, beams) for batch in args.batches for beams in args.beams]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {entry: stack.enter_context(ProcessPoolExecutor(1, spawn)) for entry in _entries(model, args)}
        for batch, beams in shapes:
            case = f"{model}, " + (
                "default settings" if model == SHIPPED else "greedy" if beams == 1 else f"{beams} beams"
            )
            print(f"{case}, batch {batch}", file=sys.stderr, flush=True)
            rows = _measure(case, workers, _sources(model, batch), beams, args)
            if batch == beams == 1:
                rows.append(Row(case, 1, f"{args.tokens} tokens", "memory's limit", limit * args.tokens))
                rows[-1].tokens_per_second = 1e3 / limit
            yield sorted(rows, key=lambda row: row.timed)


def _sources(model: str, count: int) -> list[str]:
    paragraphs = (paragraph.split() for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = dict.fromkeys(
        " ".join(words[:WORDS])
        for words in paragraphs
        if len(words) > WORDS and all(word.strip(",.").isalpha() for word in words[:WORDS])
    )
    task = "translate English to German: " * ("t5" in model)
    return [task + text for text in (list(prose) * count)[:count]]


def _measure(
    case: str, workers: dict[Entry, ProcessPoolExecutor], texts: list[str], beams: int, args: argparse.Namespace
) -> list[Row]:
    def turn(entry: Entry, tokens: int) -> tuple[Result, int]:
        """The result, and the most memory that the worker was seen to hold."""
        worker = psutil.Process(workers[entry].submit(os.getpid).result())
        future, peak = workers[entry].submit(run, entry, args.threads, texts, beams, tokens), 0
        while wait([future], timeout=0.1).not_done:
            peak = max(peak, worker.memory_info().rss)
        return future.result(), max(peak, future.result().resident)

    for entry in workers:
        turn(entry, args.tokens)
    turns: dict[tuple[Entry, int], list[tuple[Result, int]]] = {}
    for _ in range(args.rounds):
        for entry in workers:
            time.sleep(SETTLE)
            for tokens in (1, args.tokens):
                turns.setdefault((entry, tokens), []).append(turn(entry, tokens))

    rows = []
    for (entry, tokens), results in turns.items():
        times = [1e3 * result.seconds for result, _ in results]
        ms = statistics.median(times)
        row = Row(case, len(texts), "first token" if tokens == 1 else f"{tokens} tokens", entry.name, ms)
        row.spread = (max(times) - min(times)) / ms
        if tokens > 1:
            row.tokens_per_second = 1e3 * tokens * len(texts) / ms
            row.memory_mb = max(peak for _, peak in results) / 1e6
            peer = turns.get((Entry("transformers", entry.model, entry.device), tokens), results)
            if differing := sum(
                a.split() != b.split() for a, b in zip(results[0][0].texts, peer[0][0].texts, strict=True)
            ):
                row.note = f"{differing} of {len(texts)} texts differ from transformers'"
        rows.append(row)
    return rows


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
