"""`hybrid bench decode`: generation beside transformers and CTranslate2, with the same threads, texts and lengths."""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics

import psutil
import torch
import transformers

import hybrid
from hybrid.bench import decode_contenders, random_models
from hybrid.bench.decode_contenders import COMPILED, EAGER, INT8, LLAMA_CPP, PEERS, SHIPPED, Entry, Result, run, warm_up
from hybrid.kinds.bundle import Bundle
from hybrid.nn.linear import Linear
from hybrid.runtime.threads import thread_count
from hybrid_kernels.bench import command, harness
from hybrid_kernels.bench.command import positive
from hybrid_kernels.bench.harness import Case, Pass, Unsupported, chosen, peak_tflops, reason, relative_error
from hybrid_kernels.bench.records import OURS, table

WORDS = 20
SETTLE = 0.3  # seconds for the last contender's threads to stop spinning
CHECKED = 8  # steps whose logits are compared with transformers'
TOLERANCE = {"cpu": 1e-3, "cuda": 0.1}  # for float32 and bfloat16


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("hybrid bench decode", description=__doc__)
    add = parser.add_argument
    models = ["google-t5/t5-small", "facebook/bart-base", *PEERS]
    kinds = f"T5s, BARTs or causal models; '{SHIPPED}' is the default model, and shipped:small is timed beside GPT-2"
    add("--models", nargs="+", default=models, help=f"{kinds}; {', '.join(random_models.NAMES)} need no download")
    add("--batches", nargs="+", type=positive, default=[1, 16], help="texts at once (default: %(default)s)")
    add("--beams", nargs="+", type=positive, default=[1, 4], help="(default: %(default)s)")
    add("--tokens", type=positive, default=64, help="tokens that each text gets (default: %(default)s)")
    add("--threads", type=positive, default=thread_count(), help="(default: %(default)s)")
    add(
        "--variants",
        choices=["none", "first", "all"],
        help="the cases of each model in which transformers also runs with eager attention, and compiled with a static "
        "cache (default: first on a GPU, none on a CPU)",
    )
    add("--gguf", help=f"the causal half of '{SHIPPED}' as a GGUF file, to time llama.cpp's llama-bench beside it")
    add("--patience", type=positive, default=600, help="seconds allowed for loading and compiling (default: 600)")
    add("--jobs", type=positive, default=1, help="models that load and compile at once, before any is timed")
    add("--device", choices=["cuda", "cpu"], help="default: the GPU, if there is one")
    command.add_record_options(parser)
    parser.set_defaults(rounds=3, dtype=None)
    args = parser.parse_args(argv)
    for model in args.models:
        if model.startswith(random_models.PREFIX) and model not in random_models.NAMES:
            parser.error(f"there is no {model}; choose from {', '.join(random_models.NAMES)}")
    with command.plain_errors():
        command.settle_device(args)
        command.defaults(args, variants=("first", "none"))
        out = command.record_path("decode", args)

    torch.set_num_threads(args.threads)
    record = command.new_record("decode", "batch", args)
    record.machine["peak_tflops"] = peak_tflops(torch.device(args.device), getattr(torch, args.dtype))
    for first in range(0, len(args.models), args.jobs):
        with ExitStack() as stack:
            for benchmark in _prepare(args.models[first : first + args.jobs], args, stack):
                for case in benchmark.cases():
                    command.add_case(record, case, args, out)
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

    def check(self) -> None:
        """Takes the place of the harness's warm-up run, since `warm_up` has been called."""
        if self.problem:
            raise Unsupported(self.problem)

    def clock(self, texts: list[str], beams: int, tokens: int, results: list[Result]) -> float:
        """The milliseconds of one run, whose result is added to `results`."""
        self.check()  # its other pass may have failed
        time.sleep(SETTLE if self.entry.device == "cpu" else 0)
        self.start(run, texts, beams, tokens)
        if not (result := self.finish()):
            raise Unsupported(self.problem)
        results.append(result)
        return 1e3 * result.seconds


def _entries(model: str, args: argparse.Namespace) -> list[Entry]:
    libraries = [OURS] + ["CTranslate2"] * (model not in PEERS and bool(importlib.util.find_spec("ctranslate2")))
    precisions = ["", INT8] if args.device == "cpu" else [""]
    variants = [""] if args.variants == "none" else ["", EAGER, COMPILED]
    entries = [Entry(library, model, args.device, precision) for library in libraries for precision in precisions]
    entries += [Entry("transformers", PEERS.get(model, model), args.device, each) for each in variants]
    entries += [Entry(LLAMA_CPP, args.gguf, args.device)] if args.gguf and model == SHIPPED else []
    names = chosen([entry.name for entry in entries], args.only, args.skip)
    return [entry for entry in entries if entry.name in names]


