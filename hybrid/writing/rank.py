"""The last step: rank the candidates anew, now that each is whole. Only their scores change.

A guided pairing's causal model reads each fill and on into the text after it. An aligned pairing has only its encoder
to ask. Asking both was no better than asking the causal model alone.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.writing.evidence import causal_logprobs, encoder_logprobs
from hybrid.writing.propose import is_rescored
from hybrid.writing.request import Draft
from hybrid.writing.rules import unmarked
from hybrid.writing.search import BEHIND, CANDIDATES, Candidate, Fills

# Words on either side of a blank that its fill shouldn't repeat, and tokens after it that the causal model reads.
NEAR, REACH = 6, 5
NEAR_A_DRAW, REACH_OF_A_DRAW = 20, 16
STEM = 5  # two words of four letters or more are alike if they start with the same five

# These weights were fitted on blanks cut from the training text.
# With the encoder: the search's log-probability, the fill's at its own length, its neighbours', and its tokens.
WITH_ENCODER = [1.0, 0.35, 0.4, 0.5]
# With the causal model: the search's, the fill's, the following text's, its words, and those that repeat the text's.
WITH_CAUSAL = [0.72, 0.22, 0.5, 0.4, -0.6]

# These were fitted on 160 drawn sentences that a language model labelled. They weigh a draw's log-probability, the same
# for each token, the words that it has twice, and the share of its words that repeat the text's.
OF_A_DRAW = [0.14, 1.8, -1.0, -3.5]
OF_FOLLOWING_TEXT = 0.55


def searched(bundle: Bundle, draft: Draft, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """What beam search found, best first. Fills that are far behind the best keep their scores."""
    if found and is_rescored(bundle, draft, request):
        near = [each for each in found[:CANDIDATES] if each.score > found[0].score - BEHIND]
        found = _by_score(_reweighed(near, _scores_in_place(bundle, draft.text, near)) + found[len(near) :])
    return found if draft.has_choices or draft.text.count == 1 else _without_twins(draft.text, found)


def drawn(bundle: Bundle, text: Blanked, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """Samples, best first."""
    if not found:
        return []
    table = torch.tensor([_features_of_draw(bundle, text, each) for each in found], dtype=torch.float64)
    scores = table @ table.new_tensor(OF_A_DRAW)
    if request.rescore and (causal := bundle.causal_half()):
        logprobs = causal_logprobs(causal, text, [each.fills for each in found], REACH_OF_A_DRAW)
        scores += OF_FOLLOWING_TEXT * logprobs[:, 1]
    return _by_score(_reweighed(found, scores))


def _scores_in_place(bundle: Bundle, text: Blanked, found: Sequence[Candidate]) -> Tensor:
    options = [each.fills for each in found]
    if causal := bundle.causal_half():
        counts = torch.tensor([(len(" ".join(fills).split()), _repeats(text, fills, NEAR)) for fills in options])
        features, weights = [causal_logprobs(causal, text, options, REACH), counts], WITH_CAUSAL
    else:
        features, weights = [encoder_logprobs(bundle, text, options)], WITH_ENCODER
    table = torch.cat([torch.tensor([[each.score] for each in found], dtype=torch.float64), *features], 1)
    return table @ table.new_tensor(weights)


def _features_of_draw(bundle: Bundle, text: Blanked, draw: Candidate) -> tuple[float, ...]:
    tokens, stems = sum(len(run) + 1 for run in bundle.tokenizer.encode(draw.fills)), _stems(" ".join(draw.fills))
    distinct = len(set(stems))
    return (
        draw.score,
        draw.score / tokens,
        len(stems) - distinct,
        _repeats(text, draw.fills, NEAR_A_DRAW) / max(1, distinct),
    )


def _repeats(text: Blanked, fills: Fills, near: int) -> int:
    """How many of the fills' words are like one of the `near` words on either side of their blank.

    A language model finds a repeat likely, and a reader finds it wrong.
    """
    count = 0
    for before, fill, after in zip(text.pieces, fills, text.pieces[1:], strict=False):
        around = " ".join(before.split()[-near:] + after.split()[:near])
        count += len(set(_stems(fill)) & set(_stems(around)))
    return count


def _stems(text: str) -> list[str]:
    return [word[:STEM] for word in re.findall(r"\w{4,}", text.lower())]


def _without_twins(text: Blanked, found: list[Candidate]) -> list[Candidate]:
    """Two blanks of a list mustn't get the same item, unless nothing else was found."""

    def twins(fills: Fills) -> int:
        lines = [unmarked(line) for line in text.join(fills).split("\n") if unmarked(line)]
        return len(lines) - len(set(lines))

    fewest = min((twins(each.fills) for each in found), default=0)
    return [each for each in found if twins(each.fills) == fewest]


def _reweighed(found: Sequence[Candidate], scores: Tensor) -> list[Candidate]:
    """The same fills, whose scores are now shares of their total probability, by the softmax of `scores`."""
    total = scores.new_tensor([each.score for each in found]).logsumexp(0)
    shares = (scores.log_softmax(0) + total).tolist()
    return [replace(each, score=share) for each, share in zip(found, shares, strict=True)]


def _by_score(found: list[Candidate]) -> list[Candidate]:
    return sorted(found, key=lambda each: -each.score)
