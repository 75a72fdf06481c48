"""Time a T5's whole training step, in real tokens a second, beside transformers' T5 with the usual collator."""

import argparse
import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from transformers import AutoTokenizer

from hybrid.bench.step_contenders import SIZES, WORDS, Arena, Batches, Document
from hybrid.text.files import read_texts
from hybrid_kernels.bench import command
from hybrid_kernels.bench.command import positive
from hybrid_kernels.bench.harness import Case
from hybrid_kernels.bench.records import OURS

POOL = 50  # batches that are sorted together, as in transformers' `group_by_length`
MEAN_DOCUMENT = 128
# A gradient has come through every layer, so in 16 bits it strays further than one kernel's result may.
TOLERANCES = {"float32": 3e-3, "bfloat16": 0.15}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("hybrid bench step", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=["full", "mixed"], default=["full", "mixed"], help="default: both")
    add("--size", choices=SIZES, help="default: base on a GPU, tiny on a CPU")
    add("--length", type=positive, default=568, help="tokens in a full row (default: 568, for 512 in and 114 out)")
    add("--rows", type=positive, help="full rows a step (default: 32 on a GPU, 4 on a CPU)")
    add("--documents", type=positive, help="mixed documents a step (default: 64 on a GPU, 16 on a CPU)")
    add("--steps", type=positive, default=4, help="batches of mixed documents a turn (default: %(default)s)")
    add("--text", type=Path, help="take the documents from this corpus, one a line (default: generated tokens)")
    add("--tokenizer", default="google-t5/t5-small", help="for --text (default: %(default)s)")
    add("--dropout", type=command.share, default=0.1, help="default: %(default)s")
    add("--attention", choices=["sdpa", "eager"], help="transformers' (default: sdpa on a GPU, eager on a CPU)")
    add("--compile", action=argparse.BooleanOptionalAction, help="every contender (default: on a GPU)")
    command.add_options(parser)
    args = parser.parse_args(argv)

    with command.plain_errors():
        command.settle_device(args)
        command.defaults(args, size=("base", "tiny"), rows=(32, 4), documents=(64, 16))
        command.defaults(args, attention=("sdpa", "eager"), compile=(True, False))
        if args.dtype not in TOLERANCES:
            raise ValueError("T5's activations overflow float16. Use --dtype bfloat16 or float32.")
        if not 2 <= args.length <= 1800:
            raise ValueError(f"--length is {args.length}. Use 2 to 1800: longer rows run out of T5's 100 sentinels.")
        if args.steps > POOL:
            raise ValueError(f"--steps is {args.steps}, but the batches are chosen from {POOL}. Use fewer.")
        command.report("step", "documents a step", _cases(args), args)


def _cases(args: argparse.Namespace) -> Iterator[Case]:
    documents = _read(args.text, args.tokenizer) if args.text else _generate(POOL * args.documents)
    pool = [document[: args.length] for document in _repeated(documents, POOL * args.documents)]
    with Arena(args) as arena:
        if "full" in args.cases:
            tokens = _repeated([token for document in documents for token in document], args.rows * args.length)
            rows = [tokens[start : start + args.length] for start in range(0, len(tokens), args.length)]
            yield _case(f"T5-{args.size}, full rows of {args.length} tokens", arena, [rows], None)
        if "mixed" in args.cases:
            shuffled, grouped = (
                typical_batches(order, args.documents, args.steps) for order in (pool, sorted(pool, key=len))
            )
            yield _case(f"T5-{args.size}, documents of mixed length", arena, shuffled, grouped)


def _case(name: str, arena: Arena, batches: Batches, grouped: Batches | None) -> Case:
    contenders = {
        OURS: partial(arena.ours, batches),
        "stock T5": partial(arena.theirs, batches),
        **({"length-grouped T5": partial(arena.theirs, grouped)} if grouped else {}),
        "patched T5": partial(arena.theirs, batches, patched=True),
        "T5 with our loss": partial(arena.theirs, batches, our_loss=True),
    }
    return Case(name, len(batches[0]), contenders, TOLERANCES[arena.args.dtype], wall_clock=True)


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
