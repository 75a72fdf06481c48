"""From token vectors to a text's, as in Sentence-BERT (Reimers and Gurevych 2019)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _by_position(tokens: Tensor, skip: int) -> Tensor:
    weights = torch.arange(skip + 1, len(tokens) + 1, device=tokens.device, dtype=tokens.dtype)
    return weights @ tokens[skip:] / weights.sum()


# Each takes a text's vectors [L, W], and how many of the first to leave out.
MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "cls": lambda tokens, skip: tokens[0],
    "max": lambda tokens, skip: tokens[skip:].amax(0),
    "mean": lambda tokens, skip: tokens[skip:].mean(0),
    "mean_sqrt_len_tokens": lambda tokens, skip: tokens[skip:].sum(0) / (len(tokens) - skip) ** 0.5,
    "weightedmean": _by_position,
    "lasttoken": lambda tokens, skip: tokens[-1],
}
# Of two vectors, by sentence-transformers' names. Nearer is higher.
SIMILARITIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cosine": lambda a, b: F.cosine_similarity(a, b, 0),
    "dot": torch.dot,
    "dot_product": torch.dot,
    "euclidean": lambda a, b: -torch.dist(a, b),
    "manhattan": lambda a, b: -torch.dist(a, b, 1),
}
# The names that a prompt for each side of a search may have.
SEARCH_PROMPTS = ("query",), ("document", "passage", "corpus")


def _pool_packed(mode: str, hidden: Tensor, lengths: Tensor, skip: int) -> Tensor:
    """`MODES` for all the texts of a packed row [S, W] at once. No length is read on the host, so it compiles."""
    ends = lengths.cumsum(0)
    if mode in ("cls", "lasttoken"):
        return hidden[ends - lengths if mode == "cls" else ends - 1]
    positions = torch.arange(len(hidden), device=hidden.device) - (ends - lengths)[:, None]  # [N, S]
    counted = (positions >= (lengths[:, None] - 1).clamp(max=skip)) & (positions < lengths[:, None])
    if mode == "max":
        texts = ((positions >= 0).sum(0) - 1)[:, None].expand_as(hidden)
        candidates = hidden.where(counted.any(0)[:, None], -torch.inf)
        return hidden.new_full((len(lengths), hidden.shape[1]), -torch.inf).scatter_reduce(0, texts, candidates, "amax")
    weights = (counted * (positions + 1) if mode == "weightedmean" else counted).float()
    total = weights.sum(1, keepdim=True)
    with torch.autocast(hidden.device.type, enabled=False):
        return weights @ hidden / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Projection(nn.Module):
    def __init__(self, linear: nn.Linear, activation: nn.Module) -> None:
        super().__init__()
        self.linear, self.activation = linear, activation

    def forward(self, vectors: Tensor) -> Tensor:
        return self.activation(self.linear(vectors))


class Normalise(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


class Pooling(nn.Module):
    """Joins what each of `modes` makes of a text's tokens, and passes that through `steps`. By default, their mean.

    The other settings say how a sentence model reads a text: where it is cut, in what case, and after what prompt.
    """

    def __init__(
        self,
        width: int,
        modes: Sequence[str] = ("mean",),
        steps: Sequence[Projection | Normalise] = (),
        max_length: int | None = None,  # None is as many tokens as the model and its tokenizer allow
        lowercase: bool = False,
        pools_prompt: bool = True,
        settings: Mapping[str, Any] | None = None,  # its config_sentence_transformers.json
    ) -> None:
        super().__init__()
        self.width, self.modes, self.steps = width, tuple(modes), nn.Sequential(*steps)
        self.max_length, self.lowercase, self.pools_prompt = max_length, lowercase, pools_prompt
        self.settings = dict(settings or {})
        self.prompts: dict[str, str] = self.settings.get("prompts") or {}
        self.prompt = self.prompts.get(self.settings.get("default_prompt_name") or "") or ""
        self.truncate_dim: int | None = self.settings.get("truncate_dim")
        self.similarity: str = self.settings.get("similarity_fn_name") or "cosine"

    @property
    def search_prompts(self) -> tuple[str, str]:
        """A query's and a document's. A model that has neither reads both after its default prompt."""
        query, document = (next(filter(None, map(self.prompts.get, names)), "") for names in SEARCH_PROMPTS)
        return (query, document) if query or document else (self.prompt, self.prompt)

    @property
    def size(self) -> int:
        """E, the length of a text's vector."""
        sizes = [step.linear.out_features for step in self.steps if isinstance(step, Projection)]
        return sizes[-1] if sizes else self.width * len(self.modes)

    def forward(self, hidden: Tensor, lengths: Sequence[int] | Tensor, skip: int = 0) -> Tensor:
        """A packed row [S, W] of N texts → [N, E]. Each one's first `skip` tokens, but never its last, are left out."""
        if isinstance(lengths, Tensor):
            return self.steps(torch.cat([_pool_packed(mode, hidden.float(), lengths, skip) for mode in self.modes], 1))
        texts = hidden.float().split(list(lengths))
        pooled = [torch.stack([MODES[mode](text, min(skip, len(text) - 1)) for text in texts]) for mode in self.modes]
        return self.steps(torch.cat(pooled, 1))
