"""Find the few channels of a causal model that int8 can't hold.

Such a model parks its attention on its first token. An early MLP gives that token *massive activations* (Sun et al.
2024), thousands of times the size of the others, and the last MLPs take them away again. int8's error on those would
be larger than all that is left, so their channels are multiplied in float32 (as in LLM.int8, Dettmers et al. 2022).
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from hybrid.nn.layers import Block
from hybrid.nn.linear import Linear
from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime.digests import release

PROBES = 16  # tokens
MASSIVE = 0.03  # of the largest value that any MLP writes. An MLP that writes as much is looked at
OUTLYING = 100  # times a row's median size, from which one of its input channels is an outlier
MOST = 32  # channels of one linear map


@torch.no_grad()
def first_rows(stack: Stack) -> Tensor:
    """Tokens from all over the vocabulary, each embedded as the first of its text: [N, 1, W]."""
    tokens = torch.linspace(0, stack.config.vocabulary - 1, PROBES).long()[:, None]
    return stack.embed(tokens, torch.zeros_like(tokens))


@torch.no_grad()
def outlying_channels(stack: Stack, x: Tensor) -> dict[Linear, Tensor]:
    """By linear map, from an exact pass over the `first_rows`."""
    inputs, found = stack.attention_inputs(torch.zeros(len(x), 1), AttentionMasks(None))[0], []
    for block in cast(Sequence[Block], stack.blocks):
        mlp, norm = block.mlp, block.attention_norm
        x = block.add(x, block.attention(block.before(x, norm), inputs, None)[0], norm)
        normed = block.before(x, block.mlp_norm)
        inner = (mlp.gate if mlp.gated else mlp.activation)(mlp.up(normed))
        change = mlp.down(inner)
        x = block.add(x, change, block.mlp_norm)
        found += [(change.abs().max(), *each) for each in ((mlp.up, normed), (mlp.down, inner))]
        for weight in block.parameters():
            release(weight)
    largest = max(written for written, _, _ in found)
    outliers = {linear: _outliers(read) for written, linear, read in found if written > MASSIVE * largest}
    return {linear: channels for linear, channels in outliers.items() if len(channels)}


def _outliers(x: Tensor) -> Tensor:
    sizes = x.abs().flatten(0, -2)
    sizes = (sizes / sizes.median(1, keepdim=True).values.clamp(min=1e-12)).amax(0)
    sizes, channels = sizes.topk(min(MOST, len(sizes) // 4))
    return channels[sizes > OUTLYING]
