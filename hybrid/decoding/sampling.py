"""Greedy search and sampling."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hybrid.decoding.largest import argmax, topk
from hybrid.decoding.pausing import pause
from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.session import Session
from hybrid.decoding.settings import Decoding
from hybrid.runtime.transfer import send


@torch.inference_mode()
def sample(session: Session, hypotheses: Sequence[Hypothesis], rules: Rules, steps: int) -> Iterator[None]:
    """Add a token to each hypothesis, and yield. One that has ended, or that the caller marks done, is dropped."""
    tokens = None
    for _ in range(steps):
        pause()
        tokens = _draw(rules.apply(session.step(tokens), hypotheses), hypotheses, rules.settings)
        for hypothesis, token in zip(hypotheses, tokens.tolist(), strict=True):
            hypothesis.done = token in rules.ends
            if not hypothesis.done:
                hypothesis.tokens.append(token)
        yield
        live = [row for row, hypothesis in enumerate(hypotheses) if not hypothesis.done]
        if not live:
            return
        if len(live) < len(hypotheses):
            session.select(live)
            hypotheses, tokens = [hypotheses[row] for row in live], tokens[send(live, tokens.device)]


def _draw(scores: Tensor, hypotheses: Sequence[Hypothesis], settings: Decoding) -> Tensor:
    """Each hypothesis has its own random numbers, so that it gets the same text alone and in a batch."""
    if settings.temperature == 0:
        return argmax(scores)
    scores, tokens = topk(scores, settings.top_k or scores.shape[1])
    cumulative = ((scores - scores[:, :1]) / max(settings.temperature, 1e-6)).softmax(1).cumsum(1)
    last = (cumulative < settings.top_p * cumulative[:, -1:]).sum(1, keepdim=True)
    chances = send([[hypothesis.rng.random()] for hypothesis in hypotheses], scores.device, scores.dtype)
    draws = chances * cumulative.gather(1, last)
    return tokens.gather(1, (cumulative < draws).sum(1, keepdim=True))[:, 0]
