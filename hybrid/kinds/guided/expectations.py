"""What the causal model expects of the next token, in the encoder's vocabulary. `reading.py` says how they differ.

The distributions stay on their device. Only the few probabilities that a written token leaves pending are fetched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid.kinds.guided.reading import TINY, Reading
from hybrid.kinds.guided.vocabularies import Tables, Vocabularies
from hybrid.runtime.transfer import send


class Expectations(NamedTuple):
    """For N next tokens, before any that are pending."""

    tokens: Tensor  # [N, V], the probabilities of the encoder's tokens
    causal: Tensor  # [N, C], those of the causal model's own
    tables: Tables

    @classmethod
    def of(cls, vocabularies: Vocabularies, causal: Tensor, aligned: Tensor) -> "Expectations":
        """From the causal model's probabilities [N, C], and the aligned decoder's [N, V]."""
        tables = vocabularies.tables(aligned.device, aligned.shape[1], causal.shape[1])
        first, longer, begun_by = (
            each.expand(len(causal), -1) for each in (tables.first_pieces, tables.longer, tables.begun_by)
        )
        whole = torch.cat([causal, causal[:, tables.broken].sum(1, keepdim=True)], 1)  # and last, all that is no text
        sharing = torch.full_like(whole, TINY).scatter_add_(1, first, aligned)
        tokens = whole.div_(sharing).gather(1, first).mul_(aligned)
        return cls(tokens.scatter_add_(1, begun_by, causal.gather(1, longer)).clamp_(min=TINY), causal, tables)

    def fetch(self, rows: Tensor, written: Tensor) -> list[tuple[int, float, np.ndarray]]:
        """The arguments of `Reading.left_pending` for the token that is `written` after each row, in one transfer."""
        tables, rows, written = self.tables, rows[:, None], written[:, None]
        begun = torch.searchsorted(tables.begun_by, written) + torch.arange(tables.most_begun, device=rows.device)
        causal = self.causal[rows, tables.longer[begun.clamp(max=len(tables.longer) - 1)]]
        expected = self.tokens[rows, written.clamp(max=self.tokens.shape[1] - 1)]  # END leaves nothing pending
        table = torch.cat([written.float(), expected, causal], 1).cpu().numpy()  # a float32 holds any token exactly
        return [(int(row[0]), float(row[1]), row[2:]) for row in table]

    def with_pending(self, readings: Sequence[Reading], aligned: Tensor) -> Tensor:
        """[N, V], for the reading that each row belongs to."""
        device = aligned.device
        tokens = self.tokens * send([[reading.free] for reading in readings], device, torch.float32)
        pending = [(row, rest[0], chance) for row, each in enumerate(readings) for rest, chance in each.pending]
        if pending:
            table = send(pending, device, torch.float32)
            tokens.index_put_((table[:, 0].long(), table[:, 1].long()), table[:, 2], accumulate=True)
        if inside := [row for row, reading in enumerate(readings) if reading.inside_character]:
            rows = send(inside, device)
            tokens[rows] = aligned[rows]  # the causal model can't read half a character
        return tokens.clamp_(min=TINY)
