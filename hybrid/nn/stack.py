"""The transformer: embeddings, a stack of blocks, and the head that turns its output into logits."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hybrid.nn.config import Config
from hybrid.nn.layers import ACTIVATIONS, AttentionInputs, Block, Dropout, UpdateCache, make_norm
from hybrid.nn.linear import Linear
from hybrid.nn.rows import Rows, spans
from hybrid_kernels import Mask, RelativeBias, prepare_bias, prepare_mask


class StackOutput(NamedTuple):
    hidden: Tensor  # [B, L, W]
    kv: list[Tensor]  # if they were kept, each layer's keys and values, [2, B, H, L, D]


class AttentionMasks(NamedTuple):
    """For the layers that see everything, for the local ones, and for cross-attention. None hides nothing.

    With a KV cache, a mask that intervals can't express may be a tensor [B, 1, L, S], true where a row sees a key.
    """

    whole: Mask | Tensor | None
    local: Mask | Tensor | None = None
    source: Mask | None = None


class Stack(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.decodes = config.causal  # whether no row ever attends to a later one
        self.backend = "auto"
        self.checkpointing = False
        width = config.embedding_width or config.width
        self.tokens = nn.Embedding(config.vocabulary, width)
        if config.learns_positions:
            self.positions = nn.Embedding(config.max_length + config.position_offset, width)
        if config.positions == "relative":
            self.distances = nn.Embedding(config.buckets, config.heads)
        if config.token_types:
            self.types = nn.Embedding(config.token_types, width)
        self.embedding_norm = make_norm(config, width) if config.embedding_norm else nn.Identity()
        self.widening = Linear(width, config.width, bias=True) if config.embedding_width else nn.Identity()
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config, index) for index in range(config.layers))
        self.final_norm = make_norm(config) if config.pre_norm else nn.Identity()
        self.final_dropout = Dropout(config.final_dropout)

    @property
    def dtype(self) -> torch.dtype:
        """Of its activations. Its frozen matrices may be narrower."""
        return next(cast(Block, self.blocks[0]).mlp_norm.parameters()).dtype

    def embed(self, tokens: Tensor, positions: Tensor, types: Tensor | None = None) -> Tensor:
        x = _scaled(self.tokens(tokens).to(self.dtype), self.config.embedding_scale)
        if self.config.token_types:
            x = x + (self.types.weight[0] if types is None else self.types(types))
        if self.config.learns_positions:
            x = x + self.positions(positions + self.config.position_offset)
        return self.widening(self.dropout(self.embedding_norm(x))).to(x.dtype)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        masks: AttentionMasks,
        caches: Sequence[UpdateCache] | None = None,
        source: Sequence[Tensor] | None = None,
        keep: bool = False,
        offset: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> StackOutput:
        """Run embedded rows [B, L, W] through the blocks.

        `caches` and `source` have an entry for each block. The rows are the last of their keys, or start at `offset`.
        With `wanted` [B, L], only the rows where it is true finish the last block and come back, as [N, W].
        """
        if caches is None:
            self.plan(x, masks, source)
        return self.run(x, self.attention_inputs(positions, masks, offset), caches, source, keep, wanted)

    def after(self, past: Sequence[Tensor], x: Tensor, positions: Tensor, masks: AttentionMasks) -> Tensor:
        """Run rows whose keys and values follow each layer's `past` ones."""
        return self(x, positions, masks, [partial(_following, kv) for kv in past]).hidden

    def source_keys_and_values(self, source: Tensor) -> list[Tensor]:
        """What each block's cross-attention makes of an encoder's output."""
        return [block.cross.keys_and_values(source) for block in cast(Sequence[Block], self.blocks)]

    def plan(self, x: Tensor, masks: AttentionMasks, source: Sequence[Tensor] | None) -> None:
        """Plan the masks' tiles ahead of the blocks, which can't share that work once each is compiled on its own."""
        length, kind = x.shape[1], x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        for mask, keys in zip(masks, (length, length, 0 if source is None else source[0].shape[-2]), strict=True):
            if isinstance(mask, Mask):
                prepare_mask(mask, length, keys, self.config.head_size, dtype, self.backend)

    def attention_inputs(
        self, positions: Tensor, masks: AttentionMasks, offset: Tensor | None = None
    ) -> list[AttentionInputs]:
        """For the layers that see everything, and then for the local ones, if there are any."""
        config, bias = self.config, None
        if config.positions == "relative":
            bias = RelativeBias(self.distances.weight, not config.causal, config.max_distance, offset)
            bias = prepare_bias(bias, self.backend)
        kinds = [(masks.whole, config.theta), (masks.local, config.local_theta)][: 2 if config.local_layers else 1]
        return [
            AttentionInputs(mask, bias, self.rotation(positions, theta), masks.source, self.backend)
            for mask, theta in kinds
        ]

    def run(
        self,
        x: Tensor,
        attention_inputs: Sequence[AttentionInputs],
        caches: Sequence[UpdateCache] | None,
        source: Sequence[Tensor] | None,
        keep: bool = False,
        wanted: Tensor | None = None,
    ) -> StackOutput:
        kept = []
        for index, block in enumerate(cast(Sequence[Block], self.blocks)):
            cache, crossed = None if caches is None else caches[index], None if source is None else source[index]
            inputs = x, attention_inputs[1 if block.local else 0], cache, crossed
            only = wanted if index == self.config.layers - 1 else None
            if self.checkpointing and self.training:
                x, kv = checkpoint(block, *inputs, only, keep, use_reentrant=False)
            else:
                x, kv = block(*inputs, only, keep)
            if keep:
                kept.append(kv)
        return StackOutput(self.final_dropout(self.final_norm(x)), kept)

    def read(
        self, rows: Rows, keep: bool = False, types: Tensor | None = None, wanted: Tensor | None = None
    ) -> StackOutput:
        """Run whole documents, each seeing only itself."""
        positions = rows.positions
        masks = self.masks(rows.columns, rows.start, rows.end)
        return self(self.embed(rows.tokens, positions, types), positions, masks, keep=keep, wanted=wanted)

    def masks(self, columns: Tensor, start: Tensor, end: Tensor, source: Mask | None = None) -> AttentionMasks:
        """For rows at `columns` of documents that run from `start` to `end`."""
        if self.config.causal:
            end = torch.minimum(end, columns + 1)
        local = spans(self.near(columns, start, end)) if self.config.local_layers else None
        return AttentionMasks(spans((torch.minimum(start, end), end)), local, source)

    def near(self, columns: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        """The part of each interval that a local layer sees from `columns`."""
        end = torch.minimum(end, columns + self.config.window + 1)
        return torch.maximum(start, columns - self.config.window).minimum(end), end

    def rotation(self, positions: Tensor, theta: float) -> tuple[Tensor, ...]:
        """Cosines and signed sines, [query groups + 2, B, 1, L, D], that turn queries and keys, but not values."""
        if self.config.positions != "rotary":
            return ()
        angles = self.angles(positions, theta)[:, None]
        angles = torch.stack([*[angles] * (self.config.query_groups + 1), torch.zeros_like(angles)])
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)

    def angles(self, positions: Tensor, theta: float) -> Tensor:
        """[B, L] → [B, L, D / 2]"""
        size = self.config.head_size
        rates = 1 / theta ** (torch.arange(0, size, 2, device=positions.device) / size)
        if scaling := self.config.rope_scaling:
            turns = rates * scaling.original_length / math.tau
            kept = ((turns - scaling.low) / (scaling.high - scaling.low)).clamp(0, 1)
            rates = rates * (kept + (1 - kept) / scaling.factor)
        return positions[..., None] * rates


