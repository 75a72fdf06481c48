"""The public span functions: they check their arguments and choose a backend."""

from typing import NamedTuple

import torch
from torch import Tensor

from hybrid_kernels.backends import describe, resolve
from hybrid_kernels.spans import ops
from hybrid_kernels.spans.counts import check_rates, corrupted_widths, span_counts
from hybrid_kernels.spans.selfcheck import check_spans

_INTEGERS = (torch.int32, torch.int64)


class Corrupted(NamedTuple):
    """T5's sources and targets. A row's documents follow one another, and padding follows the last."""

    inputs: Tensor
    targets: Tensor
    input_lengths: Tensor
    target_lengths: Tensor


def draw_spans(
    lengths: Tensor,
    seeds: Tensor,
    width: int,
    density: float = 0.15,
    mean_span: float = 3.0,
    word_starts: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Choose the spans to hide in each document, uniformly among the arrangements in which none touch.

    A document's draw depends only on its seed, length and word starts, and is the same on every backend.
    `span_counts` says how much it hides. A document of one unit hides nothing.

    Args:
        lengths: [B] for one document a row, or [B, N] for N documents packed from each row's start. Zeros are allowed.
        seeds: int64, one for each length.
        width: L, the length of a row.
        word_starts: bool [B, L]. With it, whole words are counted and hidden. A document's first token starts a word.

    Returns:
        int32 [B, L]: 0 at kept tokens and padding, and 1, 2, … in each document's first, second, … span.
    """
    check_rates(density, mean_span)
    _check_documents(lengths, seeds, width, word_starts)
    backend = resolve(backend, lengths.device, check_spans)
    return ops.draw(_packed(lengths), _packed(seeds), width, density, mean_span, word_starts, backend)


def corrupt_spans(
    tokens: Tensor,
    lengths: Tensor,
    density: float = 0.15,
    mean_span: float = 3.0,
    first_sentinel: int = 32099,
    eos: int = 1,
    pad: int = 0,
    seed: int = 0,
    backend: str = "auto",
    *,
    seeds: Tensor | None = None,
    word_starts: Tensor | None = None,
    sentinels: int | None = 100,
    target_pad: int | None = None,
) -> Corrupted:
    """Draw spans, and lay out T5's source (a sentinel for each span) and target (each sentinel, then its span).

    Sentinels count down from `first_sentinel` in each document, and both sides of a document end with `eos`.
    An empty document stays empty. The results' widths depend on no tensor's values, so the host never waits.

    Args:
        tokens: [B, L], without EOS.
        lengths: [B] or [B, N], as in `draw_spans`. The lengths returned have the same shape.
        seed: gives each document a seed of its own, by its place in the batch.
        seeds: each document's seed, in place of `seed`, for draws that don't depend on the batch.
        word_starts: bool [B, L], to hide whole words.
        sentinels: how many the vocabulary has. Rows long enough to need more are refused, since the ids below the
            sentinels are ordinary tokens. None allows any row, for packed documents that you know to be short.
        target_pad: pads the targets if given; −100 makes them labels.
    """
    if not isinstance(tokens, Tensor) or tokens.ndim != 2 or tokens.dtype not in _INTEGERS:
        raise ValueError(f"tokens must be an int32 or int64 tensor [B, L], not {describe(tokens)}")
    width = tokens.shape[1]
    _check_documents(lengths, seeds, width, word_starts)
    if lengths.shape[0] != tokens.shape[0] or lengths.device != tokens.device:
        raise ValueError(f"lengths must have a row for each of tokens' ({describe(tokens)}), not {describe(lengths)}")
    available = first_sentinel + 1 if sentinels is None else min(sentinels, first_sentinel + 1)
    if (needed := span_counts(width, density, mean_span)[1]) > available:
        raise ValueError(
            f"a document of {width} tokens has {needed} spans, but there are {available} sentinels from "
            f"first_sentinel={first_sentinel} down: shorten the rows, lower density or raise mean_span. Give "
            "`sentinels` if the vocabulary has more, or sentinels=None for packed rows of short documents"
        )

    backend = resolve(backend, tokens.device, check_spans)
    packed = _packed(lengths)
    seeds = ops.seeds_by_place(packed, seed % (2**63 - 1)) if seeds is None else _packed(seeds)
    spans = ops.draw(packed, seeds, width, density, mean_span, word_starts, backend)
    widths = list(corrupted_widths(width, packed.shape[1], density, mean_span, words=word_starts is not None))
    pads = [pad, pad if target_pad is None else target_pad]
    inputs, targets, *sizes = ops.lay_out(tokens, packed, spans, widths, first_sentinel, eos, pads, backend)
    return Corrupted(inputs, targets, sizes[0].view(lengths.shape), sizes[1].view(lengths.shape))


def _packed(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values


def _check_documents(lengths: Tensor, seeds: Tensor | None, width: int, word_starts: Tensor | None) -> None:
    if not isinstance(lengths, Tensor) or lengths.ndim not in (1, 2) or lengths.dtype not in _INTEGERS:
        raise ValueError(f"lengths must be an int32 or int64 tensor [B] or [B, N], not {describe(lengths)}")
    if not 0 <= width <= 2**29:
        raise ValueError(f"width must be between 0 and 2**29, not {width}")
    for name, value, dtype, shape in (
        ("seeds", seeds, torch.int64, lengths.shape),
        ("word_starts", word_starts, torch.bool, (lengths.shape[0], width)),
    ):
        if value is None:
            continue
        if not isinstance(value, Tensor) or (value.dtype, value.shape, value.device) != (dtype, shape, lengths.device):
            raise ValueError(f"{name} must be {dtype} {list(shape)} on {lengths.device}, not {describe(value)}")
