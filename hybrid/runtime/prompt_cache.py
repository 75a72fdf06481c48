"""The keys and values of the latest prompts that a causal model has read, so that a growing draft is read once."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

MAX_BYTES = 200 * 2**20
MAX_PROMPTS = 64
EXPENDABLE = 16  # a prompt's last tokens, which a new one may overwrite where it would otherwise copy all the others


class Prompt(NamedTuple):
    tokens: list[int]
    kv: Tensor  # [layers, 2, H, S, D], with spare slots after the tokens' unless it is a copy
    hidden: Tensor  # [S, W]
    user: Callable[[], object] = lambda: None  # a weak reference to whatever may still write in the spare slots


class PromptCache:
    def __init__(self) -> None:
        self.prompts: list[Prompt] = []  # the latest first
        self.lock = threading.Lock()

    def copy_start(self, tokens: Sequence[int], kv: Tensor, hidden: Tensor) -> int:
        """Fill the slots of as many of these tokens as any prompt began with, and say how many."""
        with self.lock:
            nearest, count = self._nearest(tokens)
            if nearest:
                kv[..., :count, :], hidden[:count] = nearest.kv[..., :count, :], nearest.hidden[:count]
        return count

    def take(self, tokens: Sequence[int]) -> Prompt | None:
        """Give up the memory of a prompt that these tokens nearly go on from. It keeps only the tokens they share."""
        with self.lock:
            nearest, count = self._nearest(tokens)
            if not nearest or nearest.user() is not None or len(nearest.tokens) - count > min(EXPENDABLE, count // 4):
                return None
            self.prompts = [each for each in self.prompts if each is not nearest]
        return nearest._replace(tokens=nearest.tokens[:count])

    def add(self, prompt: Prompt, copy: bool = True) -> None:
        """It replaces any prompt that it goes on from."""
        if copy or prompt.kv.nbytes > MAX_BYTES:
            count = min(len(prompt.tokens), MAX_BYTES // prompt.kv[..., 0, :].nbytes)
            prompt = Prompt(prompt.tokens[:count], prompt.kv[..., :count, :].clone(), prompt.hidden[:count].clone())
        with self.lock:
            prompts = [prompt, *(each for each in self.prompts if each.tokens != prompt.tokens[: len(each.tokens)])]
            while len(prompts) > MAX_PROMPTS or sum(each.kv.nbytes for each in prompts) > MAX_BYTES:
                prompts.pop()
            self.prompts = prompts

    def _nearest(self, tokens: Sequence[int]) -> tuple[Prompt | None, int]:
        shared = [(each, shared_length(tokens, each.tokens)) for each in self.prompts]
        return max(shared, key=lambda pair: pair[1], default=(None, 0))

    def clear(self) -> None:
        self.prompts = []


def shared_length(*sequences: Sequence[int]) -> int:
    """How many tokens they all start with."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((at for at, tokens in columns if len(set(tokens)) > 1), min(map(len, sequences)))
