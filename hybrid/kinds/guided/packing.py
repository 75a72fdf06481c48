"""All that the causal model reads for a batch of targets, as one packed row."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.kinds.guided.window import Tokens
from hybrid.nn.network import IGNORED
from hybrid.nn.rows import spans
from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime.prompt_cache import shared_length
from hybrid.runtime.transfer import send

BRANCH = 8  # the most tokens of a branch. A sequence that differs by more, as when the window has moved, is a trunk


class Row(NamedTuple):
    token: int
    position: int
    next_token: int  # what it learns to predict
    trunk_start: int  # it sees these rows of its trunk,
    trunk_end: int
    start: int  # and those from here up to itself


class PackedReadings:
    """A document's sequences mostly start its last one, the *trunk*, and need no rows of their own.

    One whose last word was later tokenised otherwise gets a branch, which sees the trunk as far as they agree.
    """

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def add(self, sequences: Sequence[Tokens]) -> list[int]:
        """Add one document's. Gives each one's last row."""
        trunk: Tokens = ()
        last_rows, trunk_start = [], 0
        for tokens in reversed(sequences):
            shared, start, following = shared_length(trunk, tokens), len(self.rows), [IGNORED] * len(tokens)
            if not trunk or len(tokens) - shared > BRANCH:
                trunk, trunk_start, shared = tokens, start, 0
                following[1:-1] = tokens[2:]  # the first two are the window's opening
            for at in range(shared, len(tokens)):
                self.rows.append(Row(tokens[at], at, following[at], trunk_start, trunk_start + shared, start))
            last_rows.append(len(self.rows) - 1 if shared < len(tokens) else trunk_start + shared - 1)
        return last_rows[::-1]

    def run(self, stack: Stack) -> tuple[Tensor, Tensor]:
        """Each row's last state [N, W], and its next token [N]."""
        columns = send(self.rows, stack.tokens.weight.device).T[:, None]
        tokens, positions, next_tokens, trunk_start, trunk_end, start = columns
        itself = torch.arange(len(self.rows), device=tokens.device)[None]
        masks = AttentionMasks(spans((trunk_start, trunk_end), (start, itself + 1)))
        return stack(stack.embed(tokens, positions), positions, masks).hidden[0], next_tokens[0]
