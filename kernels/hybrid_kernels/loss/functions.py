"""The public loss functions: they check their arguments, choose a backend, and weigh each row's terms."""

import math

import torch
from torch import Tensor

from hybrid_kernels.backends import describe, resolve
from hybrid_kernels.loss import ops, reference
from hybrid_kernels.loss.chunks import chunk_rows
from hybrid_kernels.loss.reference import IGNORED, wide_dtype
from hybrid_kernels.loss.selfcheck import check_loss


def token_logprobs(
    hidden: Tensor, weight: Tensor, tokens: Tensor, bias: Tensor | None = None, backend: str = "auto"
) -> Tensor:
    """`log_softmax(hidden @ weight.T + bias)` at the chosen tokens, differentiable, without holding all the logits.

    hidden [N, D], weight [V, D], tokens [N, K], bias [V] → fp32 [N, K], with 0 where a token is −100.
    """
    hidden, weight, bias = _checked_projection(hidden, weight, bias)
    _check_rows("tokens", tokens, hidden, ndim=2)
    return _terms(hidden, weight, bias, tokens.long(), False, _backend(backend, hidden))[:, :-2]


def denoising_loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    bias: Tensor | None = None,
    reduction: str = "mean",
    backend: str = "auto",
    *,
    token_weights: Tensor | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
) -> Tensor:
    """The cross-entropy of `hidden @ weight.T + bias`, in fp32, without holding all the logits.

    Args:
        hidden: [N, D].
        weight: [V, D].
        targets: [N]. A row whose target is −100 is ignored.
        bias: [V]. An entry of −inf bans its token.
        reduction: "none" gives [N], and "sum" their sum. "mean" divides that by the number of rows that
            count, or by their total weight; it is 0 if that is.
        token_weights: [N], multiplying each row's loss.
        label_smoothing: the share of the target that is spread evenly over the tokens that aren't banned.
        z_loss: adds this multiple of the squared log-partition function, which keeps the logits from drifting.
    """
    hidden, weight, bias = _checked_projection(hidden, weight, bias)
    _check_rows("targets", targets, hidden, ndim=1)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss must be finite and not negative, not {z_loss}")
    backend = _backend(backend, hidden)

    shares = (targets != IGNORED).to(wide_dtype(hidden.dtype))
    if token_weights is not None:
        if token_weights.shape != targets.shape or token_weights.device != targets.device:
            raise ValueError(f"token_weights must match targets ({describe(targets)}), not {describe(token_weights)}")
        shares = token_weights.to(shares.dtype).where(targets != IGNORED, 0)
    factors = torch.stack([shares * (label_smoothing - 1), shares * -label_smoothing, shares * z_loss], 1)
    tokens, smooth = targets.long()[:, None], label_smoothing > 0

    wanted = _wanted(hidden, weight, bias)
    if reduction != "none" and backend != "reference" and any(wanted) and not factors.requires_grad:
        total = ops.loss_sum(hidden, weight, bias, tokens, factors, None, smooth, wanted, backend)[0]
    else:
        terms = _terms(hidden, weight, bias, tokens, smooth, backend)
        losses = (factors * terms.where((factors != 0) | terms.isfinite(), 0)).sum(1)  # a weight of 0 excuses log 0
        if reduction == "none":
            return losses
        total = losses.sum()
    if reduction == "sum":
        return total
    count = shares.sum()
    return total / count.where(count != 0, 1)


def _terms(hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, smooth: bool, backend: str) -> Tensor:
    if backend == "reference":
        if not torch.compiler.is_compiling():
            ops.check_tokens(tokens, weight.shape[0])
        return reference.terms(hidden, weight, bias, tokens, smooth)
    keep = any(_wanted(hidden, weight, bias)) and hidden.shape[0] <= chunk_rows(weight)
    return ops.loss_terms(hidden, weight, bias, tokens, smooth, bool(keep), backend)[0]


def _wanted(*tensors: Tensor | None) -> list[bool]:
    return [torch.is_grad_enabled() and tensor is not None and tensor.requires_grad for tensor in tensors]


def _backend(backend: str, hidden: Tensor) -> str:
    if hidden.dtype == torch.float64:
        if backend == "triton":
            raise ValueError("hidden must be float16, bfloat16 or float32 for backend='triton', not float64")
        backend = "sdpa" if backend == "auto" else backend
    return resolve(backend, hidden.device, check_loss)


def _checked_projection(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The three in the dtype of their product, which under autocast is autocast's, as for `F.linear`."""
    if hidden.ndim != 2 or not hidden.is_floating_point():
        raise ValueError(f"hidden must be a floating-point tensor [N, D], not {describe(hidden)}")
    dtype, device = hidden.dtype, hidden.device
    if autocast := torch.is_autocast_enabled(device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
    typed = weight.is_floating_point() if autocast else weight.dtype == dtype
    if not typed or weight.shape[1:] != hidden.shape[1:] or weight.shape[0] == 0 or weight.device != device:
        raise ValueError(f"weight must be {dtype} [V, {hidden.shape[1]}] on {device}, not {describe(weight)}")
    if bias is not None and (bias.shape != weight.shape[:1] or bias.device != device or not bias.is_floating_point()):
        raise ValueError(f"bias must be floating-point [{weight.shape[0]}] on {device}, not {describe(bias)}")
    return hidden.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)


def _check_rows(name: str, tokens: Tensor, hidden: Tensor, ndim: int) -> None:
    shaped = tokens.ndim == ndim and tokens.shape[0] == hidden.shape[0]
    if not shaped or tokens.dtype not in (torch.int32, torch.int64) or tokens.device != hidden.device:
        shape = f"[{hidden.shape[0]}{', K' * (ndim - 1)}]"
        raise ValueError(f"{name} must be int32 or int64 {shape} on {hidden.device}, not {describe(tokens)}")
