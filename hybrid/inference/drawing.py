"""Fills that are sampled. The likeliest string is short and dull, so beam search alone can't write a sentence."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch

from hybrid.inference.echoes import echoes, stems
from hybrid.inference.fill_search import Candidate, Found, Plan, search
from hybrid.inference.reading_on import read_on
from hybrid.inference.rescoring import reweighed
from hybrid.inference.running import TooLong
from hybrid.kinds.bundle import Bundle
from hybrid.seeds import seeded
from hybrid.text.blanks import Blanked

DRAWS, ROUNDS = 12, 3
AWAITED = 8  # of the draws. The last to end are the longest, which take most of the time and are seldom the best
TEMPERATURE = 0.7
NEAR = 20  # words on either side of a blank that a fill shouldn't restate
REACH = 16  # tokens after it that a causal half reads

# The weights of a draw's log-probability, of that a token, of its repeated words, and of the share that are echoes.
# They were fitted on 160 drawn sentences that a language model labelled.
WEIGHTS = [0.14, 1.8, -1.0, -3.5]
READING_ON = 0.55  # and that of the following text's log-probability


def draw(bundle: Bundle, text: Blanked, settings: Plan) -> Found | TooLong:
    """Distinct fills, best first. Each round that finds too few is followed by a hotter one.
    With no temperature and no seed the draws are seeded from the text, so that a result repeats.
    """
    repeatable = settings.seed is None and not settings.temperature
    rng = random.Random(repr(text.pieces)) if repeatable else seeded(settings.seed)
    wanted, found = settings.wanted(text.count), dict[tuple[str, ...], Candidate]()
    for hotter in range(ROUNDS):
        temperature = (settings.temperature or TEMPERATURE) * 1.3**hotter
        draws = max(wanted, 1 if settings.temperature and not hotter else DRAWS)
        each = replace(settings, top=draws, beams=draws, temperature=temperature, seed=rng.getrandbits(62))
        each = replace(each, needed=max(wanted, AWAITED))
        [drawn] = search(bundle, [(text, each)])
        if isinstance(drawn, TooLong):
            return drawn
        found |= {candidate.fills: candidate for candidate in drawn}
        if len(found) >= wanted:
            break
    return _ranked(bundle, text, list(found.values()), settings.rescore)


def _ranked(bundle: Bundle, text: Blanked, found: Found, rescore: bool) -> Found:
    if not found:
        return []
    table = torch.tensor([_signs(bundle, text, each.fills, each.score) for each in found], dtype=torch.float64)
    scores = table @ table.new_tensor(WEIGHTS)
    if rescore and (causal := bundle.causal_half()):
        scores += READING_ON * read_on(causal, text, [each.fills for each in found], REACH)[:, 1]
    return sorted(reweighed(found, scores), key=lambda each: -each.score)


def _signs(bundle: Bundle, text: Blanked, fills: Sequence[str], logprob: float) -> tuple[float, ...]:
    tokens, words = sum(len(run) + 1 for run in bundle.tokenizer.encode(fills)), stems(" ".join(fills))
    return logprob, logprob / tokens, len(words) - len(set(words)), echoes(text, fills, NEAR) / max(1, len(set(words)))
