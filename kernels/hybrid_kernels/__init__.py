"""Kernels for training encoder-decoder models by denoising. They need only torch, and triton for a GPU."""

from hybrid_kernels.attention import Mask, RelativeBias, TileClass, attention, prepare_bias, prepare_mask
from hybrid_kernels.loss import denoising_loss, token_logprobs
from hybrid_kernels.patch import patch, unpatch
from hybrid_kernels.spans import corrupt_spans, draw_spans

__all__ = [
    "Mask",
    "RelativeBias",
    "TileClass",
    "attention",
    "corrupt_spans",
    "denoising_loss",
    "draw_spans",
    "patch",
    "prepare_bias",
    "prepare_mask",
    "token_logprobs",
    "unpatch",
]
