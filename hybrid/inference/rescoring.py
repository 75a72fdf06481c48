"""Rank a search's best fills anew, now that each is whole.

A guided pairing's causal model reads each fill and on into the text after it. An aligned pairing has only its encoder
to ask. Asking both was no better than asking the causal model alone.
"""

from dataclasses import replace

import torch
from torch import Tensor

from hybrid.inference.echoes import echoes
from hybrid.inference.encoder_evidence import evidence
from hybrid.inference.fill_search import BEHIND, Found
from hybrid.inference.reading_on import read_on
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked

CANDIDATES = 8
NEAR = 6  # words on either side of a blank that its fill shouldn't echo
REACH = 5  # tokens after a blank that the causal model reads

# These weights were fitted on blanks cut from the training text.
# With the encoder: the search's log-probability, the fill's at its own length, its neighbours', and its tokens.
WITH_ENCODER = [1.0, 0.35, 0.4, 0.5]
# With the causal model: the search's, the fill's, the following text's, its words, and its echoes.
WITH_CAUSAL = [0.72, 0.22, 0.5, 0.4, -0.6]


def rescore(bundle: Bundle, text: Blanked, found: Found) -> Found:
    """Fills that are far behind the best keep their scores."""
    near = [each for each in found[:CANDIDATES] if each.score > found[0].score - BEHIND]
    candidates, logprobs = [each.fills for each in near], [each.score for each in near]
    if causal := bundle.causal_half():
        counts = torch.tensor([(len(" ".join(fills).split()), echoes(text, fills, NEAR)) for fills in candidates])
        signs, weights = [read_on(causal, text, candidates, REACH), counts], WITH_CAUSAL
    else:
        signs, weights = [evidence(bundle, text, candidates)], WITH_ENCODER
    table = torch.cat([torch.tensor(logprobs, dtype=torch.float64)[:, None], *signs], 1)
    return sorted(reweighed(near, table @ table.new_tensor(weights)) + found[len(near) :], key=lambda each: -each.score)


def reweighed(found: Found, scores: Tensor) -> Found:
    """The same fills, whose scores are now shares of their total probability, by the softmax of `scores`."""
    total = scores.new_tensor([each.score for each in found]).logsumexp(0)
    shares = (scores.log_softmax(0) + total).tolist()
    return [replace(each, score=share) for each, share in zip(found, shares, strict=True)]
