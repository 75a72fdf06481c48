"""The loss a chunk of rows at a time: project, reduce to terms, and turn the logits into their gradient in place.

The matrix products are PyTorch's on every backend, as a Triton kernel that fused them would have to
compute the logits twice. Only the pass over the logits differs: `reduce_rows` here, or the kernel.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hybrid_kernels.loss.reference import IGNORED, wide_dtype

ReduceRows = Callable[[Tensor, Tensor, Tensor | None, bool], Tensor]

# Logits held at once. A CPU's chunk is 64 MB in fp32. A GPU's is 256 MB in bf16: it needs
# thousands of rows before adding a chunk's share to the weight's gradient costs little.
CPU_LOGITS = 2**24
GPU_LOGITS = 2**27

# The vocabulary is padded to a multiple of this. A GPU's fast products and wide loads need rows that start aligned.
CPU_MULTIPLE = 1
GPU_MULTIPLE = 64


def chunk_rows(weight: Tensor) -> int:
    return max((CPU_LOGITS if weight.is_cpu else GPU_LOGITS) // weight.shape[0], 1)


def reduce_rows(logits: Tensor, tokens: Tensor, upstream: Tensor | None, smooth: bool) -> Tensor:
    """logits [N, V] → terms [N, K + 2]. Given the terms' gradient `upstream`, `logits` is overwritten with its own."""
    work = logits.to(wide_dtype(logits.dtype), copy=upstream is None)
    counted = tokens != IGNORED
    live = counted.any(1, keepdim=True)
    index = tokens.clamp(0, logits.shape[1] - 1)

    peak = work.amax(1, keepdim=True)
    chosen = work.sub_(peak).gather(1, index).where(tokens == index, torch.nan)
    if smooth:
        allowed = work > -torch.inf
        choices = allowed.sum(1, keepdim=True)
        mean = work.where(allowed, 0).sum(1, keepdim=True) / choices
    total = work.exp_().sum(1, keepdim=True)
    log_total = total.log()
    partition = peak + log_total
    mean_logprob = mean - log_total if smooth else torch.zeros_like(total)
    terms = torch.cat([(chosen - log_total).where(counted, 0), mean_logprob, partition.square()], 1).where(live, 0)

    if upstream is not None:
        of_chosen, of_mean, of_square = upstream[:, :-2].where(counted, 0), upstream[:, -2:-1], upstream[:, -1:]
        of_partition = 2 * partition * of_square - of_chosen.sum(1, keepdim=True) - of_mean * smooth
        work.mul_((of_partition / total).where(live, 0)).scatter_add_(1, index, of_chosen)
        if smooth:
            work.addcmul_(allowed, (of_mean / choices).where(live, 0))
        logits.copy_(work)
    return terms


def _padding(weight: Tensor) -> int:
    return -len(weight) % (CPU_MULTIPLE if weight.is_cpu else GPU_MULTIPLE)


def _padded(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """With zeros for the extra tokens. Only the products see those: the pass over the logits leaves them out."""
    if not (padding := _padding(weight)):
        return weight, bias
    zeros = weight.new_zeros(padding, weight.shape[1])
    return torch.cat([weight, zeros]), None if bias is None else F.pad(bias, (0, padding))


def _logits(hidden: Tensor, weight: Tensor, bias: Tensor | None, buffer: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's rows and logits. All chunks share `buffer`."""
    for start in range(0, len(hidden), max(len(buffer), 1)):
        rows = slice(start, start + len(buffer))
        out = buffer[: len(hidden) - start]
        if bias is None:
            yield rows, torch.mm(hidden[rows], weight.T, out=out)
        else:
            yield rows, torch.addmm(bias, hidden[rows], weight.T, out=out)


def _buffer(hidden: Tensor, weight: Tensor) -> Tensor:
    """Room for one chunk's logits, padded. Chunks are of even size, so that the last is no sliver."""
    chunks = max(-(-len(hidden) // chunk_rows(weight)), 1)
    return hidden.new_empty(-(-len(hidden) // chunks), len(weight) + _padding(weight))


def _add_product(total: Tensor, left: Tensor, right: Tensor, first: bool) -> None:
    """`total += left @ right`, or `=` the first time, where `total` may be wider than the factors."""
    beta = 0 if first else 1
    if total.dtype == left.dtype:
        total.addmm_(left, right, beta=beta)
    elif total.is_cuda:
        torch.addmm(total, left, right, out_dtype=total.dtype, beta=beta, out=total)
    elif first:
        total.copy_(left @ right)
    else:
        total.add_(left @ right)


def terms(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, smooth: bool, reduce: ReduceRows
) -> tuple[Tensor, Tensor]:
    """The terms [N, K + 2], and a view of the logits' buffer, which holds them all if they fit in one chunk."""
    result = hidden.new_empty(len(hidden), tokens.shape[1] + 2, dtype=wide_dtype(hidden.dtype))
    vocabulary, buffer = len(weight), _buffer(hidden, weight)
    for rows, logits in _logits(hidden, *_padded(weight, bias), buffer):
        result[rows] = reduce(logits[:, :vocabulary], tokens[rows], None, smooth)
    return result, buffer[:, :vocabulary]


def weighted_sum(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    tokens: Tensor,
    upstream: Tensor,
    kept: Tensor | None,
    smooth: bool,
    wanted: Sequence[bool],
    reduce: ReduceRows,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The sum of `upstream` times the terms, and its gradients for hidden, weight and bias.

    A gradient that isn't `wanted` is neither computed nor given any rows. `kept` is the logits, if at hand.
    """
    wide, vocabulary, padding = wide_dtype(hidden.dtype), len(weight), _padding(weight)
    buffer = _buffer(hidden, weight) if kept is None else F.pad(kept, (0, padding))
    weight, bias = _padded(weight, bias)
    of_hidden = hidden.new_empty(len(hidden) * wanted[0], hidden.shape[1])
    of_weight = weight.new_empty(len(weight) * wanted[1], weight.shape[1], dtype=wide)
    of_bias = weight.new_zeros(len(weight) * wanted[2], dtype=wide)
    if not len(hidden):
        return hidden.new_zeros((), dtype=wide), of_hidden, of_weight[:vocabulary].zero_(), of_bias[:vocabulary]

    values = []
    for rows, logits in _logits(hidden, weight, bias, buffer) if kept is None else [(slice(0, None), buffer)]:
        values.append(reduce(logits[:, :vocabulary], tokens[rows], upstream[rows], smooth))
        if wanted[0]:
            torch.mm(logits, weight, out=of_hidden[rows])
        if wanted[1]:
            _add_product(of_weight, logits.T, hidden[rows], first=rows.start == 0)
        if wanted[2]:
            of_bias += logits.sum(0, dtype=wide)
    total = (torch.cat(values) * upstream).where(upstream != 0, 0).sum()  # a weight of 0 excuses log 0
    return total, of_hidden, of_weight[:vocabulary], of_bias[:vocabulary]
