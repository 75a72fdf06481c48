"""The keys and values of the latest prompts that a causal model has read, so that a growing draft is read once."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

MAX_BYTES = 200 * 2**20
MAX_PROMPTS = 64


class Prompt(NamedTuple):
    tokens: list[int]
    kv: Tensor  # [layers, 2, H, L, D]
    hidden: Tensor  # [L, W]

    def first(self, count: int) -> "Prompt":
        return Prompt(self.tokens[:count], self.kv[..., :count, :], self.hidden[:count])


class PromptCache:
    def __init__(self) -> None:
        self.prompts: list[Prompt] = []  # the latest first
        self.lock = threading.Lock()

    def longest_start(self, tokens: Sequence[int]) -> Prompt | None:
        """As much of these tokens as any prompt began with."""
        nearest = max(self.prompts, key=lambda each: shared_length(tokens, each.tokens), default=None)
        return nearest and nearest.first(shared_length(tokens, nearest.tokens))

    def add(self, prompt: Prompt) -> None:
        """It keeps a copy, in place of any prompt that this one goes on from."""
        prompt = prompt.first(MAX_BYTES // prompt.kv[..., 0, :].nbytes)
        prompt = Prompt(prompt.tokens, prompt.kv.clone(), prompt.hidden.clone())
        with self.lock:
            prompts = [prompt, *(each for each in self.prompts if each.tokens != prompt.tokens[: len(each.tokens)])]
            while len(prompts) > MAX_PROMPTS or sum(each.kv.nbytes for each in prompts) > MAX_BYTES:
                prompts.pop()
            self.prompts = prompts

    def clear(self) -> None:
        self.prompts = []


def shared_length(*sequences: Sequence[int]) -> int:
    """How many tokens they all start with."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((at for at, tokens in columns if len(set(tokens)) > 1), min(map(len, sequences)))
