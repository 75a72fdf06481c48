"""Time a whole training step, in real tokens a second: a T5's beside transformers', or a pairing's."""

import math
import random
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from transformers import AutoTokenizer

from hybrid.bench import step_pairings, step_t5
from hybrid.bench.random_models import SPECIALS, T5_PIECES
from hybrid.bench.step_passes import Arena, Batches, Document, Entry
from hybrid.text.files import read_texts
from hybrid_kernels.bench.command import DEVICE, DTYPE, WORKERS, Benchmark, ByDevice, Option, record_options, share
from hybrid_kernels.bench.harness import Case, ours_backend
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.bench.workers import Job, rehearse

FAMILIES = {"full": "t5", "mixed": "t5", "aligned": "modernbert"}  # of the cases whose models have random weights
POOL = 50  # batches that are sorted together, as in transformers' `group_by_length`
MEAN_DOCUMENT = 128
# A gradient has come through every layer, so in 16 bits it strays further than one kernel's result may.
TOLERANCES = {"float32": 3e-3, "bfloat16": 0.15}


class Step(Benchmark):
    size, compile_seconds = "documents a step", 180
    options = (
        Option("--cases", ["full", "mixed"], "the first two are a T5's", choices=[*FAMILIES, "guided"]),
        Option("--model", help="the pairing of the guided case (default: the shipped one)"),
        Option("--size", ByDevice("base", "tiny"), choices=["tiny", "small", "base"]),
        Option("--length", 568, "tokens in a full row, of which 568 give 512 in and 114 out"),
        Option("--rows", ByDevice(32, 4), "full rows a step"),
        Option("--documents", ByDevice(64, 16), "mixed documents a step"),
        Option("--steps", 4, "batches of mixed documents a turn"),
        Option("--text", help="documents, one a line (default: generated; for guided, Python's docs)", type=Path),
        Option("--tokenizer", "google-t5/t5-small", "for --text"),
        Option("--dropout", 0.1, type=share),
        Option("--attention", ByDevice(["sdpa", "eager"], ["eager"]), "transformers'", choices=["sdpa", "eager"]),
        Option("--compile", ByDevice(True, False), "every contender", action=BooleanOptionalAction),
        WORKERS,
        DEVICE,
        DTYPE,
        *record_options(rounds=5),
    )

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        if args.dtype not in TOLERANCES:
            raise ValueError("T5's activations overflow float16. Use --dtype bfloat16 or float32.")
        if not 2 <= args.length <= 1800:
            raise ValueError(f"--length is {args.length}. Use 2 to 1800: longer rows run out of T5's 100 sentinels.")
        if args.steps > POOL:
            raise ValueError(f"--steps is {args.steps}, but the batches are chosen from {POOL}. Use fewer.")
        self.random_cases = {case: f"{FAMILIES[case]}-{args.size}" for case in FAMILIES if case in args.cases}

    def cases(self) -> Iterator[Case]:
        args = self.args
        titles = {
            "full": f"T5-{args.size}, full rows of {args.length} tokens",
            "mixed": f"T5-{args.size}, documents of mixed length",
            "aligned": f"ModernBERT-{args.size} with the aligned decoder, documents of mixed length",
        }
        for case, model in self.random_cases.items():
            with Arena(model, args) as arena:
                contenders = {name: partial(entry.enter, arena) for name, entry in self._entries(case).items()}
                size = args.rows if case == "full" else args.documents
                yield Case(titles[case], size, contenders, TOLERANCES[args.dtype], wall_clock=True)
        if "guided" in args.cases:
            yield from step_pairings.guided_cases(args)

    def rehearsals(self) -> list[Job]:
        """One job for each kind of step. A check that runs on our kernels needs some of its own, with no dropout."""
        steps, checks = [], []
        for case, model in self.random_cases.items() if self.args.compile else ():
            chosen = {name: entry for name, entry in self._entries(case).items() if self.chooses(name)}
            for entry in dict.fromkeys(chosen.values()):
                job = partial(_rehearse, model, self.args, replace(entry, graph=False))
                steps.append(partial(job, check=False))
                if entry == chosen.get(OURS) or entry.attention == "patched":
                    checks.append(partial(job, check=True))
        return [*steps, *checks]

    def _entries(self, case: str) -> dict[str, Entry]:
        """A case's contenders, by name."""
        args = self.args
        if case == "full":
            tokens = _repeated([token for document in self._documents for token in document], args.rows * args.length)
            rows = [tokens[start : start + args.length] for start in range(0, len(tokens), args.length)]
            return self._t5_entries([rows], None)
        pool = [document[: args.length] for document in _repeated(self._documents, POOL * args.documents)]
        shuffled = typical_batches(pool, args.documents, args.steps)
        if case == "mixed":
            return self._t5_entries(shuffled, typical_batches(sorted(pool, key=len), args.documents, args.steps))

        batches = [[[max(token, len(SPECIALS)) for token in document] for document in batch] for batch in shuffled]
        best, other = ("triton", "sdpa") if args.device == "cuda" else ("sdpa", "reference")
        ours = Entry(step_pairings.aligned, batches, best, args.compile)
        entries = {OURS: ours, f"{other} backend": replace(ours, attention=other)}
        return entries | ({f"{OURS}, uncompiled": replace(ours, compile=False)} if args.compile else {})

    def _t5_entries(self, batches: Batches, grouped: Batches | None) -> dict[str, Entry]:
        attentions = self.args.attention
        labels = {attention: f", {attention}" if len(attentions) > 1 else "" for attention in attentions}
        stock = Entry(step_t5.theirs, batches, attentions[0], self.args.compile)
        entries = {OURS: replace(stock, passes=step_t5.ours, attention=ours_backend(self.device))}
        entries |= {f"stock T5{label}": replace(stock, attention=each) for each, label in labels.items()}
        if grouped:
            for each, label in labels.items():
                entries[f"length-grouped T5{label}"] = replace(stock, attention=each, batches=grouped)
        entries["patched T5"] = replace(stock, attention="patched")
        entries["T5 with our loss"] = replace(stock, our_loss=True)
        if self.device.type == "cuda":  # only the likeliest to gain, as a graph keeps a whole step's memory for itself
            name = f"{'length-grouped' if grouped else 'stock'} T5{labels[attentions[0]]}"
            entries[f"{name}, CUDA graph"] = replace(entries[name], graph=True)
        return entries

    @cached_property
    def _documents(self) -> list[Document]:
        """A shuffled sample of the corpus's texts, or else random tokens. The weights are random: any id will do."""
        args, draw = self.args, random.Random(0)
        if not args.text:
            lengths = (draw.lognormvariate(math.log(MEAN_DOCUMENT) - 0.32, 0.8) for _ in range(POOL * args.documents))
            return [draw.choices(range(3, T5_PIECES), k=max(round(length), 2)) for length in lengths]
        texts, tokenizer = list(read_texts(args.text)), AutoTokenizer.from_pretrained(args.tokenizer)
        encoded = tokenizer(draw.sample(texts, min(len(texts), 10_000)), add_special_tokens=False, verbose=False)
        if not (documents := [[token % T5_PIECES for token in ids] for ids in encoded["input_ids"] if len(ids) > 1]):
            raise ValueError(f"{args.text} has no text of two tokens or more.")
        return documents


def _rehearse(model: str, args: Namespace, entry: Entry, check: bool) -> None:
    """With just enough layers to have every kind of block, it compiles the same code in far less memory."""
    one_kind = entry.passes is step_t5.theirs and entry.attention != "patched"
    with Arena(model, args, layers=4 if entry.passes is step_pairings.aligned else 1 if one_kind else 2) as arena:
        rehearse(partial(entry.enter, arena), check)


def typical_batches(documents: Sequence[Document], size: int, count: int) -> Batches:
    """Batch the documents in order, and choose `count` that are evenly spread by padded size, the largest first.

    A few batches taken at random could all be lucky in their padding, or all unlucky.
    """
    batches = [list(documents[start : start + size]) for start in range(0, len(documents), size)]
    batches.sort(key=lambda batch: max(map(len, batch)), reverse=True)
    return [batches[len(batches) * (2 * index + 1) // (2 * count)] for index in range(count)]


def _repeated(items: list, count: int) -> list:
    return (items * math.ceil(count / len(items)))[:count]
