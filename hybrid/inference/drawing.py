"""Fills that are sampled. The likeliest string is short and dull, so beam search alone can't write a sentence."""

import random
from dataclasses import replace

import torch

from hybrid.inference.fill_search import Found, Plan, search
from hybrid.inference.rescoring import reweighed
from hybrid.inference.running import TooLong
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked

DRAWS, ROUNDS = 8, 3
TEMPERATURE = 0.7
SHARPNESS = 5.0  # turns a lead of 0.2 nats a token into e times the probability


def draw(bundle: Bundle, text: Blanked, settings: Plan) -> Found | TooLong:
    """Distinct fills, by their probability a token. Each round that finds too few is followed by a hotter one.

    With no temperature and no seed the draws are seeded from the text, so that a result repeats.
    """
    repeatable = settings.seed is None and not settings.temperature
    rng = random.Random(repr(text.pieces) if repeatable else settings.seed)
    wanted, found = settings.wanted(text.count), dict[tuple[str, ...], float]()
    for hotter in range(ROUNDS):
        temperature = (settings.temperature or TEMPERATURE) * 1.3**hotter
        draws = max(wanted, 1 if settings.temperature and not hotter else DRAWS)
        each = replace(settings, top=draws, beams=draws, temperature=temperature, seed=rng.getrandbits(62))
        [drawn] = search(bundle, [(text, each)])
        if isinstance(drawn, TooLong):
            return drawn
        found |= dict(drawn)
        if len(found) >= wanted:
            break
    return _by_token(bundle, list(found.items()))


def _by_token(bundle: Bundle, found: Found) -> Found:
    if not found:
        return []
    fills, logprobs = zip(*found, strict=True)
    before = torch.tensor(logprobs, dtype=torch.float64)
    tokens = before.new_tensor([sum(len(run) + 1 for run in bundle.tokenizer.encode(each)) for each in fills])
    return sorted(reweighed(found, SHARPNESS * before / tokens), key=lambda each: -each[1])
