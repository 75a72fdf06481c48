"""The causal model follows a fill that is written in the encoder's tokens, and says what it expects in those.

It reads the text so far in its own tokens, with the last word tokenised anew at each step. The vocabularies differ in
two ways:

- The encoder has one token where the causal model needs several, as for " 2019". The first piece's probability is then
  shared among the encoder's tokens that start with it, by their probabilities under the aligned decoder.
- The causal model has one where the encoder needs several, as for " sunscreen". Its probability goes to " sun", and
  once that is written it stays *pending* for "screen".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hybrid.kinds.aligned.decoder import Blank, find_blanks
from hybrid.kinds.guided.vocabularies import Vocabularies
from hybrid.kinds.guided.window import Tokens

TINY = 1e-30
UNLIKELY = 1e-4  # a pending token with less of the probability is forgotten

Pending = Sequence[tuple[Tokens, float]]  # what is left to write of each causal token, and its probability


@dataclass(frozen=True)
class Reading:
    """Where one hypothesis stands."""

    vocabularies: Vocabularies
    source: Sequence[int]
    blanks: Sequence[Blank]  # the one that it stands in, and the later ones
    k: int = 0  # tokens written in that blank
    settled: Tokens = ()  # the text before its last word, in the causal model's tokens
    word: Tokens = ()  # the rest, in the encoder's
    before_word: Tokens = ()  # the encoder's token before those, if there is one
    pending: Pending = ()

    @classmethod
    def start(cls, vocabularies: Vocabularies, source: Sequence[int]) -> "Reading":
        blanks = find_blanks(source, vocabularies.encoder.mask)
        return cls(vocabularies, source, blanks)._after(source[len(vocabularies.encoder.opening) : blanks[0].start])

    @cached_property
    def tokens(self) -> Tokens:
        """What the causal model reads."""
        return self.vocabularies.window(self.settled + self._in_causal_tokens(self.word))

    @property
    def inside_character(self) -> bool:
        return self._text(self.word).endswith("\ufffd")

    @property
    def free(self) -> float:
        """The probability that none of the causal model's tokens is half written."""
        return max(1 - sum(chance for _, chance in self.pending), 0.0)

    def next_blank(self) -> "Reading":
        """It reads on to the next blank or, after the last, to the text's end."""
        ended, *later = self.blanks
        end = later[0].start if later else len(self.source) - len(self.vocabularies.encoder.closing)
        between = self.source[ended.start + ended.masks : end]
        return replace(self, blanks=later or self.blanks, k=0, pending=())._after(between)

    def write(self, token: int) -> "Reading":
        return replace(self, k=self.k + 1, pending=())._after([token])

    def expecting(self, pending: Pending) -> "Reading":
        return replace(self, pending=pending) if pending else self

    def left_pending(self, token: int, expected: float, causal: np.ndarray) -> Pending:
        """What is pending once `token` is written.

        `expected` is that token's probability before any that are pending. `causal` starts with the probabilities of
        the causal tokens that it begins.
        """
        going_on = [(rest[1:], chance) for rest, chance in self.pending if rest[0] == token]
        total = max(expected * self.free + sum(chance for _, chance in going_on), TINY)
        pending = [(rest, chance) for rest, chance in going_on if rest]
        begun = self.vocabularies.begun_by(token)
        chances = causal[: len(begun)] * self.free
        likely = chances > UNLIKELY * total
        for pieces, chance in zip(begun[likely], chances[likely].tolist(), strict=True):
            pending.append((tuple(pieces[pieces >= 0][1:].tolist()), chance))
        return [(rest, chance / total) for rest, chance in pending]

    def _after(self, tokens: Sequence[int]) -> "Reading":
        word, pieces = (*self.word, *tokens), self.vocabularies.encoder.pieces
        for at in reversed(range(1, len(word))):
            if max(word[at - 1 : at + 1]) < len(pieces) and _between_words(pieces[word[at - 1]], pieces[word[at]]):
                settled = self.settled + self._in_causal_tokens(word[:at])
                return replace(self, settled=settled, word=word[at:], before_word=word[at - 1 : at])
        return replace(self, word=word)

    def _text(self, word: Tokens) -> str:
        encoder = self.vocabularies.encoder
        return encoder.decode_piece(word, self.before_word) if self.before_word else encoder.decode(word)

    def _in_causal_tokens(self, word: Tokens) -> Tokens:
        return tuple(self.vocabularies.causal.encode_before_word(self._text(word), first=not self.before_word))


def _between_words(left: str, right: str) -> bool:
    """Whether every tokenizer would cut the text between these two pieces."""
    return bool(left) and not left[-1].isspace() and right.startswith(" ") and not right.isspace()
