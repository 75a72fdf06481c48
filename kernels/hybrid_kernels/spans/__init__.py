"""Span corruption for a whole batch, on its device: which tokens to hide, and T5's source and target for them."""

from hybrid_kernels.spans.counts import corrupted_lengths, span_counts
from hybrid_kernels.spans.functions import Corrupted, corrupt_spans, draw_spans

__all__ = ["Corrupted", "corrupt_spans", "corrupted_lengths", "draw_spans", "span_counts"]