class Head(nn.Module):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        config = self.config = stack.config
        width = config.embedding_width or config.width
        if config.head_transform:
            bias = config.bias if config.head_dense_bias is None else config.head_dense_bias
            self.dense = Linear(config.width, width, bias)
            self.norm = make_norm(config, width)
        self.out = Linear(width, config.vocabulary, config.head_bias)
        if config.tied:
            self.out.weight = cast(nn.Parameter, stack.tokens.weight)

    def features(self, hidden: Tensor) -> Tensor:
        """What the output layer reads. The loss takes these, and never holds all the logits."""
        if self.config.head_transform:
            activation = ACTIVATIONS[self.config.head_activation or self.config.activation]
            hidden = self.norm(activation(self.dense(hidden)).to(hidden.dtype))
        return _scaled(hidden, self.config.head_scale)

    def projection(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The features, and the output layer's weight and bias, in types that can be multiplied."""
        features, weight = self.features(hidden), self.out.weight
        if not torch.is_autocast_enabled(hidden.device.type):
            return features, weight.to(features.dtype), self.out.bias
        return features, weight, self.out.bias

    def forward(self, hidden: Tensor) -> Tensor:
        return self.out(self.features(hidden)).float()


def _following(past: Tensor, kv: Tensor) -> Tensor:
    return torch.cat([past, kv], 3)


def _scaled(x: Tensor, scale: float) -> Tensor:
    """Most families' scales are 1, and in a decoding step every kernel counts."""
    return x if scale == 1 else x * scale
