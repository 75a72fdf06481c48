"""Time the filling of one blank at a time, beside a T5 in transformers with 4 beams."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers

import hybrid
from hybrid.bench import stock
from hybrid.evaluation.cloze import read_passages
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY
from hybrid.training.corpus import python_docs
from hybrid.writing.search import BEAMS
from hybrid_kernels.bench.command import DEVICE, DTYPE, Benchmark, Option, record_options
from hybrid_kernels.bench.harness import Case, Pass
from hybrid_kernels.bench.records import OURS


class Fill(Benchmark):
    size = "texts"
    options = (
        Option("--passages", help="a table as for hybrid eval cloze (default: Python's documentation)", type=Path),
        Option("--texts", 20, "taken evenly from the passages"),
        Option("--model", help="default: the shipped pairing"),
        Option("--peer", "google-t5/t5-base"),
        DEVICE,
        DTYPE,
        *record_options(rounds=3),
    )

    def __init__(self, args: argparse.Namespace) -> None:
        self.our_dtype = args.dtype or "auto"  # with which a shipped pairing writes in int8 on a CPU
        super().__init__(args)

    def cases(self) -> Iterator[Case]:
        args = self.args
        texts = [each.text for each in read_passages(args.passages)] if args.passages else _from_python_docs()
        texts = texts[:: max(1, len(texts) // args.texts)][: args.texts]
        model = hybrid.load(args.model, args.device, self.our_dtype)

        def passes(
            fill: Callable[[Blanked], object], precision: str = model.bundle.writing_precision
        ) -> dict[str, Pass]:
            timed = Pass(lambda: list(map(fill, texts)), sample=partial(fill, texts[0]), note=lambda: f"in {precision}")
            return {"all texts": timed}

        def ours(rescore: bool, text: Blanked) -> object:
            model.bundle.runtime(writing=True).prompts.clear()  # or a later round would find each text read already
            return model.fill(text.join(["___"]), rescore=rescore)

        contenders = {
            OURS: lambda: passes(partial(ours, True)),
            f"{OURS} without re-scoring": lambda: passes(partial(ours, False)),
            f"transformers ({args.peer})": lambda: passes(self._t5(), args.dtype),
        }
        yield Case("one blank", len(texts), contenders, wall_clock=True)

    def _t5(self) -> Callable[[Blanked], str]:
        """It stops at the blank's end, and as soon as 4 beams have."""
        model = stock.load(self.args.peer, self.device, dtype=self.dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.args.peer)
        ends = [tokenizer.convert_tokens_to_ids("<extra_id_1>"), tokenizer.eos_token_id]
        limits = {"max_new_tokens": ANY.max_tokens + 2, "eos_token_id": ends}
        generate = partial(model.generate, num_beams=BEAMS, early_stopping=True, **limits)

        @torch.inference_mode()
        def fill(text: Blanked) -> str:
            inputs = tokenizer(text.join(["<extra_id_0>"]), return_tensors="pt").to(self.device)
            return str(tokenizer.decode(generate(**inputs)[0], skip_special_tokens=True))

        return fill


def _from_python_docs() -> list[Blanked]:
    passages = (words for words in map(str.split, python_docs()) if 40 <= len(words) <= 80 and "___" not in str(words))
    return [Blanked((" ".join(words[:20]) + " ", " " + " ".join(words[22:]))) for words in passages]
