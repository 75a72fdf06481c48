"""What a causal model reads of the text before a fill."""

from collections.abc import Sequence

from hybrid.text.tokenizer import Tokenizer

WINDOW = 256  # the latest tokens

Tokens = tuple[int, ...]


class Window:
    def __init__(self, tokenizer: Tokenizer, start: int, max_length: int) -> None:
        """`start` is the token that the model begins a text with."""
        # A causal model parks its attention on its first token, so one comes before. Gates are trained on this opening.
        self.newline = (tokenizer.encode_piece("\n") or [start])[0]
        self.opening = (self.newline, start)
        self.room = max_length - len(self.opening)

    def start(self, tokens: int) -> int:
        """How many of a text's first tokens are left out. It grows in hops, so that a KV cache serves a while."""
        size = min(WINDOW, self.room)
        excess = max(0, tokens - size)
        return excess + -excess % max(1, size // 2)

    def __call__(self, tokens: Sequence[int]) -> Tokens:
        return (*self.opening, *tokens[self.start(len(tokens)) :])
