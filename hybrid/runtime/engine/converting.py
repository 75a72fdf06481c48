"""A stack's blocks, or a linear map, as a graph. It mirrors `nn/layers.py`, and reads the same modules.

A change to what is written here needs a higher `FORMAT` in `sessions.py`, or cached graphs would stay in use.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hybrid.nn.config import Config
from hybrid.nn.layers import ALIASES, Block, SelfAttention
from hybrid.nn.linear import Linear
from hybrid.nn.stack import Stack
from hybrid.runtime.digests import release
from hybrid.runtime.engine.graph import COUNT, INDEX, Graph
from hybrid.runtime.engine.outliers import outlying_channels
from hybrid.runtime.engine.stack import cached_head_size, value_rotation
from hybrid.runtime.quantising import quantised, rotation

ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gelu": ("Gelu", {}),
    "gelu_new": ("Gelu", {"approximate": "tanh"}),
    "gelu_pytorch_tanh": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "silu": ("com.microsoft.QuickGelu", {"alpha": 1.0}),
}
ACTIVATIONS |= {alias: ACTIVATIONS[name] for alias, name in ALIASES.items()}


class Converter:
    """`bits` is the size of the linear maps' weights: 32 for float32, and 8 or 7 for int8. Rows are [B, L, W]."""

    def __init__(self, graph: Graph, bits: int) -> None:
        self.graph, self.bits = graph, bits
        self.outliers: dict[Linear, Tensor] = {}  # input channels that stay in float32

    def linears(self, linears: Sequence[Linear]) -> None:
        """From the input `x` to the outputs `y0`, `y1` and so on."""
        x = self.graph.input("x")
        for index, linear in enumerate(linears):
            self.graph.output(f"y{index}", "Identity", self.linear(x, linear))

    def stack(self, stack: Stack, first_rows: Tensor | None) -> None:
        """From embedded rows `x` to `hidden`, the last states of the rows whose flat indices are `wanted`.

        `whole mask` and `local mask` are added to the scores. An encoder's layer n gives `new keys n` and `new values
        n`, [B, L, H·D]. A decoder's writes them into `keys n` and `values n`, [B, H, S, D], in the slots up to each
        text's `last slot`, and attends no further. `rows` is L for each text, and `slots` is the masks' width.
        `first_rows` are a causal model's: see `outliers.py`.
        """
        graph, config = self.graph, stack.config
        if first_rows is not None:
            self.outliers = outlying_channels(stack, first_rows)
        x, wanted = graph.input("x"), graph.input("wanted", INDEX)
        for name in ("last slot", "rows", "slots") if stack.decodes else ():
            graph.input(name, COUNT)
        for kind in sorted({"local" if block.local else "whole" for block in stack.blocks}):
            graph.input(f"{kind} mask")
            for part in ("cos", "sin") if config.positions == "rotary" else ():
                graph.input(f"{kind} {part}")
        if config.positions == "rotary":
            graph.input("positions", INDEX)
        if config.cross:
            graph.input("source mask")
            graph.input("by source", INDEX)
            graph.input("by row", INDEX)

        for index, block in enumerate(cast(Sequence[Block], stack.blocks)):
            change = self.self_attention(self.before(x, block, block.attention_norm), stack, index)
            x = self.add(x, change, block, block.attention_norm)
            if config.cross:
                change = self.cross_attention(self.before(x, block, block.cross_norm), stack, index)
                x = self.add(x, change, block, block.cross_norm)
            if index == config.layers - 1:
                x = graph.op("Gather", self.reshape(x, 1, -1, config.width), wanted, axis=1)
            x = self.add(x, self.mlp(self.before(x, block, block.mlp_norm), stack, index), block, block.mlp_norm)
        graph.output("hidden", "Identity", self.norm(x, stack.final_norm))

    def before(self, x: str, block: Block, norm: nn.Module) -> str:
        return self.norm(x, norm) if block.pre_norm else x

    def add(self, x: str, change: str, block: Block, norm: nn.Module) -> str:
        x = self.graph.op("Add", x, change)
        return x if block.pre_norm else self.norm(x, norm)

    def norm(self, x: str, norm: nn.Module) -> str:
        if isinstance(norm, nn.Identity):
            return x
        op = "RMSNormalization" if isinstance(norm, nn.RMSNorm) else "LayerNormalization"
        return self.graph.op(op, x, *map(self.graph.constant, norm.parameters()), epsilon=norm.eps)

    def self_attention(self, x: str, stack: Stack, index: int) -> str:
        graph, config, block = self.graph, stack.config, cast(Block, stack.blocks[index])
        kind, attention = "local" if block.local else "whole", block.attention
        turn = value_rotation(config) if self.bits < 32 else None
        qkv = self.linear(x, attention.qkv if turn is None else _with_rotated_values(attention, turn))
        if rotated := turn is not None:
            release(attention.qkv.weight)
        if stack.decodes:
            mixed = self.attend_to_cache(qkv, kind, stack, index)
        else:
            q, k, v = self.queries_keys_values(qkv, kind, config)
            k, v = graph.output(f"new keys {index}", "Identity", k), graph.output(f"new values {index}", "Identity", v)
            mixed = self.attend(q, k, v, f"{kind} mask", stack, attention.scale)
        return self.linear(mixed, attention.out, rotated)

    def queries_keys_values(self, qkv: str, kind: str, config: Config) -> list[str]:
        heads = config.heads, config.kv_heads, config.kv_heads
        q, k, v = self.graph.split(qkv, [count * config.head_size for count in heads])
        if config.positions == "rotary":
            angles = f"{kind} cos", f"{kind} sin", "positions"
            q = self.graph.op("RotaryEmbedding", q, *angles, num_heads=config.heads)
            k = self.graph.op("RotaryEmbedding", k, *angles, num_heads=config.kv_heads)
        return [q, k, v]

    def attend_to_cache(self, qkv: str, kind: str, stack: Stack, index: int) -> str:
        """The caller binds the new keys and values to the memory of the old, so the cache is written in place.

        The one operator also splits heads and turns them by their positions, if their size is a multiple of 16.
        """
        graph, config = self.graph, stack.config
        size, cached = config.head_size, cached_head_size(config)
        parts, turns = [qkv, "", ""], config.positions == "rotary"  # "" leaves an input out
        if size % 16:
            parts = [self.resize_heads(each, size, cached) for each in self.queries_keys_values(qkv, kind, config)]
            turns = False
        angles = [f"{kind} cos", f"{kind} sin", "positions"] if turns else [""] * 3
        cache = [graph.input(f"keys {index}"), graph.input(f"values {index}")]
        mixed = graph.updating(
            "com.microsoft.GroupQueryAttention",
            [*parts, *cache, "last slot", "slots", *angles, f"{kind} mask", *[""] * 5, "rows"],
            [f"new {name}" for name in cache],
            num_heads=config.heads,
            kv_num_heads=config.kv_heads,
            scale=cast(Block, stack.blocks[index]).attention.scale or size**-0.5,
            do_rotary=int(turns),
        )
        return self.resize_heads(mixed, cached, size)

    def resize_heads(self, x: str, old: int, new: int) -> str:
        """Pad each head with zeros, or cut them off again."""
        if old == new:
            return x
        x = self.graph.op("Pad", self.reshape(x, 0, 0, -1, old), self.graph.constant([0] * 7 + [new - old]))
        return self.reshape(x, 0, 0, -1)

    def cross_attention(self, x: str, stack: Stack, index: int) -> str:
        """A source's beams lie along the query axis, so that they share its keys."""
        graph, cross = self.graph, cast(Block, stack.blocks[index]).cross
        q = graph.op("Reshape", self.linear(x, cross.q), "by source")
        k, v = graph.input(f"source keys {index}"), graph.input(f"source values {index}")
        mixed = self.attend(q, k, v, "source mask", stack, cross.scale)
        return self.linear(graph.op("Reshape", mixed, "by row"), cross.out)

    def attend(self, q: str, k: str, v: str, mask: str, stack: Stack, scale: float | None) -> str:
        heads = {"q_num_heads": stack.config.heads, "kv_num_heads": stack.config.kv_heads}
        return self.graph.op("Attention", q, k, v, mask, **heads, scale=scale or stack.config.head_size**-0.5)

    def mlp(self, x: str, stack: Stack, index: int) -> str:
        graph, config, mlp = self.graph, stack.config, cast(Block, stack.blocks[index]).mlp
        activation, attributes = ACTIVATIONS[config.activation]
        x = self.linear(x, mlp.up)
        if config.gated:
            x, gate = graph.split(x, [config.inner] * 2)
            return self.linear(graph.op("Mul", graph.op(activation, x, **attributes), gate), mlp.down)
        return self.linear(graph.op(activation, x, **attributes), mlp.down)

    def linear(self, x: str, linear: Linear, rotated: bool = False) -> str:
        graph, weight = self.graph, linear.folded()
        if self.bits == 32:
            y = graph.op("MatMul", x, graph.weight(weight.float().T))
        elif linear in self.outliers:
            y = self.mixed_product(x, weight, self.outliers[linear])
        else:
            y = self.quantised_product(x, weight, rotated)
        release(linear.weight)
        return y if linear.bias is None else graph.op("Add", y, graph.constant(linear.bias))

    def mixed_product(self, x: str, weight: Tensor, outliers: Tensor) -> str:
        graph, others = self.graph, torch.ones(weight.shape[1]).index_fill(0, outliers, 0)
        rough = self.quantised_product(graph.op("Mul", x, graph.constant(others)), weight * others.to(weight.dtype))
        exact = graph.op("Gather", x, graph.constant(outliers), axis=2)
        return graph.op("Add", rough, graph.op("MatMul", exact, graph.weight(weight[:, outliers].float().T)))

    def quantised_product(self, x: str, weight: Tensor, rotated: bool = False) -> str:
        """Each row of `x` has a scale of its own, so that no text's result depends on another's."""
        graph, turn = self.graph, rotation(weight.shape[1])
        if not rotated:
            x = graph.op("MatMul", self.reshape(x, 0, 0, -1, len(turn)), graph.constant(turn))
            x = self.reshape(x, 0, 0, weight.shape[1])
        sizes, zero = graph.op("ReduceMax", graph.op("Abs", x), graph.constant([-1])), graph.constant(np.uint8(128))
        x = graph.op("QuantizeLinear", graph.op("Div", x, sizes), graph.constant(np.float32(1 / 127)), zero)

        integers, scales = quantised(weight, turn, self.bits)
        weights = graph.weight(integers)
        return graph.op("com.microsoft.MatMulIntegerToFloat", x, weights, sizes, graph.constant(scales / 127), zero)

    def reshape(self, x: str, *shape: int) -> str:
        """A 0 keeps that axis as it is."""
        return self.graph.op("Reshape", x, self.graph.constant(shape))


@torch.no_grad()
def _with_rotated_values(attention: SelfAttention, turn: Tensor) -> Linear:
    """A copy of its `qkv`, whose values come out as `quantised_product` would rotate them."""
    qkv, values = attention.qkv, attention.kv_heads * attention.head_size

    def rotated(rows: Tensor) -> nn.Parameter:
        own = turn.T @ rows[-values:].float().reshape(values // len(turn), len(turn), -1)
        return nn.Parameter(torch.cat([rows[:-values].float(), own.view_as(rows[-values:])]), requires_grad=False)

    with torch.device("meta"):
        copy = Linear(qkv.in_features, qkv.out_features, bias=False)
    copy.weight = rotated(qkv.folded())
    if qkv.bias is not None:
        copy.bias = rotated(qkv.bias)
    return copy
