"""Let an aligned pairing's encoder rank the decoder's best fills anew.

The decoder starts a fill without knowing its length. The encoder is then asked two things that it was pretrained on:
how likely the fill is at its own length, and how likely the tokens on each side are with the fill in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from hybrid.checkpoints import Bundle
from hybrid.inference.fill_search import Found
from hybrid.inference.running import CHARACTERS_A_TOKEN, ready
from hybrid.model.rows import Rows
from hybrid.text.blanks import Blanked
from hybrid.text.tokenizer import Tokenizer

CANDIDATES = 8
AROUND = 12  # tokens on each side of a fill
FLOOR = -12.0  # nats for a token, so that no one surprise decides
# Fitted on blanks cut from the training text. The decoder's log-probability has the weight 1.
FILL, NEIGHBOURS, WORD = 0.2, 0.3, 0.5
BATCH = 64


class _Question(NamedTuple):
    tokens: tuple[int, ...]
    hidden: tuple[int, ...]  # places
    weight: float


def rescore(bundle: Bundle, text: Blanked, found: Found) -> Found:
    """The fills share the probability that the decoder gave them all together, in new proportions."""
    candidates, logprobs = zip(*found, strict=True)
    asked: list[list[_Question]] = [[] for _ in found]
    for at in range(text.count):
        each = [_questions(bundle.tokenizer.plain, text, fills, at) for fills in candidates]
        if len(set(each)) > 1:
            asked = [[*earlier, *new] for earlier, new in zip(asked, each, strict=True)]
    answers = _answers(bundle, list(dict.fromkeys(question for each in asked for question in each)))

    before = torch.tensor(logprobs, dtype=torch.float64)
    gains = [sum(answers[question] * question.weight for question in each) for each in asked]
    bonuses = [WORD * sum(len(fill.split()) for fill in fills) for fills in candidates]
    after = (before + torch.tensor(gains) + torch.tensor(bonuses)).log_softmax(0) + before.logsumexp(0)
    return sorted(zip(candidates, after.tolist(), strict=True), key=lambda each: -each[1])


def _questions(tokenizer: Tokenizer, text: Blanked, fills: Sequence[str], at: int) -> tuple[_Question, _Question]:
    reach = CHARACTERS_A_TOKEN * AROUND
    before = Blanked(text.pieces[: at + 1]).join(fills[:at])[-reach:]
    after = Blanked(text.pieces[at + 1 :]).join(fills[at + 1 :])[:reach]
    left, fill = tokenizer.encode([before.removesuffix(" "), fills[at]])
    left, fill = left[-AROUND:], tokenizer.encode_piece(" " * before.endswith(" ") + fills[at]) if before else fill
    tokens = (*left, *fill, *tokenizer.encode_piece(after)[:AROUND])
    start, end = len(left), len(left) + len(fill)
    beside = tuple(place for place in (start - 1, end) if 0 <= place < len(tokens))
    return _Question(tokens, tuple(range(start, end)), FILL), _Question(tokens, beside, NEIGHBOURS)


@torch.inference_mode()
def _answers(bundle: Bundle, questions: Sequence[_Question]) -> dict[_Question, float]:
    """Each question's hidden tokens' log-probability. Fills of one length share a pass."""
    network, tokenizer, answers = ready(bundle), bundle.tokenizer, {}
    assert network.encoder is not None and tokenizer.mask is not None
    sharing: dict[tuple[int, ...], list[_Question]] = {}
    for question in questions:
        masked = [tokenizer.mask if at in question.hidden else token for at, token in enumerate(question.tokens)]
        sharing.setdefault(tuple(tokenizer.wrap(masked)), []).append(question)
    for start in range(0, len(sharing), BATCH):
        texts = list(sharing)[start : start + BATCH]
        rows = Rows.padded(texts, bundle.device)
        logprobs = network.head(network.encoder.read(rows).hidden[rows.tokens == tokenizer.mask]).log_softmax(1)
        for text, table in zip(texts, logprobs.split([text.count(tokenizer.mask) for text in texts]), strict=True):
            for question in sharing[text]:
                true = [question.tokens[at] for at in question.hidden]
                answers[question] = table[range(len(true)), true].clamp(min=FLOOR).sum().item()
    return answers
