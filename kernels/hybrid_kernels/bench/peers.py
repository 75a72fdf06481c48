"""The other ways to compute attention, each given what lets it do best.

A dense mask or bias is built ahead, as a model builds it once for all its layers, and the gradient of a
dense bias is summed into the table's outside the timing.
"""

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from hybrid_kernels.bench.harness import Unsupported
from hybrid_kernels.bench.problem import BUCKETS, MAX_DISTANCE, Problem
from hybrid_kernels.bench.workers import host_memory

FLEX = "FlexAttention, compiled"


@dataclass(frozen=True)
class Attend:
    """A contender, ready for one problem."""

    call: Callable[[float], Tensor]  # the output [B, H, Lq, D], given the dropout
    prepare: Callable[[], object] | None = None  # builds its mask anew
    call_anew: Callable[[float], Tensor] | None = None  # in its place, for one that plans during its first call
    bias: Tensor | None = None  # what its backward pass stops at, in place of the table
    setting: Callable[[], AbstractContextManager] = nullcontext


def _need(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def _installed(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unsupported(f"{error.name} isn't installed") from error


def _need_room_for_scores(p: Problem, copies: int) -> None:
    """A GPU would say so itself, but a CPU that runs out of memory takes the process with it."""
    if p.device.type == "cpu":
        needed = copies * p.batch * p.heads * p.queries * p.keys * p.q.element_size()
        _need(needed < host_memory() / 2, f"its scores would take about {needed / 1e9:,.0f} GB")


def _addend(p: Problem) -> Tensor | None:
    """The mask and the bias as one tensor to add to the scores."""
    addend = p.q.new_zeros(()) if p.table is None else p.dense_bias(p.table).to(p.q.dtype).contiguous()
    if p.masks:
        return addend.where(p.dense_mask()[:, None], torch.finfo(p.q.dtype).min / 2)
    return None if p.table is None else addend


def _dense(p: Problem, attend: Callable[[Tensor | None, float], Tensor], **fields: Any) -> Attend:
    addend = _addend(p)
    prepare = None if addend is None else partial(_addend, p)
    constant = None if addend is None else addend.detach()  # one that asks for a gradient rules out the fastest kernels

    def call(dropout: float) -> Tensor:
        return attend(addend if torch.is_grad_enabled() else constant, dropout)

    return Attend(call, prepare, bias=addend if p.learns_bias else None, **fields)


def eager(p: Problem) -> Attend:
    def attend(addend: Tensor | None, dropout: float) -> Tensor:
        scores = (p.q / math.sqrt(p.size)) @ p.k.mT
        return F.dropout((scores if addend is None else scores.add_(addend)).softmax(-1), dropout) @ p.v

    _need_room_for_scores(p, 6)
    return _dense(p, attend)


@contextmanager
def _sdpa_setting(backends: Sequence[SDPBackend], deterministic: bool) -> Iterator[None]:
    settings: Any = torch.utils.deterministic
    before, fills = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory
    torch.use_deterministic_algorithms(deterministic)
    settings.fill_uninitialized_memory = False  # a debugging aid that comes with that mode, and costs time
    try:
        with sdpa_kernel(list(backends)):
            yield
    finally:
        torch.use_deterministic_algorithms(before)
        settings.fill_uninitialized_memory = fills


def sdpa(p: Problem, backends: Sequence[SDPBackend], deterministic: bool = False) -> Attend:
    setting = partial(_sdpa_setting, backends, deterministic)
    attend = partial(F.scaled_dot_product_attention, p.q, p.k, p.v)
    if p.table is None and (not p.masks or (p.masks == {"causal"} and p.queries == p.keys)):
        return Attend(lambda dropout: attend(None, dropout, bool(p.masks)), setting=setting)
    _need(backends != [SDPBackend.FLASH_ATTENTION], "takes no bias, and no mask but a square causal one")
    _need_room_for_scores(p, 6)
    return _dense(p, attend, setting=setting)


def flex(p: Problem) -> Attend:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    on_gpu = p.device.type == "cuda"
    compiled = torch.compile(flex_attention, dynamic=False, mode="max-autotune-no-cudagraphs" if on_gpu else None)
    build: Any = torch.compile(create_block_mask, dynamic=False) if on_gpu else create_block_mask

    def sees(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:  # it refuses a bound method
        return p.sees(row, query, key)

    prepare = partial(build, sees, p.batch, None, p.queries, p.keys, p.device) if p.masks else None
    blocks = prepare() if prepare else None
    # A value for each diagonal spares it the buckets' logarithm, and spreads its atomic adds over more addresses.
    line = None if p.table is None else p.bias_by_diagonal(p.table).contiguous()

    def attend(dropout: float) -> Tensor:
        training = torch.is_grad_enabled()
        _need(on_gpu or not training, "has no backward pass on a CPU")
        q, k, v = (x if training else x.detach() for x in (p.q, p.k, p.v))
        if line is None:
            return compiled(q, k, v, None, blocks)
        bias, last = line if training else line.detach(), p.queries - 1
        return compiled(q, k, v, lambda score, _, head, query, key: score + bias[head, key - query + last], blocks)

    return Attend(attend, prepare, bias=line if p.learns_bias else None)


def _end_to_end(p: Problem, function: Callable[..., Tensor]) -> Attend:
    """For kernels that take packed documents as [tokens, H, D]: `function(q, k, v, bounds, longest, dropout)`."""
    _need(p.queries == p.keys, "is set up here for packed self-attention only")
    bounds, longest = p.cumulative_lengths()

    def attend(dropout: float) -> Tensor:
        q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (p.q, p.k, p.v))
        return function(q, k, v, bounds, longest, dropout).unflatten(0, (p.batch, -1)).transpose(1, 2)

    return Attend(attend, p.cumulative_lengths)


def varlen(p: Problem) -> Attend:
    _need(
        p.masks - {"causal"} == {"packed"} and p.table is None, "is set up here for packed documents with no bias only"
    )
    function = _installed("torch.nn.attention.varlen").varlen_attn
    options = {"window_size": (-1, 0)} if "causal" in p.masks else {}

    def attend(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int, dropout: float) -> Tensor:
        return function(q, k, v, bounds, bounds, longest, longest, **options)

    return _end_to_end(p, attend)


def flash_attention(p: Problem) -> Attend:
    flash = _installed("flash_attn")
    _need(p.table is None, "has no learned bias")
    _need(p.masks <= {"causal", "packed"}, "is set up here for causal and packed masks only")
    causal = "causal" in p.masks

    def packed(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int, dropout: float) -> Tensor:
        return flash.flash_attn_varlen_func(q, k, v, bounds, bounds, longest, longest, dropout, causal=causal)

    def whole(dropout: float) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in (p.q, p.k, p.v))
        return flash.flash_attn_func(q, k, v, dropout, causal=causal).transpose(1, 2)

    return _end_to_end(p, packed) if "packed" in p.masks else Attend(whole)


def turbo_t5(p: Problem) -> Attend:
    fused = _installed("turbot5.ops.fused_bias_attention")
    _need(p.table is not None, "is set up here for T5's bias only")
    _need(p.masks <= {"causal", "packed"}, "takes causal and packed masks only")
    options = {"causal": "causal" in p.masks, "NUM_BUCKETS": BUCKETS, "MAX_DISTANCE": MAX_DISTANCE}

    def packed(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int, dropout: float) -> Tensor:
        function = _installed("turbot5.ops.varlen_fused_bias_attn").flash_attention_with_fusing_bias_varlen
        return function(q, k, v, p.table, bounds, bounds, longest, longest, **options)

    def whole(dropout: float) -> Tensor:
        return fused.flash_attention_with_fusing_bias(p.q, p.k, p.v, p.table, **options)

    return _end_to_end(p, packed) if "packed" in p.masks else Attend(whole)


WITHOUT_DROPOUT = (flex, varlen, turbo_t5)


def peers(device: torch.device) -> dict[str, Callable[[Problem], Attend]]:
    if device.type == "cpu":
        either = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
        return {"eager": eager, "SDPA": partial(sdpa, backends=either), FLEX: flex}
    return {
        "eager": eager,
        "SDPA flash": partial(sdpa, backends=[SDPBackend.FLASH_ATTENTION]),
        "SDPA flash, deterministic": partial(sdpa, backends=[SDPBackend.FLASH_ATTENTION], deterministic=True),
        "SDPA cuDNN": partial(sdpa, backends=[SDPBackend.CUDNN_ATTENTION]),
        "SDPA memory-efficient": partial(sdpa, backends=[SDPBackend.EFFICIENT_ATTENTION]),
        FLEX: flex,
        "PyTorch varlen": varlen,
        "FlashAttention": flash_attention,
        "TurboT5": turbo_t5,
    }
