"""How the encoder's tokens and the causal model's spell each other."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from hybrid.kinds.guided.window import Window
from hybrid.runtime.disk_cache import cached
from hybrid.text.tokenizer import Tokenizer

FILE, FORMAT = "spellings.npz", 2


class Spellings(NamedTuple):
    first_pieces: np.ndarray  # [V] the causal token that each of the encoder's starts with, or -1 if it is no text
    broken: np.ndarray  # the causal tokens that are a part of a character
    longer: np.ndarray  # [N] the causal tokens that are several of the encoder's, in the order of their first,
    longer_pieces: np.ndarray  # [N, P] and those, followed by -1


class Tables(NamedTuple):
    """The spellings on a device, for an output layer of V tokens and a causal one of C."""

    first_pieces: Tensor  # [V], with C for a token that is no text
    broken: Tensor
    longer: Tensor  # [N]
    begun_by: Tensor  # [N] the first piece of each of those
    most_begun: int  # of them, by any one token


class Vocabularies:
    def __init__(self, encoder: Tokenizer, causal: Tokenizer, start: int, end: int, max_length: int) -> None:
        """The causal model begins a text with `start`, ends it with `end`, and can read `max_length` tokens."""
        self.encoder, self.causal, self.end, self.max_length = encoder, causal, end, max_length
        self.window = Window(causal, start, max_length)
        self._tables: dict[torch.device, Tables] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}  # whoever unpickles it may not have their devices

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

    @torch.inference_mode(False)
    def tables(self, device: torch.device, size: int, causal_size: int) -> Tables:
        """They are sent once. An output layer's size may be rounded up from its tokenizer's."""
        if device not in self._tables:
            first_pieces, broken, longer, longer_pieces = self.spellings
            first_pieces = np.pad(first_pieces, (0, size - len(first_pieces)), constant_values=-1)
            arrays = np.where(first_pieces < 0, causal_size, first_pieces), broken, longer, longer_pieces[:, 0]
            first, broken_ids, longer_ids, begun_by = (torch.from_numpy(each).to(device, torch.long) for each in arrays)
            most_begun = int(np.bincount(longer_pieces[:, 0]).max(initial=0))
            self._tables[device] = Tables(first, broken_ids, longer_ids, begun_by, most_begun)
        return self._tables[device]

    def begun_by(self, token: int) -> np.ndarray:
        """The rows of `longer_pieces` that start with this token."""
        pieces = self.spellings.longer_pieces
        start, end = pieces[:, 0].searchsorted(np.array([token, token + 1], pieces.dtype))
        return pieces[start:end]

    def _spell(self) -> Spellings:
        in_causal, in_encoder = _respelled(self.encoder, self.causal), _respelled(self.causal, self.encoder)
        first_pieces = np.array([tokens[0] if tokens else -1 for tokens in in_causal])
        first_pieces[list(self.encoder.special)] = self.end
        longer = [token for token, pieces in enumerate(in_encoder) if len(pieces) > 1]
        longer.sort(key=lambda token: in_encoder[token][0])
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
