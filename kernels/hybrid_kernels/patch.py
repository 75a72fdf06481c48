"""Our attention inside a transformers T5 or BART. transformers is imported only when `patch` is called."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from hybrid_kernels.attention import Mask, RelativeBias, attention
from hybrid_kernels.backends import BACKENDS

M = TypeVar("M", bound=nn.Module)

FAMILIES = ("t5", "bart")
PREFIX = "hybrid_"
HIDDEN = -1e4  # an additive mask hides a key with this or less


def patch(model: M, backend: str = "auto") -> M:
    """Make every attention layer of a T5 or BART call `attention`. Changes `model` in place, and returns it.

    Weights and saved files stay as they were. `unpatch` undoes it.
    """
    from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {backend!r}")
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    stacks = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not stacks or any(stack.config.model_type not in FAMILIES for stack in stacks):
        raise ValueError(f"model must be a T5 or a BART from transformers; got {type(model).__name__}")

    name = PREFIX + backend
    AttentionInterface.register(name, functools.partial(_attend, backend=backend))
    AttentionMaskInterface.register(name, _make_mask)  # without this, padding would be dropped silently
    copies: dict[int, Any] = {}
    for module in modules:
        if "config" in vars(module):  # other models may have been built from the same object
            module.config = copy.deepcopy(module.config, copies)
        if hasattr(module, "has_relative_attention_bias") and _pass_table not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(_pass_table, with_kwargs=True)
    for stack in stacks:
        stack.set_attn_implementation(name)
    return model


def unpatch(model: M, implementation: str = "sdpa") -> M:
    """Go back to one of transformers' own. Its older versions don't hand such a change on to a T5's two stacks."""
    for module in model.modules():
        if change := getattr(module, "set_attn_implementation", None):
            change(implementation)
    return model


class _CausalMask(Mask):
    """Knows where its first query stands, which the lengths don't tell when a cache is allocated ahead."""

    ndim = 4  # `generate` may hand a finished mask back to the model, which leaves those of four dimensions alone
    query_offset: Tensor | int


def _pass_table(module: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """Give a stack's first T5 layer its table as `position_bias`, so that it builds no dense one.

    transformers hands that tensor on to the other layers, through checkpointing too. Cross-attention gets an empty one.
    """
    if kwargs.get("position_bias") is not None or not module.config._attn_implementation.startswith(PREFIX):
        return args, kwargs
    device = (args[0] if args else kwargs["hidden_states"]).device
    if module.has_relative_attention_bias:
        table = module.relative_attention_bias(torch.arange(module.relative_attention_num_buckets, device=device))
    else:
        table = torch.empty(0, module.n_heads, device=device)
    return args, {**kwargs, "position_bias": table}


def _make_mask(
    q_length: int,
    kv_length: int,
    mask_function: Callable,
    device: torch.device,
    q_offset: Tensor | int = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | Mask | None = None,
    **_: Any,
) -> Mask | None:
    from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

    if isinstance(attention_mask, Mask):
        return attention_mask
    padding = None
    if attention_mask is not None:
        if attention_mask.dim() != 2:
            raise ValueError(f"attention_mask must be [B, Lk] or [B, 1, Lq, Lk]; got {list(attention_mask.shape)}")
        padding = Mask.from_dense(attention_mask[:, None, kv_offset : kv_offset + kv_length])
    if mask_function is bidirectional_mask_function:
        return padding
    if mask_function is not causal_mask_function:
        raise ValueError("a patched model takes padding and causal masks, but no custom mask function")

    offset = q_offset - kv_offset
    ends = torch.arange(1, q_length + 1, device=device) + offset
    causal = Mask.unchecked(torch.stack([torch.zeros_like(ends), ends], -1)[None, :, None])
    mask = _CausalMask.unchecked((causal if padding is None else causal & padding).intervals)
    mask.query_offset = offset
    return mask


def _attend(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | Mask | None,
    *,
    backend: str,
    scaling: float | None = None,
    dropout: float = 0.0,
    position_bias: Tensor | None = None,
    output_attentions: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    if output_attentions:
        raise ValueError("output_attentions needs the attention weights, which a patched model never builds")
    bias = None
    if position_bias is not None and position_bias.dim() != 2:
        raise ValueError("this T5 has a patched model's config, but not the patch; call hybrid_kernels.patch on it")
    if position_bias is not None and len(position_bias):
        if isinstance(mask, Tensor) and q.shape[2] != k.shape[2]:
            raise ValueError("with a cache, a patched T5 needs a decoder_attention_mask of [B, Lk], or none")
        offset = mask.query_offset if isinstance(mask, _CausalMask) else None
        bias = RelativeBias(position_bias, not module.is_decoder, module.relative_attention_max_distance, offset)
    mask = _from_tensor(mask) if isinstance(mask, Tensor) else mask
    return attention(q, k, v, mask, bias, scaling, dropout, backend).transpose(1, 2), None


def _from_tensor(mask: Tensor) -> Mask:
    """A user's own `[B, 1, Lq, Lk]` mask: boolean, or to be added to the scores."""
    visible = mask if mask.dtype == torch.bool else mask == 0
    if mask.shape[1] != 1 or (mask.dtype != torch.bool and not (visible | (mask <= HIDDEN)).all()):
        raise ValueError("attention_mask must only show or hide keys, and be the same for all heads: [B, 1, Lq, Lk]")
    return Mask.from_dense(visible[:, 0])
