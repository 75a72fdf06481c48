"""The settings of a stack of transformer layers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class RopeScaling(NamedTuple):
    """Llama 3's: a frequency that turns under `low` times in the original length is divided by `factor`, one that
    turns over `high` times is kept, and those between are blended. With no original length it is linear scaling.
    """

    factor: float
    original_length: int = 0
    low: float = 1.0
    high: float = 4.0


@dataclass(frozen=True)
class Config:
    """The defaults are the original post-norm encoder's."""

    vocabulary: int
    width: int
    layers: int
    heads: int
    head_size: int
    inner: int
    max_length: int

    causal: bool = False
    cross: bool = False  # whether each layer also attends to a source
    query_groups: int = 1  # query heads for each head of keys and values
    score_scale: float | None = None  # None is 1 / sqrt(head_size)
    scale_by_depth: bool = False  # whether layer n, counted from 1, also divides its scores by n
    window: int = 0  # how far a local layer sees to either side
    local_layers: tuple[int, ...] = ()

    norm: Literal["layer", "rms"] = "layer"
    norm_eps: float = 1e-5
    norm_bias: bool = True
    pre_norm: bool = False
    embedding_norm: bool = True  # in a pre-norm stack it stands in for the first layer's attention norm

    activation: str = "gelu"
    gated: bool = False
    bias: bool = True
    mlp_bias: bool | None = None  # None is as `bias`

    positions: Literal["learned", "rotary", "relative"] = "learned"
    learned_positions_too: bool = False  # beside relative ones
    position_offset: int = 0
    theta: float = 10_000.0
    local_theta: float = 10_000.0
    rope_scaling: RopeScaling | None = None
    buckets: int = 32
    max_distance: int = 128
    token_types: int = 0
    embedding_scale: float = 1.0
    embedding_width: int | None = None  # where it isn't `width`, a linear map follows the embeddings

    head_transform: bool = True  # a dense layer and a norm before the output layer
    head_activation: str | None = None  # of that layer; None is as `activation`
    head_dense_bias: bool | None = None  # None is as `bias`
    head_bias: bool = True
    head_scale: float = 1.0
    tied: bool = True

    dropout: float = 0.0
    attention_dropout: float = 0.0
    inner_dropout: float = 0.0
    final_dropout: float = 0.0

    @property
    def kv_heads(self) -> int:
        return self.heads // self.query_groups

    @property
    def learns_positions(self) -> bool:
        return self.positions == "learned" or self.learned_positions_too
