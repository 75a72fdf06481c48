"""How long a typist waits for `complete`'s first word, as a draft is typed with deletions and jumps."""

import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

import hybrid
from hybrid.api import Model
from hybrid.bench.llama_cpp import open_llama, token_seconds
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.requests.completing import SHOW_AT, CompleteRequest
from hybrid.text.files import read_texts
from hybrid.training.corpus import python_docs
from hybrid.writing.completing import word_by_word
from hybrid_kernels.bench.command import Command, Option, positive
from hybrid_kernels.bench.records import describe_machine, markdown_table

JUMPS = 0.02  # of the keystrokes. Half go back to some words that were left out, and half return to the end
SLIPS = 0.03  # of the letters are followed by up to three wrong ones, which are then deleted
LEFT_OUT = 8  # the most words
STEPS = 32  # that are timed for a token's time


class Keystroke(NamedTuple):
    before: str
    after: str


class Wait(NamedTuple):
    seconds: float
    in_mid_text: bool


class Typing(Command):
    options = (
        Option("--model", help="default: the shipped pairing"),
        Option("--corpus", help="whose first texts are the draft (default: Python's documentation)", type=Path),
        Option("--characters", 2000, "of the draft"),
        Option("--keystrokes", help="time only so many, the last ones (default: all)", type=positive),
        Option(
            "--gguf", help="the same causal model for llama.cpp, whose time for a token is then the unit", type=Path
        ),
        Option("--device", "auto"),
    )

    def run(self) -> None:
        args, machine = self.args, describe_machine()
        model = hybrid.load(args.model, args.device)
        trace = list(keystrokes(_draft(args.corpus, args.characters), random.Random(0)))[-(args.keystrokes or 0) :]
        list(word_by_word(model.bundle, trace[0].before, " and", CompleteRequest()))  # opens both halves
        units = {"Hybrid": _step_seconds(model)}
        if args.gguf:
            units["llama.cpp"] = token_seconds(open_llama(str(args.gguf), machine["threads"]))
        waits, shown = follow(model.bundle, trace)

        print(f"{args.model or 'The shipped pairing'}, on {machine['cpu']} with {machine['threads']} threads")
        print(f"{len(trace):,} keystrokes, with a suggestion showing after {shown / len(trace):.0%} of them")
        print(", ".join(f"a token takes {name} {1e3 * seconds:.1f} ms" for name, seconds in units.items()) + "\n")
        unit = [*units.values()][-1]
        rows = [["caret", "requests", "median", "in tokens", "95th percentile", "in tokens"]]
        for name, places in ("anywhere", (False, True)), ("at the end", (False,)), ("in mid-text", (True,)):
            if seconds := [wait.seconds for wait in waits if wait.in_mid_text in places]:
                figures = [(f"{1e3 * each:.0f} ms", f"{each / unit:.1f}") for each in np.percentile(seconds, [50, 95])]
                rows.append([name, f"{len(seconds):,}", *figures[0], *figures[1]])
        print(markdown_table(rows, text_columns=1))


def keystrokes(draft: str, rng: random.Random) -> Iterator[Keystroke]:
    """The text on both sides of the caret after each key, or jump. The last is the whole draft."""
    words = re.findall(r"\s*\S+\s*", draft)
    starts = rng.sample(range(1, len(words)), min(len(words) - 1, round(JUMPS / 2 * len(draft))))
    gaps = {start: range(start, min(start + rng.randint(1, LEFT_OUT), len(words))) for start in starts}
    returns = [(rng.randint(gap.stop, len(words)), gap) for gap in gaps.values()]  # when each is written, and its words
    typed = [""] * len(words)

    def here(at: int, extra: str = "") -> Keystroke:
        return Keystroke("".join(typed[: at + 1]) + extra, "".join(typed[at + 1 :]))

    def write(at: int) -> Iterator[Keystroke]:
        for character in words[at][len(typed[at]) :]:
            typed[at] += character
            yield here(at)
            if character.isalpha() and rng.random() < SLIPS:
                wrong = "".join(rng.choices(ascii_lowercase, k=rng.randint(1, 3)))
                for size in [*range(1, len(wrong)), *range(len(wrong), -1, -1)]:
                    yield here(at, wrong[:size])

    for at in range(len(words)):
        if not any(at in gap for gap in gaps.values()):
            yield from write(at)
        for gap in (gap for when, gap in returns if when == at + 1):
            yield here(gap.start)
            for inside in gap:
                yield from write(inside)
            yield here(at)


def follow(bundle: Bundle, trace: list[Keystroke]) -> tuple[list[Wait], int]:
    """Ask as an editor does, unless the key was the next of the suggestion that shows. Also counts when one shows."""
    waits, shown, suggested = [], 0, Keystroke("", "")  # the text as it would be with that suggestion
    previous = 0
    for before, after in trace:
        fits = after == suggested.after and suggested.before.startswith(before) and suggested.before != before
        if not (fits and len(before) == previous + 1):
            began = time.perf_counter()
            suggestions = word_by_word(bundle, before, after, CompleteRequest())
            first = next(suggestions)
            waits.append(Wait(time.perf_counter() - began, bool(after)))
            *_, longest = first, *suggestions
            suggested = Keystroke(before + longest.text * (longest.confidence >= SHOW_AT), after)
        previous, shown = len(before), shown + (suggested.before != before)
    return waits, shown


def _step_seconds(model: Model) -> float:
    def seconds(tokens: int) -> float:
        began = time.perf_counter()
        model.generate("Once upon a time,", mode="continue", temperature=0, min_tokens=tokens, max_tokens=tokens)
        return time.perf_counter() - began

    seconds(1)
    return (seconds(1 + STEPS) - seconds(1)) / STEPS


def _draft(corpus: Path | None, characters: int) -> str:
    draft = ""
    for text in read_texts(corpus) if corpus else (text for text in python_docs() if text.endswith(".")):
        draft += f"{text}\n\n"
        if len(draft) >= characters and draft[:characters].split():
            return draft[:characters]
    raise HybridError(f"The corpus has only {len(draft):,} characters. Give more text, or lower --characters.")
