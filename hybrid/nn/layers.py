"""A transformer block and its parts."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.nn.config import Config
from hybrid.nn.linear import Linear
from hybrid_kernels import Mask, RelativeBias, attention
from hybrid_kernels.attention.dropout import threshold

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}
# transformers' other names for them.
ALIASES = {"swish": "silu", "gelu_python": "gelu"}
ALIASES |= dict.fromkeys(("gelu_fast", "gelu_accurate", "gelu_python_tanh"), "gelu_new")
ACTIVATIONS |= {alias: ACTIVATIONS[name] for alias, name in ALIASES.items()}

# Takes a layer's new keys and values, [2, B, H, L, D], and gives all those that its rows may attend to.
UpdateCache = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class AttentionInputs:
    """What a layer's rows may see, and where they stand. Layers of one kind share it.

    In a step that may be traced, a mask is the tensor to add to the scores, and holds the bias too.
    """

    mask: Mask | Tensor | None
    bias: RelativeBias | None
    rotation: Sequence[Tensor]  # cosines and sines, or nothing
    source_mask: Mask | Tensor | None
    backend: str


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        if x.is_cuda and self.p < 1 and torch.compiler.is_compiling():
            return dropout_by_products(x, self.p)
        if not x.is_cpu or self.p == 1 or torch.compiler.is_compiling():
            return F.dropout(x, self.p)
        # PyTorch's CPU dropout makes a draw for each element. One draw of 64 bits serves four.
        draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = draws[: x.numel()].view(x.shape).float().ge_(round(self.p * 2**16) - 2**15)
        return x * kept.mul_(1 / (1 - self.p)).to(x.dtype)


def dropout_by_products(x: Tensor, p: float) -> Tensor:
    """Dropout as attention does it, from one odd number for each row and each column.

    Compiled, it costs a multiply and a compare where a draw costs some fifty operations, and backward needs no mask.
    """
    rows, columns = (torch.rand(shape, device=x.device, dtype=torch.float32) for shape in (x.shape[:-1], x.shape[-1:]))
    products = (rows.view(torch.int32) * 2 + 1)[..., None] * (columns.view(torch.int32) * 2 + 1)
    return x * (products > threshold(p)) * (1 / (1 - p))


class RmsNorm(nn.RMSNorm):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__(width, eps)
        self.floor, self.gain = torch.tensor([width * eps, width], device="cpu").sqrt()

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32:
            return super().forward(x)
        # PyTorch has no CPU kernel for it, and composes it of about twice as many operations as these.
        return x * (self.gain / torch.linalg.vector_norm(x, 2, -1, True).hypot(self.floor)) * self.weight


def make_norm(config: Config, width: int | None = None) -> nn.Module:
    if config.norm == "rms":
        return RmsNorm(width or config.width, config.norm_eps)
    return nn.LayerNorm(width or config.width, config.norm_eps, bias=config.norm_bias)


class Attention(nn.Module):
    """What self-attention and cross-attention have in common."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.kv_heads, self.groups, self.head_size = config.kv_heads, config.query_groups, config.head_size
        self.scale, self.dropout = config.score_scale, config.attention_dropout
        self.out = Linear(config.heads * config.head_size, config.width, config.bias)

    def split_heads(self, x: Tensor) -> Tensor:
        """[B, L, n·H·D] → [n, B, H, L, D], where H counts the heads of keys."""
        return x.unflatten(-1, (-1, self.kv_heads, self.head_size)).permute(2, 0, 3, 1, 4)

    def attend(
        self, q: Tensor, kv: Tensor, mask: Mask | Tensor | None, bias: RelativeBias | None, backend: str
    ) -> Tensor:
        q = q[0] if self.groups == 1 else q.transpose(0, 1).flatten(1, 2)
        k, v = kv.unbind()
        if isinstance(mask, Tensor):
            mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=self.scale, enable_gqa=self.groups > 1)
        else:
            mixed = attention(q, k, v, mask, bias, self.scale, self.dropout if self.training else 0.0, backend)
        return self.out(mixed.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.qkv = Linear(config.width, (config.heads + 2 * config.kv_heads) * config.head_size, config.bias)

    def forward(self, x: Tensor, inputs: AttentionInputs, update_cache: UpdateCache | None) -> tuple[Tensor, Tensor]:
        qkv = self.split_heads(self.qkv(x))
        if inputs.rotation:
            cos, sin = inputs.rotation
            qkv = torch.addcmul(qkv * cos, qkv.roll(self.head_size // 2, -1), sin).to(qkv.dtype)
        q, new_kv = qkv.split((self.groups, 2))
        kv = new_kv if update_cache is None else update_cache(new_kv)
        return self.attend(q, kv, inputs.mask, inputs.bias, inputs.backend), new_kv


class CrossAttention(Attention):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.q = Linear(config.width, config.heads * config.head_size, config.bias)
        self.kv = Linear(config.width, 2 * config.kv_heads * config.head_size, config.bias)

    def keys_and_values(self, source: Tensor) -> Tensor:
        return self.split_heads(self.kv(source))

    def forward(self, x: Tensor, inputs: AttentionInputs, source: Tensor) -> Tensor:
        """`source` is the encoder's output or, in decoding, the `keys_and_values` made from it once."""
        kv = self.keys_and_values(source) if source.dim() == 3 else source
        # A source's beams lie along the query axis, so that they share its keys.
        q = self.split_heads(self.q(x).view(kv.shape[1], -1, self.q.out_features))
        return self.attend(q, kv, inputs.source_mask, None, inputs.backend).view_as(x)


class Mlp(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gated, self.activation = config.gated, ACTIVATIONS[config.activation]
        bias = config.bias if config.mlp_bias is None else config.mlp_bias
        self.up = Linear(config.width, config.inner * (2 if config.gated else 1), bias)
        self.dropout = Dropout(config.inner_dropout)
        self.down = Linear(config.inner, config.width, bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.gate(self.up(x)) if self.gated else self.activation(self.up(x))
        return self.down(self.dropout(x) if self.training else x)

    def gate(self, x: Tensor) -> Tensor:
        x, gate = x.chunk(2, -1)
        return self.activation(x) * gate


class Block(nn.Module):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        self.pre_norm, self.local = config.pre_norm, index in config.local_layers
        already_normed = index == 0 and config.pre_norm and config.embedding_norm
        self.attention = SelfAttention(config)
        self.attention_norm = nn.Identity() if already_normed else make_norm(config)
        if config.cross:
            self.cross = CrossAttention(config)
            self.cross_norm = make_norm(config)
        self.mlp = Mlp(config)
        self.mlp_norm = make_norm(config)
        self.dropout = Dropout(config.dropout)
        if config.scale_by_depth:
            for each in (self.attention, self.cross) if config.cross else (self.attention,):
                each.scale = (config.score_scale or config.head_size**-0.5) / (index + 1)

    def forward(
        self,
        x: Tensor,
        inputs: AttentionInputs,
        update_cache: UpdateCache | None,
        source: Tensor | None,
        wanted: Tensor | None = None,
        keep: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """The new rows [B, L, W], or [N, W] for those `wanted`, and with `keep` all keys and values [2, B, H, L, D]."""
        change, kv = self.attention(self.before(x, self.attention_norm), inputs, update_cache)
        x = self.add(x, change, self.attention_norm)
        if source is not None:
            x = self.add(x, self.cross(self.before(x, self.cross_norm), inputs, source), self.cross_norm)
        if wanted is not None:
            x = x[wanted]
        return self.add(x, self.mlp(self.before(x, self.mlp_norm)), self.mlp_norm), kv if keep else None

    def before(self, x: Tensor, norm: nn.Module) -> Tensor:
        return norm(x) if self.pre_norm else x

    def add(self, x: Tensor, change: Tensor, norm: nn.Module) -> Tensor:
        x = x + (self.dropout(change) if self.training else change)
        return x if self.pre_norm else norm(x)


@contextmanager
def dropout_rate(network: nn.Module, p: float) -> Iterator[None]:
    """Use one rate wherever the network has dropout, and afterwards its own again."""
    places: list[tuple[nn.Module, str]] = [(each, "p") for each in network.modules() if isinstance(each, Dropout)]
    places += [(each, "dropout") for each in network.modules() if isinstance(each, Attention)]
    with ExitStack() as restore:
        for module, name in places:
            restore.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, p)
        yield
