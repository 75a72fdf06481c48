"""How many tokens span corruption hides, and how long its results are, in plain integers for the host."""

import math


def check_rates(density: float, mean_span: float) -> None:
    if not 0 < density < 1:
        raise ValueError(f"density is the share that is hidden and must lie strictly between 0 and 1, not {density}")
    if not 1 <= mean_span < math.inf:
        raise ValueError(f"mean_span must be a finite length of at least 1, not {mean_span}")


def span_counts(length: int, density: float = 0.15, mean_span: float = 3.0) -> tuple[int, int]:
    """How many of a document's `length` units (tokens or words) are hidden, and in how many spans.

    This is T5's rule, halves rounding to even, with two limits added: a document of one unit or none
    hides nothing, and there are never more spans than the kept units can hold apart.
    """
    check_rates(density, mean_span)
    if length < 2:
        return 0, 0
    noise = min(max(round(density * length), 1), length - 1)
    return noise, min(max(round(noise / mean_span), 1), length - noise + 1)


def corrupted_lengths(length: int, density: float = 0.15, mean_span: float = 3.0) -> tuple[int, int]:
    """The lengths of T5's source and target, EOS included, for a document of `length` tokens."""
    noise, spans = span_counts(length, density, mean_span)
    eos = min(length, 1)
    return length - noise + spans + eos, noise + spans + eos


def corrupted_widths(width: int, documents: int, density: float, mean_span: float, words: bool) -> tuple[int, int]:
    """Widths that hold the source and target of any row of `width` tokens in `documents` documents."""
    # A span is at least as long as its sentinel, and all but one of a document's spans follow a kept token.
    source, target = width + documents, width + 2 * documents
    if words:
        return source, target
    if documents == 1:
        return corrupted_lengths(width, density, mean_span)  # both grow with the length
    # Rounding moves each document's noise and spans by at most one each.
    return (
        min(source, math.ceil(width * (1 - density + density / mean_span)) + 3 * documents),
        min(target, math.ceil(width * (density + density / mean_span)) + 4 * documents),
    )
