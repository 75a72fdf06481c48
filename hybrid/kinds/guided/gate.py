"""The gate: how far each half is trusted with the next token, and what the causal model adds to the odds of END."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hybrid.kinds.aligned.decoder import HORIZON, MASKS
from hybrid.kinds.guided.reading import Reading
from hybrid.runtime.transfer import send

Both = tuple[Tensor, Tensor]  # [N, V] for the aligned decoder, and for the causal model

MOST = 1.5  # of either half's weight
GAIN = 20.0  # lets these few weights learn faster than a LoRA's
STATE_GAIN = 0.03  # the query row's state has hundreds of channels, whose steps add up

# What each sign first adds to the logits of the aligned decoder's weight, of the causal model's, and of END.
# The aligned decoder is the better at a blank's first tokens, and the causal model at later ones.
SIGNS = {
    "constant": (0.0, -0.9, 0.0),
    "place in the blank": (-0.4, 0.6, 0.0),
    "first token": (0.0, 0.0, 0.0),
    "length is told": (0.0, 0.0, 0.0),
    "told length": (-0.4, 0.5, 0.0),
    "context": (0.0, 0.1, 0.0),
    "ends the text": (-0.3, 0.5, 0.0),
    "half-written token": (-0.5, 0.5, 0.0),
    "aligned entropy": (0.0, 0.0, 0.0),
    "causal entropy": (0.0, 0.0, 0.0),
    "agreement": (0.0, 0.0, 0.0),
    "following, aligned": (0.0, 0.0, -0.3),
    "following, causal": (0.0, 0.0, 0.6),
}


class Gate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.signs = nn.Parameter(torch.tensor(list(SIGNS.values())) / GAIN)
        self.state = nn.Parameter(torch.zeros(width, 3))

    def forward(self, signs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, signs] and [N, W] → the two halves' weights [N, 1], and the addend of END's logit [N]."""
        logits = GAIN * signs @ self.signs + STATE_GAIN * hidden @ self.state
        return MOST * logits[:, :1].sigmoid(), MOST * logits[:, 1:2].sigmoid(), logits[:, 2]


@torch.no_grad()
def signs(readings: Sequence[Reading], logprobs: Both, probabilities: Both, following: Tensor) -> Tensor:
    """[N, signs], each of about unit size, from both halves' distributions.

    `following` [2, N] is each half's log-probability of the token after the blank.
    """
    entropy = -torch.stack([torch.linalg.vecdot(*each) for each in zip(probabilities, logprobs, strict=True)])
    agreement = torch.linalg.vecdot(*probabilities).log().clamp(min=-12)
    measured = torch.stack([*(entropy - 3) / 2, (agreement + 3) / 2, *(following.clamp(min=-15) + 5) / 4], 1)
    return torch.cat([send(list(map(_place, readings)), measured.device, measured.dtype), measured], 1)


def _place(reading: Reading) -> list[float]:
    blank = reading.blanks[0]
    told = blank.masks != MASKS
    return [
        1,
        math.log1p(min(reading.k, HORIZON)),
        reading.k == 0,
        told,
        told * math.log(blank.masks / MASKS),
        math.log(min(len(reading.tokens), HORIZON) / HORIZON),
        blank.following in reading.vocabularies.encoder.closing,
        1 - reading.free,
    ]