class _Benchmark:
    """One model's contenders and cases."""

    def __init__(self, name: str, args: argparse.Namespace, stack: ExitStack) -> None:
        self.name, self.args = name, args
        self.model = stack.enter_context(tempfile.TemporaryDirectory()) if name in random_models.NAMES else name
        self.shapes = [(1, 1)] if name in PEERS else list(product(args.batches, args.beams))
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
            if worker.entry.name == OURS and self.name not in PEERS:
                try:
                    self.error = _logit_error(self.model, _sources(self.name, 1)[0], self.args.device)
                except Exception as error:
                    worker.problem = f"its logits couldn't be checked: {reason(error)}"

    def cases(self) -> Iterator[Case]:
        """Each is warm when it is given. A contender that has failed one is left out of the rest."""
        for index, (batch, beams) in enumerate(self.shapes):
            if index:  # `_prepare` warmed the first
                self.start_warming(batch, beams)
                self.finish_warming()
            texts = _sources(self.name, batch)
            results: dict[Entry, list[Result]] = {}
            contenders: dict[str, harness.Contender] = {
                worker.entry.name: partial(self._passes, worker, texts, beams, results) for worker in self.workers
            }
            if batch == beams == 1:
                contenders["memory's limit"] = partial(_memory_limit, self.weights, self.args)
            search = "default settings" if self.name in PEERS else "greedy" if beams == 1 else f"{beams} beams"
            yield Case(f"{self.name}, {search}", batch, contenders, TOLERANCE[self.args.device], wall_clock=True)
            self.workers = [worker for worker in self.workers if not worker.problem]
            if self.args.variants == "first":
                self.workers = [worker for worker in self.workers if worker.entry.variant not in (EAGER, COMPILED)]

    def _passes(
        self, worker: _Worker, texts: list[str], beams: int, results: dict[Entry, list[Result]]
    ) -> dict[str, Pass]:
        """The whole texts, and their first token alone. `results` gathers every contender's whole texts."""
        entry, tokens, error = worker.entry, self.args.tokens, self.error
        own = results[entry] = []

        def note() -> str | None:
            peer = results.get(Entry("transformers", entry.model, entry.device)) or own
            differing = sum(a.split() != b.split() for a, b in zip(own[0].texts, peer[0].texts, strict=True))
            return f"{differing} of {len(texts)} texts differ from transformers'" if differing else None

        checked = (lambda: error) if entry.name == OURS and error is not None else None
        first = Pass(worker.check, checked, clock=partial(worker.clock, texts, beams, 1, []))
        whole = Pass(
            worker.check,
            checked,
            clock=partial(worker.clock, texts, beams, tokens, own),
            tokens=tokens * len(texts),
            note=note,
            memory=lambda: max(result.resident for result in own),
        )
        return {f"{tokens} tokens": whole, "first token": first} if tokens > 1 else {"first token": first}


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


@torch.no_grad()
def _logit_error(model: str, text: str, device: str) -> float:
    """How far our cached steps are from transformers' float32 pass on the CPU. Texts alone part ways at a near tie."""
    transformers.logging.disable_progress_bar()
    bundle = hybrid.load(model, device).bundle
    stock = decode_contenders.stock_model(model, dtype=torch.float32)
    source = transformers.AutoTokenizer.from_pretrained(model)(text).input_ids
    target = source[1:CHECKED]
    if bundle.cross_attends:
        written = torch.tensor([[stock.config.decoder_start_token_id, *target]])
        expected = stock(torch.tensor([source]), decoder_input_ids=written).logits[0]
    else:
        expected = stock(torch.tensor([source + target])).logits[0, len(source) - 1 :]
    # The second session reuses the first one's cache and CUDA graph.
    return relative_error([_forced_logits(bundle, source, target) for _ in range(2)], [expected] * 2)


@torch.inference_mode()
def _forced_logits(bundle: Bundle, source: list[int], target: list[int]) -> torch.Tensor:
    read, prefix = (source, []) if bundle.cross_attends else ([], source)
    session = bundle.start(bundle.runtime(), [read], [prefix], 1, len(target) + 1)
    steps = [None, *torch.tensor(target, device=bundle.device)[:, None]]
    return torch.cat([session.step(tokens) for tokens in steps]).cpu()


def _weights_a_token(model: str) -> int:
    """The size of the matrices that one token passes through."""
    bundle = hybrid.load(None if model == SHIPPED else model, "cpu").bundle
    network = (bundle.causal_half() or bundle).network
    return sum(
        module.weight.numel()
        for name, module in network.named_modules()
        if isinstance(module, Linear) and not name.startswith("encoder") and "cross.kv" not in name
    )


def _memory_limit(count: int, args: argparse.Namespace) -> dict[str, Pass]:
    """The time just to read so many weights, unquantised, once for each token."""
    weights = torch.ones(count, dtype=getattr(torch, args.dtype), device=args.device)

    def clock() -> float:
        return args.tokens * min(harness.milliseconds(weights.sum, weights.device) for _ in range(5))

    return {f"{args.tokens} tokens": Pass(weights.sum, clock=clock, tokens=args.tokens)}
