"""The loss in plain PyTorch, with all N × V logits at once. It defines what the other backends compute.

Every loss here is a weighted sum of a row's *terms*, K + 2 numbers:

- the log-probability of each of its K tokens, or 0 for an ignored one;
- its mean log-probability over the tokens whose logit is finite, for label smoothing (0 unless `smooth`);
- the square of its log-partition function, for z-loss.

A row whose tokens are all ignored has only zeros.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

IGNORED = -100


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """What sums and results are kept in."""
    return torch.promote_types(dtype, torch.float32)


def terms(hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, smooth: bool) -> Tensor:
    """hidden [N, D], weight [V, D], bias [V], tokens [N, K] → terms [N, K + 2]."""
    logits = F.linear(hidden, weight, bias).to(wide_dtype(hidden.dtype))
    logprobs = logits.log_softmax(1)
    counted = tokens != IGNORED
    chosen = logprobs.gather(1, tokens.where(counted, 0)).where(counted, 0)
    allowed = logits > -torch.inf
    mean = logprobs.where(allowed & smooth, 0).sum(1) / allowed.sum(1)
    return torch.column_stack([chosen, mean, logits.logsumexp(1).square()]).where(counted.any(1, keepdim=True), 0)
