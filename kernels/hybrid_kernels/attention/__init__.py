"""Attention with interval masks, T5's relative bias and dropout."""

from hybrid_kernels.attention.bias import RelativeBias
from hybrid_kernels.attention.function import attention
from hybrid_kernels.attention.mask import Mask, TileClass
from hybrid_kernels.attention.prepare import prepare_bias, prepare_mask

__all__ = ["Mask", "RelativeBias", "TileClass", "attention", "prepare_bias", "prepare_mask"]
