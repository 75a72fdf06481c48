"""A `Stack` whose blocks run in ONNX Runtime. Embeddings and masks stay in PyTorch.

In int8 a difference in a sum's last bit can change how a value is rounded, and then grows with each layer. So a text's
keys always stand in the same slots, alone or in a batch, and padding only ever follows them. Its sums then have one
order, and its result is the same to the last bit.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hybrid.nn.config import Config
from hybrid.nn.layers import Block, UpdateCache
from hybrid.nn.rows import Rows
from hybrid.nn.stack import AttentionMasks, Stack, StackOutput
from hybrid.runtime.digests import digest
from hybrid.runtime.engine.linears import EngineLinears
from hybrid.runtime.engine.outliers import first_rows
from hybrid.runtime.engine.sessions import LazySession
from hybrid.runtime.quantising import rotation
from hybrid.runtime.threads import all_threads
from hybrid_kernels import Mask, RelativeBias

HIDDEN = -1e30  # added to the score of a key that a row may not see
MAX_PAIRS = 1024**2  # of a text's queries and keys. The engine holds all their scores, so past it PyTorch takes over
PASS_TOKENS = 768  # whose activations still fit a processor's cache
PADDING = 0.1  # the most that is added to a document for it to share a pass with a longer one


def cached_head_size(config: Config) -> int:
    """ONNX Runtime attends to a cache only if its heads' size is a multiple of 8."""
    return config.head_size + -config.head_size % 8


def value_rotation(config: Config) -> Tensor | None:
    """In int8, what turns the values that a stack caches.

    Attention only averages values, so rotating them in their weights saves rotating its result. An aligned decoder's
    must stay as they are, as it shares them with an encoder that may have run in PyTorch.
    """
    turn = rotation(config.heads * config.head_size)
    return turn if config.causal and config.head_size % len(turn) == 0 else None


