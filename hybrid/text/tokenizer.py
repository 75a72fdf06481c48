"""Text to tokens and back, for whole texts and for the pieces between blanks."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import tokenizers

from hybrid.errors import HybridError

SENTINEL = "<extra_id_{}>"
# Letters too rare to merge with what follows. One stands before a piece so that the piece isn't read as a text's start.
ANCHORS = "ŋжø"


class Tokenizer:
    """Wraps a transformers tokenizer, `raw`. Here a text is always just text: it never spells a special token."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.size: int = len(raw)
        self.unk: int | None = raw.unk_token_id
        self.mask: int | None = raw.mask_token_id
        self.pad: int = raw.pad_token_id or 0

        added = raw.get_added_vocab()
        self.sentinels: list[int] = []
        while (name := SENTINEL.format(len(self.sentinels))) in added:
            self.sentinels.append(added[name])
        marked = (token for token, entry in raw.added_tokens_decoder.items() if entry.special)
        self.special: frozenset[int] = frozenset([*raw.all_special_ids, *marked, *self.sentinels])

        spec = _without_specials(json.loads(raw.backend_tokenizer.to_str()), self.special)
        self.fingerprint = hashlib.sha256(spec.encode()).hexdigest()[:16]
        self.backend = tokenizers.Tokenizer.from_str(spec)
        self.backend.encode_special_tokens = True

        self.probe = self.encode(["a"])[0]
        wrapped = raw("a")["input_ids"]
        opening = wrapped.index(self.probe[0])
        self.opening: list[int] = wrapped[:opening]
        self.closing: list[int] = wrapped[opening + len(self.probe) :]

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Any]]:
        return type(self), (self.raw,)

    @property
    def plain(self) -> Tokenizer:
        """The tokenizer as the encoder was trained with it: a pairing's may add tokens for whitespace."""
        return self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        for text in texts:
            check_text(text)
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_piece(self, text: str) -> list[int]:
        """The tokens of `text` where it follows other text: "able" is then a word's ending, and " able" a word."""
        for anchor in self.anchors:
            alone, tokens = self.encode([anchor, anchor + text])
            swallowed = text.strip() and len(tokens) == len(alone)
            if tokens[: len(alone)] == alone and not swallowed:
                return tokens[len(alone) :]
        return self.encode([text])[0]

    def encode_before_word(self, text: str, first: bool = True) -> list[int]:
        """As `encode` or, unless it is a text's `first` piece, `encode_piece`, for what a word will follow at once.

        A blank line is one token at the end of a text and two before a word, and a model has only met it as two.
        """
        encode = (lambda each: self.encode([each])[0]) if first else self.encode_piece
        tokens = encode(text + "a") if text.endswith("\n") else []
        if len(tokens) > 1 and self.pieces[tokens[-1]] == "a" and self.pieces[tokens[-2]].endswith("\n"):
            return tokens[:-1]
        return encode(text)

    @cached_property
    def anchors(self) -> list[str]:
        """Known letters first: WordPiece reads a whole word as unknown for one letter."""
        return sorted(ANCHORS, key=lambda anchor: self.unk in self.encode([anchor])[0])

    def spellings(self, text: str) -> list[str]:
        """Each token's part of the text, with the space before it. They join into the text, which decoding may not."""
        ends = list(accumulate((end for _, end in self.backend.encode(text, add_special_tokens=False).offsets), max))
        return [text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)])] if ends else []

    def wrap(self, tokens: Sequence[int]) -> list[int]:
        """Add what the model expects around a text, such as CLS and SEP."""
        return [*self.opening, *tokens, *self.closing]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.backend.decode([token for token in tokens if token not in self.special]))

    def decode_piece(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """What `tokens` add to a text that they follow, with the space before them if they have one."""
        before = [*self.probe, *after]
        return self.decode([*before, *tokens])[len(self.decode(before)) :]

    def spaced_after(self, text: str) -> bool:
        """Whether a word straight after `text` starts with a token that spells a space."""
        tokens = self.encode_piece(text[-1] + "a") if text else self.probe
        return any(self.pieces[token].startswith(" ") for token in tokens[len(self.encode_piece(text[-1:].strip())) :])

    @cached_property
    def pieces(self) -> list[str]:
        """What each token adds to a text. A special token adds nothing."""
        skip = len(self.decode(self.probe))
        texts = self.backend.decode_batch([[*self.probe, token] for token in range(self.size)])
        return ["" if token in self.special else text[skip:] for token, text in enumerate(texts)]

    @cached_property
    def writable(self) -> np.ndarray:
        """What a model may write: no special or unused token, and no control character but tab and line end."""
        barred = re.compile(r"\[unused\d+\]|\|\|\|[A-Z_]+\|\|\||[\x00-\x08\x0b-\x1f\x7f]")
        return np.array([bool(piece) and not barred.search(piece) for piece in self.pieces])

    @cached_property
    def spaced(self) -> np.ndarray:
        return np.array([piece.startswith(" ") for piece in self.pieces])

    @cached_property
    def starts_word(self) -> np.ndarray:
        """Tokens that start with a space or a punctuation mark, which counts as a word."""
        return np.array([not _inside_word(piece[:1]) for piece in self.pieces])

    @cached_property
    def ends_word(self) -> np.ndarray:
        return np.array([not _inside_word(piece[-1:]) and piece != " " for piece in self.pieces])

    def word_starts(self, tokens: Sequence[int]) -> np.ndarray:
        ids = np.asarray(tokens, dtype=np.int64)
        starts = self.starts_word[ids]
        starts[1:] |= self.ends_word[ids[:-1]]
        starts[:1] = True
        return starts


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise HybridError(f"Expected a text, but got {type(text).__name__}. Pass a string or a list of strings.")
    if found := re.search("[\ud800-\udfff]", text):
        raise HybridError(
            f"The text has a broken character (a lone surrogate) at position {found.start()}. Remove or retype it."
        )


def _inside_word(character: str) -> bool:
    return character.isalnum() or character == "\ufffd"  # the second is a part of a character


def _without_specials(spec: dict[str, Any], special: frozenset[int]) -> str:
    """A Unigram model holds its special tokens as ordinary pieces, and would match them. Respell those with a space."""
    spec |= {"truncation": None, "padding": None}
    if spec["model"]["type"] == "Unigram":
        vocabulary = spec["model"]["vocab"]
        respelled = {token for token in special if token < len(vocabulary)}
        for token in respelled:
            vocabulary[token][0] = f" {token}"
        spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] not in respelled]
    return json.dumps(spec)
