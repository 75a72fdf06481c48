"""Span corruption for a training loop: documents on the host in, one packed source and target on the device out.

The host knows each result's length from the document's, so it says where every document goes, and never waits.
This module needs NumPy, so the package, which imports with torch alone, doesn't import it.
"""

import struct
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hybrid_kernels.backends import resolve
from hybrid_kernels.spans import ops
from hybrid_kernels.spans.counts import check_rates
from hybrid_kernels.spans.functions import Corrupted

Integers = Sequence[int] | np.ndarray


def corrupt_documents(
    documents: Sequence[Integers],
    seeds: Integers,
    sentinels: Integers,
    density: float = 0.15,
    mean_span: float = 3.0,
    *,
    opening: Sequence[int] = (),
    closing: Sequence[int] = (1,),
    eos: int = 1,
    device: torch.device | str = "cpu",
    backend: str = "auto",
) -> Corrupted:
    """T5's sources [S] and targets [T], end to end with no padding, and their lengths [N], all int64 on `device`.

    The spans are those of `draw_spans`. Every document, even an empty one, gets `opening`, `closing` and `eos`.

    Args:
        documents: N runs of tokens, without EOS. NumPy arrays are read faster than lists.
        seeds: one for each document.
        sentinels: the tokens that stand for a document's first, second, … span.
        opening: the tokens before each source, such as BERT's [CLS].
        closing: the tokens after each source.
        eos: the token after each target.
    """
    check_rates(density, mean_span)
    if not len(documents) or len(seeds) != len(documents):
        raise ValueError(f"give one document or more, and a seed for each, not {len(documents)} and {len(seeds)}")
    lengths = np.array([len(document) for document in documents], np.int64)
    noise, spans = _span_counts(lengths, density, mean_span)
    if (needed := spans.max()) > len(sentinels):
        raise ValueError(
            f"a document of {lengths[spans.argmax()]} tokens has {needed} spans, but there are {len(sentinels)} "
            "sentinels: shorten the documents, lower density or raise mean_span"
        )
    # A row each for the documents, their sources and their targets.
    sizes = np.array([lengths, lengths - noise + spans + (len(opening) + len(closing)), noise + spans + 1])
    ends = sizes.cumsum(1)
    width, source_width, target_width = ends[:, -1].tolist()
    if max(width, source_width, target_width) > 2**29:
        raise ValueError(f"the documents have {width} tokens, and a batch holds at most 2**29")

    device = torch.device(device)
    implementation = ops.implementation(resolve(backend, device, check_packed))
    markers = [*opening, *closing, *sentinels[:needed]]
    groups = *([row] for row in sizes), [ends.ravel()], [seeds], [markers], documents
    counts, source_lengths, target_lengths, bounds, keys, marks, tokens = _upload(groups, device)
    numbers = implementation.draw(counts[None], keys[None], width, density, mean_span, None)
    frame, widths = (len(opening), len(closing), eos), (source_width, target_width)
    source, target = implementation.lay_out_packed(tokens, numbers, bounds, marks, frame, widths)
    return Corrupted(source, target, source_lengths, target_lengths)


def check_packed(device: torch.device) -> None:
    """What `backend="auto"` runs before it trusts the kernels on a GPU."""
    documents, seeds = [range(2, 2 + length) for length in (1100, 0, 70, 1, 2)], range(2**40, 2**40 + 5)
    ours, expected = (
        corrupt_documents(documents, seeds, range(5000, 5100), opening=[0], device=device, backend=backend)
        for backend in ("triton", "reference")
    )
    if not all(map(torch.equal, ours, expected)):
        raise RuntimeError("the span kernels' packed sources and targets differ from the reference's")


def _span_counts(lengths: np.ndarray, density: float, mean_span: float) -> tuple[np.ndarray, np.ndarray]:
    """`span_counts` of every length in an int64 array."""
    noise = np.minimum(np.maximum(np.rint(lengths * density), 1), np.maximum(lengths - 1, 0)).astype(np.int64)
    spans = np.maximum(np.rint(noise / mean_span), 1).astype(np.int64)
    return noise, np.minimum(spans, np.minimum(lengths - noise + 1, noise))


def _upload(groups: Sequence[Sequence[Integers]], device: torch.device) -> Sequence[Tensor]:
    """Each group's runs end to end, as an int64 tensor. One copy takes them all, from pinned memory to a GPU."""
    sizes = [sum(map(len, group)) for group in groups]
    staged = torch.empty(sum(sizes), dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    np.concatenate([_as_array(run) for group in groups for run in group], out=staged.numpy())
    # PyTorch keeps pinned memory alive until its copy is done. Other memory must be copied before it is freed.
    return staged.to(device, non_blocking=device.type == "cuda").split_with_sizes(sizes)


def _as_array(run: Integers) -> np.ndarray:
    """`struct` reads a list faster than NumPy does."""
    return run if isinstance(run, np.ndarray) else np.frombuffer(struct.Struct(f"{len(run)}q").pack(*run), np.int64)
