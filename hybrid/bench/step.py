"""Time a whole training step, in real tokens a second: a T5's beside transformers', or a pairing's."""

import argparse
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from transformers import AutoTokenizer

from hybrid.bench.step_aligned import AlignedArena
from hybrid.bench.step_contenders import SIZES, WORDS, Arena, Variant
from hybrid.bench.step_guided import guided_case
from hybrid.bench.step_passes import Batches, Document
from hybrid.text.files import read_texts
from hybrid_kernels.bench import command
from hybrid_kernels.bench.command import positive
from hybrid_kernels.bench.harness import Case, Pass, chosen
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.bench.warm import Job, warm

RANDOM_CASES = ("full", "mixed", "aligned")  # whose models have random weights
CASES = (*RANDOM_CASES, "guided")
WARM_SECONDS = 180  # what is left to compile after that is compiled by the process that times
POOL = 50  # batches that are sorted together, as in transformers' `group_by_length`
MEAN_DOCUMENT = 128
# A gradient has come through every layer, so in 16 bits it strays further than one kernel's result may.
TOLERANCES = {"float32": 3e-3, "bfloat16": 0.15}


class Entry(NamedTuple):
    """A contender, in a form that can be sent to another process: an arena's method, and its arguments."""

    method: Callable[..., dict[str, Pass]]
    batches: Batches
    options: tuple = ()

    def enter(self, arena: Arena | AlignedArena) -> dict[str, Pass]:
        return self.method(arena, self.batches, *self.options)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("hybrid bench step", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=["full", "mixed"], help="default: full and mixed, a T5's")
    add("--model", help="the pairing of the guided case (default: the shipped one)")
    add("--size", choices=SIZES, help="default: base on a GPU, tiny on a CPU")
    add("--length", type=positive, default=568, help="tokens in a full row (default: 568, for 512 in and 114 out)")
    add("--rows", type=positive, help="full rows a step (default: 32 on a GPU, 4 on a CPU)")
    add("--documents", type=positive, help="mixed documents a step (default: 64 on a GPU, 16 on a CPU)")
    add("--steps", type=positive, default=4, help="batches of mixed documents a turn (default: %(default)s)")
    add("--text", type=Path, help="take the documents from this corpus, one a line (default: generated tokens)")
    add("--tokenizer", default="google-t5/t5-small", help="for --text (default: %(default)s)")
    add("--dropout", type=command.share, default=0.1, help="default: %(default)s")
    add("--attention", nargs="+", choices=["sdpa", "eager"], help="transformers' (default: both; eager on a CPU)")
    add("--compile", action=argparse.BooleanOptionalAction, help="every contender (default: on a GPU)")
    command.add_options(parser)
    args = parser.parse_args(argv)

    with command.plain_errors():
        command.settle_device(args)
        command.defaults(args, size=("base", "tiny"), rows=(32, 4), documents=(64, 16))
        command.defaults(args, attention=(["sdpa", "eager"], ["eager"]), compile=(True, False))
        if args.dtype not in TOLERANCES:
            raise ValueError("T5's activations overflow float16. Use --dtype bfloat16 or float32.")
        if not 2 <= args.length <= 1800:
            raise ValueError(f"--length is {args.length}. Use 2 to 1800: longer rows run out of T5's 100 sentinels.")
        if args.steps > POOL:
            raise ValueError(f"--steps is {args.steps}, but the batches are chosen from {POOL}. Use fewer.")
        command.report("step", "documents a step", _cases(args), args)


def _cases(args: argparse.Namespace) -> Iterator[Case]:
    if set(args.cases) & set(RANDOM_CASES):
        yield from _random_cases(args)
    if "guided" in args.cases:
        with ExitStack() as cleanup:
            yield guided_case(args, cleanup)


def _random_cases(args: argparse.Namespace) -> Iterator[Case]:
    documents = _read(args.text, args.tokenizer) if args.text else _generate(POOL * args.documents)
    entries = {case: _entries(case, documents, args) for case in RANDOM_CASES if case in args.cases}
    if args.compile and args.device == "cuda":
        _warm(entries, args)
    names = {
        "full": f"T5-{args.size}, full rows of {args.length} tokens",
        "mixed": f"T5-{args.size}, documents of mixed length",
        "aligned": f"ModernBERT-{args.size} with the aligned decoder, documents of mixed length",
    }
    for case, named in entries.items():
        with _arena(case)(args) as arena:
            contenders = {name: partial(entry.enter, arena) for name, entry in named.items()}
            size = args.rows if case == "full" else args.documents
            yield Case(names[case], size, contenders, TOLERANCES[args.dtype], wall_clock=True)


def _arena(case: str) -> type[Arena | AlignedArena]:
    return AlignedArena if case == "aligned" else Arena


