"""Blanks inside a word. A model has met "unbelievable" whole, and hardly ever as "un", "believ" and "able".

So the search's fills are only proposals here. The vocabulary's own words that fit join them, and all are ranked as
whole words, in their usual tokens.
"""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hybrid.decoding.settings import MAX_BEAMS
from hybrid.inference.fill_search import Found, Plan, search, search_among
from hybrid.inference.running import TooLong
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked

PART = r"[^\W_\u0e00-\u0eff\u2e80-\uffff]{1,20}"  # letters and digits of scripts that put spaces between words
STEM, ENDING = re.compile(rf"(?<=\W){PART}\Z"), re.compile(rf"{PART}(?=\W)")

Parts = tuple[str, str]  # of a blank's word: what stands before it, and after it


def parts(text: Blanked) -> list[Parts]:
    pieces = [f" {text.pieces[0]}", *text.pieces[1:-1], f"{text.pieces[-1]} "]
    found = ((STEM.search(before[-21:]), ENDING.match(after)) for before, after in pairwise(pieces))
    return [(stem[0] if stem else "", ending[0] if ending else "") for stem, ending in found]


def is_inside_a_word(text: Blanked) -> bool:
    return any(map(any, parts(text)))


def heal(bundle: Bundle, text: Blanked, found: Found, settings: Plan) -> Found:
    """The log-probabilities are then those of the whole words."""
    around = parts(text)
    stems, endings = zip(*around, strict=True)
    cuts = zip(text.pieces, ["", *endings], [*stems, ""], strict=True)
    whole = Blanked(tuple(piece.removeprefix(ending).removesuffix(stem) for piece, ending, stem in cuts))
    words = [[stem + each.fills[at] + ending for each in found] for at, (stem, ending) in enumerate(around)]

    choices = []
    for at, given in enumerate(settings.choices_for(text.count)):
        options = [stems[at] + choice + endings[at] for choice in given] if given else words[at]
        if any(around[at]) and not given:
            best = [each[0] for each in words]
            options = _known_words(bundle, whole.only(at, best), around[at], len(found)) + options
        distinct = {tuple(bundle.tokenizer.encode_piece(f" {option}")): option for option in reversed(options)}
        choices.append(list(reversed(distinct.values()))[:MAX_BEAMS])

    [ranked] = search(bundle, [(whole, replace(settings, choices=choices, top=settings.wanted(text.count)))])
    if isinstance(ranked, TooLong):
        return found
    return [replace(each, fills=tuple(map(_between, each.fills, around))) for each in ranked]


def _known_words(bundle: Bundle, text: Blanked, around: Parts, count: int) -> list[str]:
    """The likeliest words of one token that have these parts."""
    pattern = re.compile(rf" ?{around[0]}\w+{around[1]}")
    fitting = np.array([bool(pattern.fullmatch(piece)) for piece in bundle.tokenizer.pieces])
    [found] = search_among(bundle, [(text, Plan(top=count, max_tokens=1))], fitting & bundle.tokenizer.writable)
    return [] if isinstance(found, TooLong) else [each.fills[0] for each in found]


def _between(word: str, around: Parts) -> str:
    return word.removeprefix(around[0]).removesuffix(around[1])
