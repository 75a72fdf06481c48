"""Filling and continuing a draft of any length, by reading a window round each blank or the caret."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from uuid import uuid4

import regex

from hybrid.api import Model
from hybrid.errors import HybridError
from hybrid.hosting import limits
from hybrid.inference import Fill
from hybrid.text.blanks import BLANK, Blanked, emphasis_hint
from hybrid.text.lengths import NAMED
from hybrid.text.sentences import ends_sentence

# ___(sentence), a plain blank, or {went|has gone}. The editor's script finds blanks by this pattern too.
MARKER = regex.compile(rf"_{{3,}}\((?:{'|'.join(NAMED)})\)|{BLANK.pattern}|\{{[^{{}}|\n]*(?:\|[^{{}}|\n]*)+\}}")
DRAWS, TEMPERATURE = 4, 0.9  # for another fill; several, as the likeliest ones have mostly been seen


@dataclass(frozen=True)
class Blank:
    """What a marker asks for."""

    length: str | None = None
    choices: list[str] | None = None

    @classmethod
    def parse(cls, marker: str) -> "Blank":
        if not marker.startswith("{"):
            return cls(length=next((name for name in NAMED if marker.endswith(f"({name})")), None))
        choices = list(dict.fromkeys(choice.strip() for choice in marker[1:-1].split("|")))
        if "" in choices:
            raise HybridError(f"{marker} has an empty choice. Write them as in {{went|has gone}}.")
        if len(choices) > limits.CHOICES:
            raise HybridError(f"A blank has {len(choices)} choices, and the limit here is {limits.CHOICES}.")
        return cls(choices=choices)


def parse(text: str) -> tuple[Blanked, list[Blank]]:
    return Blanked(tuple(MARKER.split(text))), [Blank.parse(marker) for marker in MARKER.findall(text)]


def search(model: Model, text: Blanked, blanks: Sequence[Blank], top: int = 1, **settings: Any) -> list[Fill]:
    """The best joint fills, from the whole of `text`. A lone blank's choices are all ranked."""
    _check_count(text)
    marker = f"<{uuid4().hex[:12]}>"  # underscores that the model wrote, or that touch a blank, then stay text
    choices, lengths = [blank.choices for blank in blanks], [blank.length for blank in blanks]
    if len(choices) == 1 and choices[0]:
        top = len(choices[0])
    return model.fill(marker.join(text.pieces), blank=marker, choices=choices, length=lengths, top=top, **settings)


def windows(text: Blanked) -> Iterator[Blanked]:
    """Each run of blanks that lie within a window of one another, with a window of text before and after it."""
    gaps = [at for at in range(1, text.count) if len(text.pieces[at]) > limits.WINDOW]
    for first, last in pairwise([0, *gaps, text.count]):
        before, *between, after = text.pieces[first : last + 1]
        yield Blanked((_last_words(before, limits.WINDOW), *between, _first_words(after, limits.WINDOW)))


def best_fills(model: Model, text: Blanked, blanks: Sequence[Blank]) -> Iterator[str]:
    """A fill for each blank, in order. Those that share a window are found jointly."""
    _check_count(text)
    done = 0
    for window in windows(text):
        yield from search(model, window, blanks[done : done + window.count])[0].blanks
        done += window.count


def alternatives(model: Model, text: Blanked, blank: Blank, top: int, also: Sequence[str]) -> list[tuple[str, float]]:
    """The likeliest fills of a lone blank, and those in `also`, with their probabilities. Choices share 100%.

    Sentences are sampled and ranked by the token, so one from `also` has no figure to compare with theirs.
    """
    [window] = windows(text)
    logprobs = {fill.blanks[0]: fill.score for fill in search(model, window, [blank], top)}
    for missed in dict.fromkeys(also):
        if missed not in logprobs and not blank.choices and blank.length != "sentence" and _can_score(model, missed):
            logprobs[missed] = search(model, window, [Blank(choices=[missed])])[0].logprob
    best = max(logprobs.values())
    total = best + math.log(sum(math.exp(each - best) for each in logprobs.values())) if blank.choices else 0.0
    return [(fill, math.exp(logprobs[fill] - total)) for fill in sorted(logprobs, key=lambda fill: -logprobs[fill])]


def another(model: Model, text: Blanked, blank: Blank, seen: Sequence[str]) -> str:
    """A sampled fill of a lone blank that isn't among those `seen`."""
    [window] = windows(text)
    for fill in search(model, window, [blank], DRAWS, temperature=TEMPERATURE):
        if fill.blanks[0] not in seen:
            return fill.blanks[0]
    raise HybridError("The model drew nothing new for this blank. Ask again, or try another length.")


def continuation(model: Model, before: str, **settings: Any) -> Iterator[str]:
    """What follows a text, in pieces. With nothing to read on the right, the model reads twice as far to the left."""
    context = _last_words(before, 2 * limits.WINDOW)
    tokens = model.bundle.tokenizer.spellings(context)[-(model.bundle.max_length // 2) :]
    return model.stream("".join(tokens), mode="continue", **settings)


def lead_in(model: Model, before: str, after: str, **settings: Any) -> str:
    """What joins two parts of a text, with its spaces: a phrase if their sentence goes on, else a sentence's worth."""
    if not model.bundle.fills:
        raise HybridError("This model reads only to the left. Put the caret at the end of the text to continue.")
    in_a_sentence = before.strip() and not ends_sentence(before) and not before.rstrip(" ").endswith("\n")
    following = after.lstrip(" ")
    goes_on = following[0].islower() or following[0] in ",;:" or (in_a_sentence and not following[0].isspace())
    left = " " if before and not before[-1].isspace() and before[-1] not in "([“‘" else ""
    right = " " if after[0].isalnum() or after[0] in "([“‘" else ""
    [window] = windows(Blanked((before + left, right + after)))
    [fill] = search(model, window, [Blank("phrase" if goes_on else "sentence")], **settings)
    return left + fill.blanks[0] + right


def _check_count(text: Blanked) -> None:
    if not text.count:
        cure = "Put ___ where words should go, or {this|that} to rank choices."
        raise HybridError(f"The text has no blank. {cure}{emphasis_hint(text.pieces[0])}")
    if text.count > limits.BLANKS:
        raise HybridError(f"The text has {text.count} blanks, and the limit here is {limits.BLANKS}. Use fewer.")


def _can_score(model: Model, fill: str) -> bool:
    tokens = len(model.bundle.tokenizer.encode_piece(f" {fill}"))
    spelled = not model.bundle.tokenizer.unknown_characters(fill)
    return spelled and tokens <= (limits.FILL_TOKENS if model.bundle.writes else 1)


def _last_words(text: str, most: int) -> str:
    """At most that many characters, without the part of a word that the cut leaves."""
    return text if len(text) <= most else re.sub(r"^\S*\s+(?=\S)", "", text[-most:])


def _first_words(text: str, most: int) -> str:
    return _last_words(text[::-1], most)[::-1]
