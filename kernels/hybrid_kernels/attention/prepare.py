"""Work that the layers of one pass share, done once before the first of them.

Attention needs neither function. Without `prepare_bias` each call launches one more kernel, and without `prepare_mask`
so does each call that `torch.compile` compiles apart from the others, as when a model is compiled block by block.
"""

import torch

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.mask import Mask
from hybrid_kernels.backends import resolve


def prepare_bias(bias: RelativeBias, backend: str = "auto") -> RelativeBias:
    """The same bias, with its values by distance worked out. Use it for one pass: it won't see the table change."""
    if resolve(backend, bias.table.device) != "triton":
        return bias
    from hybrid_kernels.attention.fused import line_of

    prepared = RelativeBias(bias.table, bias.bidirectional, bias.max_distance, bias.query_offset)
    object.__setattr__(prepared, "line", line_of(prepared))
    return prepared


def prepare_mask(
    mask: Mask, queries: int, keys: int, head_size: int, dtype: torch.dtype, backend: str = "auto"
) -> Mask:
    """The same mask, with its tiles planned for calls of this shape and dtype. Other calls may use it too."""
    device = mask.intervals.device
    if resolve(backend, device) == "triton" and queries * keys * mask.intervals.shape[0] > 0:
        from hybrid_kernels.attention.fused import plan_of, tile_sizes

        mask.plan = plan_of(mask, queries, keys, tile_sizes(device, dtype, head_size, queries, masked=True))
    return mask
