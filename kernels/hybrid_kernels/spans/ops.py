"""Span corruption as `torch.library` ops. Lengths and seeds are [B, N] here, and `backend` is already resolved."""

from types import ModuleType

import torch
from torch import Tensor

from hybrid_kernels.spans import reference

_PLACE_STRIDE = 0x9E3779B97


def implementation(backend: str) -> ModuleType:
    if backend != "triton":
        return reference
    from hybrid_kernels.spans import kernels

    return kernels


def _check_lengths(lengths: Tensor, width: int) -> None:
    """Reading a GPU's values would stall the host, so there the lengths are clamped to the row instead."""
    if not lengths.is_cpu or not lengths.numel():
        return
    if (least := int(lengths.min())) < 0:
        raise ValueError(f"lengths must not be negative, but one is {least}")
    if (most := int(lengths.clamp(max=2**31 - 1).sum(1).max())) > width:
        raise ValueError(f"lengths must fit in rows of {width} tokens, but one row's come to {most}")


@torch.library.custom_op("hybrid_kernels::span_seeds", mutates_args=())
def seeds_by_place(lengths: Tensor, seed: int) -> Tensor:
    """A seed for each length. It is an op because Inductor's Triton code would take the stride for a 32-bit index.

    Places lie far apart, as `seed + place` would give the next step this step's draws, one row up.
    """
    places = torch.arange(lengths.numel(), device=lengths.device).view(lengths.shape)
    return places * _PLACE_STRIDE ^ seed


@seeds_by_place.register_fake
def _seeds_shape(lengths: Tensor, seed: int) -> Tensor:
    return lengths.new_empty(lengths.shape, dtype=torch.int64)


@torch.library.custom_op("hybrid_kernels::draw_spans", mutates_args=())
def draw(
    lengths: Tensor,
    seeds: Tensor,
    width: int,
    density: float,
    mean_span: float,
    word_starts: Tensor | None,
    backend: str,
) -> Tensor:
    _check_lengths(lengths, width)
    return implementation(backend).draw(lengths, seeds, width, density, mean_span, word_starts).contiguous()


@draw.register_fake
def _draw_shape(lengths: Tensor, seeds: Tensor, width: int, *_: object) -> Tensor:
    return lengths.new_empty(lengths.shape[0], width, dtype=torch.int32)


@torch.library.custom_op("hybrid_kernels::lay_out_spans", mutates_args=())
def lay_out(
    tokens: Tensor,
    lengths: Tensor,
    spans: Tensor,
    widths: list[int],
    first_sentinel: int,
    eos: int,
    pads: list[int],
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return implementation(backend).lay_out(tokens, lengths, spans, widths, first_sentinel, eos, pads)


@lay_out.register_fake
def _lay_out_shapes(
    tokens: Tensor, lengths: Tensor, spans: Tensor, widths: list[int], *_: object
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    inputs, targets = (tokens.new_empty(tokens.shape[0], width) for width in widths)
    input_lengths, target_lengths = (lengths.new_empty(lengths.shape, dtype=torch.int32) for _ in widths)
    return inputs, targets, input_lengths, target_lengths
