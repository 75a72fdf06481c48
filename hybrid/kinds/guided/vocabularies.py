"""How the encoder's tokens and the causal model's spell each other."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hybrid.kinds.guided.window import Window
from hybrid.runtime.disk_cache import cached
from hybrid.text.tokenizer import Tokenizer

FILE, FORMAT = "spellings.npz", 1


class Spellings(NamedTuple):
    first_pieces: np.ndarray  # [V] the causal token that each of the encoder's starts with, or -1 if it is no text
    broken: np.ndarray  # the causal tokens that are a part of a character
    longer: np.ndarray  # [N] the causal tokens that are several of the encoder's,
    longer_pieces: np.ndarray  # [N, P] and those, followed by -1


class Vocabularies:
    def __init__(self, encoder: Tokenizer, causal: Tokenizer, start: int, end: int, max_length: int) -> None:
        """The causal model begins a text with `start`, ends it with `end`, and can read `max_length` tokens."""
        self.encoder, self.causal, self.end, self.max_length = encoder, causal, end, max_length
        self.window = Window(causal, start, max_length)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes

    @cached_property
    def spellings(self) -> Spellings:
        def write(folder: Path) -> None:
            np.savez(folder / FILE, **self._spell()._asdict())

        def read(folder: Path) -> Spellings:
            with np.load(folder / FILE) as arrays:
                return Spellings(**arrays)

        key = FILE, FORMAT, self.encoder.fingerprint, sorted(self.encoder.special), self.causal.fingerprint, self.end
        return cached(key, write, read)

    def _spell(self) -> Spellings:
        in_causal, in_encoder = _respelled(self.encoder, self.causal), _respelled(self.causal, self.encoder)
        first_pieces = np.array([tokens[0] if tokens else -1 for tokens in in_causal])
        first_pieces[list(self.encoder.special)] = self.end
        longer = [token for token, pieces in enumerate(in_encoder) if len(pieces) > 1]
        longer_pieces = np.full((len(longer), max(2, *map(len, in_encoder))), -1, np.int32, order="F")
        for row, token in zip(longer_pieces, longer, strict=True):
            row[: len(in_encoder[token])] = in_encoder[token]
        broken = [token for token, piece in enumerate(self.causal.pieces) if "\ufffd" in piece]
        return Spellings(first_pieces, np.array(broken, np.int64), np.array(longer, np.int64), longer_pieces)


def _respelled(tokenizer: Tokenizer, other: Tokenizer) -> list[list[int]]:
    """Each of one vocabulary's tokens in the other's, as it is spelled inside a text. Nothing, if it can't be."""
    anchor = other.anchors[0]
    alone, *spelled = other.encode([anchor, *(anchor + piece for piece in tokenizer.pieces)])
    return [
        tokens[len(alone) :] if tokens[: len(alone)] == alone and "\ufffd" not in piece else []
        for piece, tokens in zip(tokenizer.pieces, spelled, strict=True)
    ]
