"""Generation beside transformers, CTranslate2 and llama.cpp, with the same threads, texts and lengths."""

import argparse
import importlib.util
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice, product
from pydoc_data.topics import topics

import torch
import transformers

import hybrid
from hybrid.bench import stock
from hybrid.bench.decode_contenders import COMPILED, EAGER, INT8, LLAMA_CPP, PEERS, SHIPPED, Entry, Result, run, warm_up
from hybrid.bench.random_models import SIZES, random_checkpoint
from hybrid.bench.watched import WatchedWorker
from hybrid.kinds.bundle import Bundle
from hybrid.nn.linear import Linear
from hybrid.runtime.threads import thread_count
from hybrid_kernels.bench.command import DEVICE, Benchmark, ByDevice, Option, record_options
from hybrid_kernels.bench.harness import Case, Contender, Pass, Unsupported, milliseconds, relative_error
from hybrid_kernels.bench.records import OURS

WORDS = 20
SETTLE = 0.3  # seconds for the last contender's threads to stop spinning
CHECKED = 8  # steps whose logits are compared with transformers'
TOLERANCE = {"cpu": 1e-3, "cuda": 0.1}  # for float32 and bfloat16
RANDOM = {f"random:{name}": name for name in SIZES if "modernbert" not in name}
MODELS_HELP = f"T5s, BARTs or causal models. '{SHIPPED}' is the default model, and {', '.join(RANDOM)} need no download"
VARIANTS_HELP = "the cases of each model in which transformers also runs with eager attention, and compiled"


class Decode(Benchmark):
    size = "batch"
    options = (
        Option("--models", ["google-t5/t5-small", "facebook/bart-base", *PEERS], MODELS_HELP),
        Option("--batches", [1, 16], "texts at once"),
        Option("--beams", [1, 4]),
        Option("--words", WORDS, "words of each source or prompt"),
        Option("--tokens", 64, "tokens that each text gets"),
        Option("--threads", thread_count()),
        Option("--variants", ByDevice("first", "none"), VARIANTS_HELP, choices=["none", "first", "all"]),
        Option("--gguf", help=f"the causal half of '{SHIPPED}' as a GGUF file, to time llama-cpp-python beside it"),
        Option("--patience", 600, "seconds allowed for loading and compiling"),
        Option("--jobs", 1, "models that load and compile at once, before any is timed"),
        DEVICE,
        *record_options(rounds=3),
    )

    def cases(self) -> Iterator[Case]:
        args = self.args
        if unknown := [name for name in args.models if name.startswith("random:") and name not in RANDOM]:
            raise ValueError(f"there is no {unknown[0]}; choose from {', '.join(RANDOM)}")
        torch.set_num_threads(args.threads)
        for first in range(0, len(args.models), args.jobs):
            with ExitStack() as cleanup:
                # They load, compile and are checked side by side. All of it is over before anything is timed.
                models = [_Model(name, args, self.chooses, cleanup) for name in args.models[first : first + args.jobs]]
                for model in models:
                    if model.checked:
                        with suppress(Exception):  # its row will give the reason
                            model.error()
                for model in models:
                    model.finish_warming()
                for model in models:
                    yield from model.cases()


