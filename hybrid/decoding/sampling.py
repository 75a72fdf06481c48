"""Greedy search and sampling."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hybrid.decoding.rules import Draft, Rules
from hybrid.decoding.settings import Decoding
from hybrid.model.network import Session
from hybrid.model.transfer import send


@torch.inference_mode()
def sample(session: Session, drafts: Sequence[Draft], rules: Rules, steps: int) -> Iterator[None]:
    """Add a token to each draft, and pause. A draft that has ended, or that the caller marks done, is dropped."""
    tokens = None
    for _ in range(steps):
        tokens = _draw(rules.apply(session.step(tokens), drafts), drafts, rules.settings)
        for draft, token in zip(drafts, tokens.tolist(), strict=True):
            draft.done = token == rules.end
            if not draft.done:
                draft.tokens.append(token)
        yield
        live = [row for row, draft in enumerate(drafts) if not draft.done]
        if not live:
            return
        if len(live) < len(drafts):
            session.select(live)
            drafts, tokens = [drafts[row] for row in live], tokens[send(live, tokens.device)]


def _draw(scores: Tensor, drafts: Sequence[Draft], settings: Decoding) -> Tensor:
    """Each draft has its own random numbers, so that it gets the same text alone and in a batch."""
    if settings.temperature == 0:
        return scores.argmax(1)
    scores, tokens = scores.topk(min(settings.top_k or scores.shape[1], scores.shape[1]))
    cumulative = ((scores - scores[:, :1]) / max(settings.temperature, 1e-6)).softmax(1).cumsum(1)
    last = (cumulative < settings.top_p * cumulative[:, -1:]).sum(1, keepdim=True)
    draws = send([[draft.rng.random()] for draft in drafts], scores.device, scores.dtype) * cumulative.gather(1, last)
    return tokens.gather(1, (cumulative < draws).sum(1, keepdim=True))[:, 0]
