"""Time the filling of one blank at a time, beside a T5 in transformers with 4 beams."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import transformers

import hybrid
from hybrid.evaluation.cloze import read_passages
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY
from hybrid.training.corpus import python_docs
from hybrid.writing.search import BEAMS
from hybrid_kernels.bench import command
from hybrid_kernels.bench.command import positive
from hybrid_kernels.bench.harness import Case, Pass
from hybrid_kernels.bench.records import OURS


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("hybrid bench fill", description=__doc__)
    add = parser.add_argument
    add("--passages", type=Path, help="a table as for hybrid eval cloze (default: from Python's documentation)")
    add("--texts", type=positive, default=20, help="taken evenly from the passages (default: %(default)s)")
    add("--model", help="default: the shipped pairing")
    add("--peer", default="google-t5/t5-base", help="default: %(default)s")
    command.add_options(parser)
    parser.set_defaults(rounds=3)
    args = parser.parse_args(argv)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with command.plain_errors():
        named_dtype = args.dtype is not None  # without one, a shipped pairing writes in int8 on a CPU
        command.settle_device(args)
        texts = [each.text for each in read_passages(args.passages)] if args.passages else _from_python_docs()
        texts = texts[:: max(1, len(texts) // args.texts)][: args.texts]
        model = hybrid.load(args.model, args.device, args.dtype if named_dtype else "auto")

        def passes(fill: Callable[[Blanked], object]) -> dict[str, Pass]:
            return {"all texts": Pass(lambda: list(map(fill, texts)), sample=partial(fill, texts[0]))}

        contenders = {
            OURS: lambda: passes(lambda text: model.fill(text.join(["___"]))),
            f"{OURS} without re-scoring": lambda: passes(lambda text: model.fill(text.join(["___"]), rescore=False)),
            f"transformers ({args.peer})": lambda: passes(_t5(args)),
        }
        command.report("fill", "texts", [Case("one blank", len(texts), contenders, 0, wall_clock=True)], args)


def _from_python_docs() -> list[Blanked]:
    passages = (words for words in map(str.split, python_docs()) if 40 <= len(words) <= 80 and "___" not in str(words))
    return [Blanked((" ".join(words[:20]) + " ", " " + " ".join(words[22:]))) for words in passages]


def _t5(args: argparse.Namespace) -> Callable[[Blanked], str]:
    """It stops at the blank's end, and as soon as 4 beams have."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(args.peer, dtype=getattr(torch, args.dtype))
    for weight in model.to(args.device).eval().parameters():  # aligned in memory, as ours are
        weight.data = weight.data.clone()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.peer)
    ends = [tokenizer.convert_tokens_to_ids("<extra_id_1>"), tokenizer.eos_token_id]
    settings = {"num_beams": BEAMS, "early_stopping": True, "max_new_tokens": ANY.max_tokens + 2, "eos_token_id": ends}

    @torch.inference_mode()
    def fill(text: Blanked) -> str:
        inputs = tokenizer(text.join(["<extra_id_0>"]), return_tensors="pt").to(args.device)
        return str(tokenizer.decode(model.generate(**inputs, **settings)[0], skip_special_tokens=True))

    return fill
