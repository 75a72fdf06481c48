"""Kernels for training encoder-decoder models by denoising. They need only torch, and triton for a GPU."""

from hybrid_kernels.attention import Mask, RelativeBias, attention

__all__ = ["Mask", "RelativeBias", "attention"]
