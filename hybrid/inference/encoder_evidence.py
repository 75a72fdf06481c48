"""What an aligned pairing's encoder makes of the decoder's best fills.

The decoder starts a fill without knowing its length. The encoder is then asked two things that it was pretrained on:
how likely the fill is at its own length, and how likely the tokens on each side are with the fill in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle
from hybrid.nn.rows import Rows
from hybrid.text.blanks import Blanked
from hybrid.text.tokenizer import Tokenizer

FLOOR = -12.0  # nats for a token, so that no one surprise decides
BATCH = 64

# Tokens that the encoder reads on each side. Fills of one length share the first pass, so it can afford more.
AROUND_FILL, AROUND_NEIGHBOURS = 32, 14


class _Question(NamedTuple):
    tokens: tuple[int, ...]
    hidden: tuple[int, ...]  # places


def evidence(bundle: Bundle, text: Blanked, candidates: Sequence[Sequence[str]]) -> torch.Tensor:
    """[N, 3]: the log-probabilities of each candidate's fills and of their neighbours, and its number of tokens.

    A blank whose surroundings are the same in all of them is left out.
    """
    tokenizer, blanks = bundle.tokenizer.plain, range(text.count)
    asked = [[_questions(tokenizer, text, fills, at) for fills in candidates] for at in blanks]
    asked = [pairs for pairs in asked if len(set(pairs)) > 1]
    answers = _answers(bundle, [question for pairs in asked for pair in pairs for question in pair])
    table = [[(answers[fill], answers[beside], len(fill.hidden)) for fill, beside in pairs] for pairs in asked]
    return torch.tensor(table, dtype=torch.float64).view(len(asked), len(candidates), 3).sum(0)


def _questions(tokenizer: Tokenizer, text: Blanked, fills: Sequence[str], at: int) -> tuple[_Question, _Question]:
    reach = CHARACTERS_A_TOKEN * AROUND_FILL
    before, after = text.only(at, fills).pieces
    before, after = before[-reach:], after[:reach]
    left, opening = tokenizer.encode([before.removesuffix(" "), fills[at]])
    fill = tokenizer.encode_piece(" " * before.endswith(" ") + fills[at]) if before else opening
    right = tokenizer.encode_piece(after)

    def question(around: int, hidden: Sequence[int]) -> _Question:
        tokens, start = (*left[-around:], *fill, *right[:around]), len(left[-around:])
        return _Question(tokens, tuple(start + place for place in hidden if 0 <= start + place < len(tokens)))

    return question(AROUND_FILL, range(len(fill))), question(AROUND_NEIGHBOURS, (-1, len(fill)))


@torch.inference_mode()
def _answers(bundle: Bundle, questions: Sequence[_Question]) -> dict[_Question, float]:
    """Each question's hidden tokens' log-probability. Fills of one length share a pass."""
    network, tokenizer, answers = bundle.runtime(writing=True).network, bundle.tokenizer, {}
    assert tokenizer.mask is not None
    sharing: dict[tuple[int, ...], list[_Question]] = {}
    for question in questions:
        masked = [tokenizer.mask if at in question.hidden else token for at, token in enumerate(question.tokens)]
        sharing.setdefault(tuple(tokenizer.wrap(masked)), []).append(question)
    for start in range(0, len(sharing), BATCH):
        texts = list(sharing)[start : start + BATCH]
        rows = Rows.joined(texts, bundle.device)
        logprobs = network.head(network.encoder.read(rows, wanted=rows.tokens == tokenizer.mask).hidden).log_softmax(1)
        for text, table in zip(texts, logprobs.split([text.count(tokenizer.mask) for text in texts]), strict=True):
            for question in sharing[text]:
                true = [question.tokens[at] for at in question.hidden]
                answers[question] = table[range(len(true)), true].clamp(min=FLOOR).sum().item()
    return answers
