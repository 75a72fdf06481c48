"""The output projection and cross-entropy together, a chunk of rows at a time."""

from hybrid_kernels.loss.functions import denoising_loss, token_logprobs

__all__ = ["denoising_loss", "token_logprobs"]