class _Model:
    """One model's cases, and a worker for each of its contenders. They begin to warm up at once."""

    def __init__(self, name: str, args: argparse.Namespace, chooses: Callable[[str], bool], cleanup: ExitStack) -> None:
        self.name, self.path, self.args = name, name, args
        if name in RANDOM:
            texts = _sources(name, max(args.batches), args.words)
            self.path = cleanup.enter_context(random_checkpoint(RANDOM[name], torch.device("cpu"), texts))
        self.shapes = [(1, 1)] if name in PEERS else list(product(args.batches, args.beams))
        self.checked = name not in PEERS and chooses(OURS)
        self.error = cache(partial(_logit_error, self.path, _sources(name, 1)[0], args.device))
        self.workers = {
            entry: cleanup.enter_context(closing(WatchedWorker(lambda process: process.memory_info().rss)))
            for entry in _entries(self.path, args)
            if chooses(entry.name)
        }
        self.start_warming(*self.shapes[0])

    def start_warming(self, batch: int, beams: int) -> None:
        texts = _sources(self.name, batch, self.args.words)
        for entry, worker in self.workers.items():
            worker.start(warm_up, entry, texts, beams, self.args.tokens, seconds=self.args.patience)

    def finish_warming(self) -> None:
        for worker in self.workers.values():
            with suppress(Exception):  # its next call will raise the same
                worker.finish()

    def cases(self) -> Iterator[Case]:
        """Each is warm when it is given. A contender that has failed one is left out of the rest."""
        for index, (batch, beams) in enumerate(self.shapes):
            if index:
                self.start_warming(batch, beams)
                self.finish_warming()
            texts, written = _sources(self.name, batch, self.args.words), dict[Entry, list[Result]]()
            contenders: dict[str, Contender] = {
                entry.name: partial(self._passes, entry, texts, beams, written) for entry in self.workers
            }
            if batch == beams == 1:
                contenders["memory's limit"] = self._memory_limit
            search = "default settings" if self.name in PEERS else "greedy" if beams == 1 else f"{beams} beams"
            search += f", {self.args.words} words" * (self.args.words != WORDS)
            yield Case(f"{self.name}, {search}", batch, contenders, TOLERANCE[self.args.device], wall_clock=True)
            for entry, worker in list(self.workers.items()):
                if worker.error or (self.args.variants == "first" and entry.variant in (EAGER, COMPILED)):
                    del self.workers[entry]

    def _passes(
        self, entry: Entry, texts: list[str], beams: int, written: dict[Entry, list[Result]]
    ) -> dict[str, Pass]:
        """The whole texts, and their first token alone. `written` gathers every contender's whole texts."""
        worker, tokens = self.workers[entry], self.args.tokens
        own = written[entry] = []
        worker.peak = 0

        def one_round(length: int) -> float:
            time.sleep(SETTLE if entry.device == "cpu" else 0)
            try:
                result = worker.call(run, entry, texts, beams, length, seconds=self.args.patience)
            except TimeoutError:
                raise Unsupported(f"a call took over {self.args.patience} s; see --patience") from None
            if length == tokens:
                own.append(result)
            return 1e3 * result.seconds

        def note() -> str | None:
            peer = written.get(entry._replace(library="transformers", variant="")) or own
            differing = sum(a.split() != b.split() for a, b in zip(own[0].texts, peer[0].texts, strict=True))
            return f"{differing} of {len(texts)} texts differ from transformers'" if differing else None

        def memory() -> int:
            worker.watch()
            return worker.peak if entry.device == "cpu" else max(result.gpu_bytes for result in own)

        error = self.error if self.checked and entry.name == OURS else None
        first = Pass(partial(one_round, 1), error, times_itself=True)
        whole = replace(first, run=partial(one_round, tokens), tokens=tokens * len(texts), note=note, memory=memory)
        return {f"{tokens} tokens": whole, "first token": first} if tokens > 1 else {"first token": first}

    def _memory_limit(self) -> dict[str, Pass]:
        """The time just to read, unquantised and once for each token, the matrices that a token passes through."""
        args, bundle = self.args, hybrid.load(None if self.path == SHIPPED else self.path, "cpu").bundle
        count = sum(
            module.weight.numel()
            for name, module in (bundle.causal_half() or bundle).network.named_modules()
            if isinstance(module, Linear) and not name.startswith("encoder") and "cross.kv" not in name
        )
        weights = torch.ones(count, dtype=getattr(torch, args.dtype), device=args.device)

        def one_round() -> float:
            return args.tokens * min(milliseconds(weights.sum, weights.device) for _ in range(5))

        return {f"{args.tokens} tokens": Pass(one_round, tokens=args.tokens, times_itself=True)}


def _entries(model: str, args: argparse.Namespace) -> list[Entry]:
    entry = partial(Entry, device=args.device, threads=args.threads)
    libraries = [OURS] + ["CTranslate2"] * (model not in PEERS and bool(importlib.util.find_spec("ctranslate2")))
    precisions = ["", INT8] if args.device == "cpu" else [""]
    variants = [""] if args.variants == "none" else ["", EAGER, COMPILED]
    entries = [entry(library, model, precision) for library in libraries for precision in precisions]
    entries += [entry("transformers", PEERS.get(model, model), variant) for variant in variants]
    return entries + ([entry(LLAMA_CPP, args.gguf, INT8)] if args.gguf and model == SHIPPED else [])


def _sources(model: str, count: int, length: int = WORDS) -> list[str]:
    paragraphs = (paragraph.split() for topic in topics.values() for paragraph in topic.split("\n\n"))
    prose = dict.fromkeys(
        " ".join(words[:WORDS])
        for words in paragraphs
        if len(words) > WORDS and all(word.strip(",.").isalpha() for word in words[:WORDS])
    )
    task = "translate English to German: " * ("t5" in model)
    words = cycle(" ".join(prose).split())
    return [task + " ".join(islice(words, length)) for _ in range(count)]


@torch.no_grad()
def _logit_error(model: str, text: str, device: str) -> float:
    """How far our cached steps are from transformers' float32 pass on the CPU. Texts alone part ways at a near tie."""
    bundle = hybrid.load(model, device).bundle
    reference = stock.load(model, "cpu", dtype=torch.float32)
    source = transformers.AutoTokenizer.from_pretrained(model)(text).input_ids
    target = source[1:CHECKED]
    if bundle.cross_attends:
        written = torch.tensor([[reference.config.decoder_start_token_id, *target]])
        expected = reference(torch.tensor([source]), decoder_input_ids=written).logits[0]
    else:
        expected = reference(torch.tensor([source + target])).logits[0, len(source) - 1 :]
    # The second session reuses the first one's cache and CUDA graph.
    return relative_error([_forced_logits(bundle, source, target) for _ in range(2)], [expected] * 2)


@torch.inference_mode()
def _forced_logits(bundle: Bundle, source: list[int], target: list[int]) -> torch.Tensor:
    read, prefix = (source, []) if bundle.cross_attends else ([], source)
    session = bundle.start(bundle.runtime(), [read], [prefix], 1, len(target) + 1)
    steps = [None, *torch.tensor(target, device=bundle.device)[:, None]]
    return torch.cat([session.step(tokens) for tokens in steps]).cpu()