def _entries(case: str, documents: list[Document], args: argparse.Namespace) -> dict[str, Entry]:
    """A case's contenders, by name."""
    if case == "full":
        tokens = _repeated([token for document in documents for token in document], args.rows * args.length)
        rows = [tokens[start : start + args.length] for start in range(0, len(tokens), args.length)]
        return _t5_entries([rows], None, args)
    pool = [document[: args.length] for document in _repeated(documents, POOL * args.documents)]
    shuffled = typical_batches(pool, args.documents, args.steps)
    if case == "mixed":
        return _t5_entries(shuffled, typical_batches(sorted(pool, key=len), args.documents, args.steps), args)

    ours, other = ("triton", "sdpa") if args.device == "cuda" else ("sdpa", "reference")
    runs = {OURS: (ours, args.compile), f"{other} backend": (other, args.compile)}
    if args.compile:
        runs[f"{OURS}, uncompiled"] = ours, False
    return {name: Entry(AlignedArena.ours, shuffled, options) for name, options in runs.items()}


def _t5_entries(batches: Batches, grouped: Batches | None, args: argparse.Namespace) -> dict[str, Entry]:
    def theirs(variant: Variant, batches: Batches = batches) -> Entry:
        return Entry(Arena.theirs, batches, (variant,))

    labels = {attention: f", {attention}" if len(args.attention) > 1 else "" for attention in args.attention}
    first = args.attention[0]
    entries = {OURS: Entry(Arena.ours, batches)}
    entries |= {f"stock T5{label}": theirs(Variant(attention)) for attention, label in labels.items()}
    if grouped:
        entries |= {f"length-grouped T5{label}": theirs(Variant(each), grouped) for each, label in labels.items()}
    entries |= {"patched T5": theirs(Variant("patched")), "T5 with our loss": theirs(Variant(first, our_loss=True))}
    if args.device == "cuda":  # only the likeliest to gain, as a graph keeps a whole step's memory for itself
        name = f"{'length-grouped' if grouped else 'stock'} T5{labels[first]}, CUDA graph"
        entries[name] = theirs(Variant(first, graph=True), grouped or batches)
    return entries


def _warm(entries: dict[str, dict[str, Entry]], args: argparse.Namespace) -> None:
    """Compile for the chosen contenders side by side. Those that differ only in batches or a graph share a job."""
    steps: dict[object, Job] = {}
    checks: dict[object, Job] = {}
    for case, named in entries.items():
        for name in chosen(named, args.only, args.skip):
            entry = named[name]
            options = tuple(replace(each, graph=False) if isinstance(each, Variant) else each for each in entry.options)
            job = partial(_rehearse, args, case, entry._replace(options=options))
            steps.setdefault((case, options), partial(job, check=False))
            if name == OURS or options == (
                Variant("patched"),
            ):  # a check has Triton kernels of its own, with no dropout
                checks[case, options] = partial(job, check=True)
    if len(steps) + len(checks) > 1:
        warm([*steps.values(), *checks.values()], WARM_SECONDS)


def _rehearse(args: argparse.Namespace, case: str, entry: Entry, check: bool) -> None:
    """Take the steps or the check once, with just enough layers to have every kind of block."""
    one_kind = any(isinstance(each, Variant) and each.attention != "patched" for each in entry.options)
    with _arena(case)(args, layers=4 if case == "aligned" else 1 if one_kind else 2) as arena:
        for timed in entry.enter(arena).values():
            with timed.setting():
                (timed.error if check and timed.error else timed.run)()


def typical_batches(documents: Sequence[Document], size: int, count: int) -> Batches:
    """Batch the documents in order, and choose `count` that are evenly spread by padded size, the largest first.

    A few batches taken at random could all be lucky in their padding, or all unlucky.
    """
    batches = [list(documents[start : start + size]) for start in range(0, len(documents), size)]
    batches.sort(key=lambda batch: max(map(len, batch)), reverse=True)
    return [batches[len(batches) * (2 * index + 1) // (2 * count)] for index in range(count)]


def _repeated(items: list, count: int) -> list:
    return (items * math.ceil(count / len(items)))[:count]


def _generate(count: int) -> list[Document]:
    draw = random.Random(0)
    lengths = (draw.lognormvariate(math.log(MEAN_DOCUMENT) - 0.32, 0.8) for _ in range(count))
    return [draw.choices(range(3, WORDS), k=max(round(length), 2)) for length in lengths]


def _read(path: Path, tokenizer: str) -> list[Document]:
    """A shuffled sample of the corpus's texts."""
    texts = list(read_texts(path))
    sample = random.Random(0).sample(texts, min(len(texts), 10_000))
    encoded = AutoTokenizer.from_pretrained(tokenizer)(sample, add_special_tokens=False, verbose=False)["input_ids"]
    if not (documents := [document for document in encoded if len(document) > 1]):
        raise ValueError(f"{path} has no text of two tokens or more.")
    return [[token % WORDS for token in document] for document in documents]  # the weights are random: any id will do


if __name__ == "__main__":
    main()
