"""Fill the blanks of texts."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hybrid.decoding.fill_settings import Filling
from hybrid.errors import HybridError
from hybrid.inference.fill_search import Candidate, Found, Plan, search
from hybrid.inference.fill_strategy import Asked, as_choices, best_fills
from hybrid.inference.running import TooLong, check_texts, warn_of_unknowns
from hybrid.inference.windows import window
from hybrid.kinds.bundle import Bundle
from hybrid.settings import build
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import asked_lengths
from hybrid.text.tokenizer import check_text

log = logging.getLogger("hybrid")

LONGEST_TEXT = 2_000_000  # characters

# By the index of a window's first blank and its fills: the window as it was searched, and their log-probability there.
Searched = dict[tuple[int, tuple[str, ...]], tuple[Blanked, float]]


@dataclass(frozen=True)
class Fill:
    text: str  # the input, with each blank's marker replaced and nothing else changed
    blanks: list[str]
    logprob: float  # the model's own, in nats: what these fills get if they are given as choices
    windowed: bool = False  # whether the text was too long to read at once, and was filled blank by blank
    score: float = math.nan  # what `fill` ranks by, which weighs other evidence too


def fill(bundle: Bundle, texts: Sequence[str], **options: Any) -> list[list[Fill]]:
    """Each text's best fills, best first. Given choices and no `top`, it ranks as many as the longest list has."""
    if isinstance(options.get("choices"), str):
        raise HybridError("choices must be a list, such as ['went', 'has gone'], not one text.")
    settings = build(Filling, {name: value for name, value in options.items() if value is not None}, "fill")
    for text in texts:
        check_text(text)
        if len(text) > LONGEST_TEXT:
            raise HybridError(f"The text has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}. Split it.")
    blanked, fills = [Blanked.parse(text, settings.blank) for text in texts], []
    asked = [asked_lengths(settings.length, text.count) for text in blanked]
    if not bundle.writes and any(each and each.fewest > 1 for lengths in asked for each in lengths):
        raise HybridError(f"{bundle.name} is a bare encoder, and fills one token a blank. Pair it to write more.")
    warn_of_unknowns(bundle, ("".join(text.pieces) for text in blanked))
    lists = settings.choices_for(blanked[0].count) if blanked else ()
    _check_choices(bundle, [choice for choices in lists for choice in choices or ()])
    with bundle.searching():
        for each, lengths, found in zip(blanked, asked, best_fills(bundle, blanked, asked, settings), strict=True):
            windowed = isinstance(found, TooLong)
            best = _blank_by_blank(bundle, each, lengths, settings) if isinstance(found, TooLong) else found
            fills.append([Fill(each.join(it.fills), list(it.fills), it.logprob, windowed, it.score) for it in best])
    return fills


def _check_choices(bundle: Bundle, choices: Sequence[str]) -> None:
    """A choice with a character that the model can't write would be given the probability of the unknown token."""
    check_texts(bundle, choices)
    for choice in choices:
        if unknown := bundle.tokenizer.unknown_characters(choice):
            raise HybridError(
                f"{bundle.name} has no token for {unknown[0]!r}, so it can't rank the choice {choice!r}. Leave that "
                "out, or use a model with a byte-level vocabulary, such as the default."
            )


def answer_logprobs(bundle: Bundle, texts: Sequence[Blanked], answers: Sequence[Sequence[str]]) -> list[float | None]:
    """The decoder's log-probability of each text's answers, one for each blank. None for a text that is too long."""
    pinned = [Plan(beams=1, choices=[[answer] for answer in each]) for each in answers]
    found = search(bundle, list(zip(texts, pinned, strict=True)))
    return [None if isinstance(each, TooLong) else each[0].logprob for each in found]


def _blank_by_blank(bundle: Bundle, text: Blanked, asked: Asked, settings: Filling) -> Found:
    """Each window takes its best fills, given those before it. A runner-up differs from the best in one window."""
    choices, best, total, swaps = settings.choices_for(text.count), tuple[str, ...](), 0.0, []
    searched: Searched = {}
    while (start := len(best)) < text.count:
        near = window(bundle, text, best)
        blanks = slice(start, start + near.count)
        [found] = best_fills(bundle, [near], [asked[blanks]], replace(settings, choices=choices[blanks]))
        if isinstance(found, TooLong):
            raise found
        first, *others = found
        searched |= {(start, each.fills): (near, each.logprob) for each in found}
        swaps += [(other.score - first.score, start, other.fills) for other in others]
        best, total = best + first.fills, total + first.score
    log.warning("A text is too long for %s to read at once. Each blank was filled from its surroundings.", bundle.name)
    ranked = [(0.0, 0, ()), *sorted(swaps, reverse=True)][: settings.wanted(text.count)]
    scores = {best[:at] + fills + best[at + len(fills) :]: total + loss for loss, at, fills in ranked}
    return [
        Candidate(fills, score, _over_windows(bundle, text, fills, searched), True) for fills, score in scores.items()
    ]


def _over_windows(bundle: Bundle, text: Blanked, fills: tuple[str, ...], searched: Searched) -> float:
    """The fills' log-probability. A runner-up changes the text of the windows after its own, which are scored again."""
    total, start = 0.0, 0
    while start < text.count:
        near = window(bundle, text, fills[:start])
        own = fills[start : start + near.count]
        as_searched, logprob = searched[start, own]
        if near != as_searched:
            logprob = as_choices(bundle, near, [own]).get(own, logprob)
        total, start = total + logprob, start + near.count
    return total