class EngineStack(Stack):
    """A decoder's cache is only ever appended to, and a row attends to no slot after its own."""

    def __init__(self, stack: Stack, precision: str) -> None:
        super().__setstate__(vars(copy.copy(stack)))  # the same modules, where the constructor would make new ones
        parts = {"blocks": stack.blocks, "final_norm": stack.final_norm}
        weights = {name: weight for part in parts.items() for name, weight in part[1].named_parameters(part[0])}
        rows = first_rows(stack) if precision == "int8" and stack.config.causal and not stack.config.cross else None
        settings = stack.config, stack.decodes, list(weights), rows is not None and digest(rows)
        what = f"the {stack.config.layers} layers of {'a decoder' if stack.decodes else 'an encoder'}"
        self.session = LazySession(
            what, lambda converter: converter.stack(stack, rows), settings, weights.values(), precision
        )
        blocks = cast(Sequence[Block], stack.blocks)
        self.cross_kv = EngineLinears([block.cross.kv for block in blocks if stack.config.cross], precision)
        self.kinds = {"local" if block.local else "whole" for block in blocks}
        self.value_turn = value_rotation(stack.config) if precision == "int8" else None
        self._turns: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def new_cache(self, rows: int, slots: int, scratch: bool = False) -> Tensor:
        """[layers, 2, B, H, S, D]. In a `scratch` one, which serves one pass, all layers use the same memory.

        No slot is read before it is written, so none is cleared, and spare ones take no memory.
        """
        config, layers = self.config, 1 if scratch else self.config.layers
        if not self.decodes:
            cache = torch.empty(layers, 2, rows, slots, config.kv_heads, config.head_size).transpose(3, 4)
        elif cached_head_size(config) == config.head_size:
            cache = torch.empty(layers, 2, rows, config.kv_heads, slots, config.head_size)
        else:
            cache = torch.zeros(layers, 2, rows, config.kv_heads, slots, cached_head_size(config))
        return cache[..., : config.head_size].expand(config.layers, *[-1] * 5)

    def as_cached(self, kv: Tensor) -> Tensor:
        """Keys and values [layers, 2, H, S, D] of the plain stack, as this one would have written them."""
        if self.value_turn is None:
            return kv
        keys, values = kv.float().unbind(1)
        return torch.stack([keys, (values.unflatten(-1, (-1, len(self.value_turn))) @ self.value_turn).flatten(-2)], 1)

    def source_keys_and_values(self, source: Tensor) -> list[Tensor]:
        split = cast(Block, self.blocks[0]).cross.split_heads
        return [split(kv).transpose(2, 3).contiguous().transpose(2, 3) for kv in self.cross_kv(source)]

    def read(
        self, rows: Rows, keep: bool = False, types: Tensor | None = None, wanted: Tensor | None = None
    ) -> StackOutput:
        """Documents of like length share a pass, with a row each. Padding comes back as zeros."""
        batch, length = rows.tokens.shape
        opens = rows.columns == rows.start
        starts, lengths = opens.flatten().nonzero()[:, 0], (rows.end - rows.start)[opens]
        x = self.embed(rows.tokens, rows.positions, types).flatten(0, 1)
        asked = torch.ones(len(x), dtype=torch.bool) if wanted is None else wanted.flatten()
        hidden, kept = torch.zeros_like(x), self.new_cache(1, len(x) if keep else 0)[:, :, 0].zero_()

        for group in like_lengths(lengths.tolist()):
            ends = lengths[group, None]
            columns = torch.arange(max(2, ends.max().item()))[None]  # one row alone is multiplied in another order
            real, index = columns < ends, starts[group, None] + columns.minimum(ends - 1)
            masks, finishing = self.masks(columns, torch.zeros_like(ends), ends), real & asked[index]
            if columns.numel() ** 2 > MAX_PAIRS:
                with all_threads():
                    states, kv = super().forward(x[index], columns, masks, keep=keep, wanted=finishing)
            else:
                cache = self.new_cache(len(index), columns.numel(), scratch=not keep)
                states, kv = self.extend(self.bind(cache), x[index], columns, masks, columns, finishing), list(cache)
            hidden[index[finishing]] = states
            for whole, part in zip(kept, kv, strict=True) if keep else ():
                whole.transpose(1, 2)[:, index[real]] = part.transpose(2, 3)[:, real]

        kv = list(kept.unflatten(3, (batch, length)).transpose(2, 3)) if keep else []
        return StackOutput(hidden.view(batch, length, -1) if wanted is None else hidden[asked], kv)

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
        """A decoder's teacher-forced pass. Every entry of `source` is the encoder's output."""
        keys = max(x.shape[1], source[0].shape[1] if source else 0)
        if caches or keep or wanted is not None or x.shape[1] * keys > MAX_PAIRS:
            with all_threads():
                return super().forward(x, positions, masks, caches, source, keep, offset, wanted)
        cache = self.new_cache(len(x), x.shape[1], scratch=True)
        binding = self.bind(cache, self.source_keys_and_values(source[0]) if source else None)
        return StackOutput(self.extend(binding, x, positions, masks, torch.arange(x.shape[1])[None]), [])

    def after(self, past: Sequence[Tensor], x: Tensor, positions: Tensor, masks: AttentionMasks) -> Tensor:
        (batch, length, _), start = x.shape, past[0].shape[3]
        if length * (start + length) > MAX_PAIRS:
            with all_threads():
                return super().after(past, x, positions, masks)
        cache = self.new_cache(batch, start + length)
        for layer, kv in zip(cache, past, strict=True):
            layer[..., :start, :] = kv
        return self.extend(self.bind(cache), x, positions, masks, start + torch.arange(length)[None])

    def bind(self, cache: Tensor, source: Sequence[Tensor] | None = None) -> "Binding":
        return Binding(self.session(), cache, source or (), self.decodes)

    def extend(
        self,
        binding: "Binding",
        x: Tensor,
        positions: Tensor,
        masks: AttentionMasks,
        slots: Tensor,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """Run rows [B, L, W], and keep their keys and values at `slots` [B or 1, L], which follow one another.

        Gives [N, W] for the rows that are `wanted`. The inputs are made in NumPy: a pass leaves the processor's caches
        cold, and each of PyTorch's operations then takes several times as long as one of NumPy's.
        """
        (batch, length, _), config, last_slots = x.shape, self.config, slots.numpy()[:, -1]
        keys = int(last_slots.max()) + 1
        chosen = np.arange(batch * length) if wanted is None else np.flatnonzero(wanted.numpy())
        inputs = {"x": x.detach().numpy(), "wanted": (chosen if len(chosen) else np.zeros(1)).astype(np.int64)}
        if self.decodes:
            inputs["last slot"], inputs["rows"] = (np.full(batch, each, np.int32) for each in (last_slots, length))
            inputs["slots"] = np.array([keys], np.int32)

        bias = None
        if config.positions == "relative":
            bias = RelativeBias(self.distances.weight, not config.causal, config.max_distance, int(slots[0, 0]))
        for kind, mask, theta in ("whole", masks.whole, config.theta), ("local", masks.local, config.local_theta):
            if kind in self.kinds:
                inputs[f"{kind} mask"] = _addend(mask, bias, length, keys)
            if kind in self.kinds and config.positions == "rotary":
                inputs["positions"] = np.full((batch, length), positions.numpy(), np.int64)
                inputs[f"{kind} cos"], inputs[f"{kind} sin"] = self.turns(theta, max(keys, inputs["positions"].max()))
        if binding.source:
            sources, _, source_keys, _ = binding.source[0].shape[1:]
            inputs["source mask"] = _addend(masks.source, None, batch * length // sources, source_keys)
            inputs["by source"] = np.array([sources, -1, config.heads * config.head_size], np.int64)
            inputs["by row"] = np.array([batch, length, -1], np.int64)

        hidden = np.empty((1, len(inputs["wanted"]), config.width), np.float32)
        binding.run(inputs, hidden)
        return torch.from_numpy(hidden.reshape(x.shape) if wanted is None else hidden[0, : len(chosen)])

    def turns(self, theta: float, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The cosines and sines [P, D / 2] of the rotary angles, at least as far as this position."""
        tables = self._turns.get(theta)
        if tables is None or position >= len(tables[0]):
            angles = self.angles(torch.arange(2 * position + 256), theta)
            tables = self._turns[theta] = angles.cos().numpy(), angles.sin().numpy()
        return tables


class Binding:
    """A graph's hold on a KV cache, which it writes in place, and on a source's keys and values."""

    def __init__(self, session: Any, cache: Tensor, source: Sequence[Tensor], decodes: bool) -> None:
        self.session, self.cache, self.source = session, cache, source
        self.io = session.io_binding()
        for index, part in enumerate(("keys", "values")):
            memory = cache[0, index]
            if decodes:  # with any padding of its heads
                memory = memory.as_strided((*memory.shape[:3], memory.stride(2)), memory.stride())
            *place, first = _place(memory if decodes else memory.transpose(1, 2).flatten(2))
            for layer in range(len(cache)):
                address = first + layer * cache.stride(0) * cache.itemsize
                self.io.bind_output(f"new {part} {layer}", *place, address)
                if decodes:
                    self.io.bind_input(f"{part} {layer}", *place, address)
            for layer, kv in enumerate(source):
                self.io.bind_input(
                    f"source {part} {layer}", *_place(kv[index].transpose(1, 2).view(*kv.shape[1::2], -1))
                )

    def run(self, inputs: dict[str, np.ndarray], hidden: np.ndarray) -> None:
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        for name, array in inputs.items():
            self.io.bind_cpu_input(name, array)
        self.io.bind_output("hidden", "cpu", 0, np.float32, hidden.shape, hidden.ctypes.data)
        self.session.run_with_iobinding(self.io)


def like_lengths(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The indices of documents that can share a pass."""
    group: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[group[0]] if group else 0
        padding = (longest - lengths[index]) * len(group)  # a pass of few rows is bound by memory, and has room
        if group and (longest * (len(group) + 1) > PASS_TOKENS or padding > PADDING * PASS_TOKENS):
            yield group
            group = []
        group.append(index)
    if group:
        yield group


def _place(tensor: Tensor) -> tuple[str, int, type, tuple[int, ...], int]:
    """Where a tensor lies, as ONNX Runtime is told it. With only its address, any other layout would be misread."""
    assert tensor.is_contiguous() and tensor.dtype == torch.float32
    return "cpu", 0, np.float32, tensor.shape, tensor.data_ptr()


def _addend(mask: Mask | Tensor | None, bias: RelativeBias | None, queries: int, keys: int) -> np.ndarray:
    """What attention adds to its scores, [B or 1, H or 1, Lq, Lk]."""
    addend = np.zeros((1, 1, queries, keys), np.float32) if bias is None else bias.dense(queries, keys).numpy()
    if mask is None:
        return addend
    visible = mask.dense(keys).numpy()[:, None] if isinstance(mask, Mask) else mask.numpy()[..., :keys]
    return np.where(visible, addend, np.float32(HIDDEN))
