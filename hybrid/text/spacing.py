"""WordPiece for writing. It drops whitespace, so that "2,5 mg" would come back as "2, 5 mg", and line ends not at all.

Here spaces follow the usual rules of punctuation, and two rare characters of the vocabulary serve as marks: one for a
line end, and one for a gap that breaks the rule. So most texts keep the very tokens that the encoder was trained on.
The `[unused]` tokens wouldn't do, because a frozen head can hardly tell them apart.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from tokenizers.models import WordPiece

from hybrid.errors import HybridError
from hybrid.text.tokenizer import Tokenizer, check_text

MARKS = "¶¬¤¦¨¯`^~|"  # the first two that the vocabulary has
NO_SPACE_BEFORE = ",.;:!?)]}%”’'-–—/"
NO_SPACE_AFTER = "([{$£€#“‘’'-–—/\n"


def for_writing(tokenizer: Tokenizer) -> Tokenizer:
    """A tokenizer whose tokens spell their text's spaces and line ends."""
    return (
        Spacing(tokenizer.source, tokenizer.description)
        if isinstance(tokenizer.backend.model, WordPiece)
        else tokenizer
    )


class Spacing(Tokenizer):
    """A run of spaces or tabs becomes one space, and a mark's own character in a text is read as unknown."""

    def __init__(self, raw: Any, description: dict[str, Any] | None = None) -> None:
        self._plain = Tokenizer(raw, description)
        vocabulary = self._plain.backend.get_vocab()
        marks = [vocabulary[mark] for mark in MARKS if mark in vocabulary]
        if len(marks) < 2:
            raise HybridError(f"To write spaces, a WordPiece vocabulary needs two of {MARKS}. Pair another encoder.")
        self.line_end, self.exception = marks[:2]
        self.names = {token: name for name, token in vocabulary.items()}
        super().__init__(raw, self._plain.description)
        self.fingerprint += "-spacing"

    @property
    def plain(self) -> Tokenizer:
        return self._plain

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        for text in texts:
            check_text(text)
        encodings = self.backend.encode_batch(list(texts), add_special_tokens=False)
        return [self._marked(text, each.ids, each.offsets) for text, each in zip(texts, encodings, strict=True)]

    def _marked(self, text: str, tokens: list[int], offsets: list[tuple[int, int]]) -> list[int]:
        marked, last, read = [], "\n", 0
        for token, (start, end) in zip(tokens, offsets, strict=True):
            token = self.unk if self.unk is not None and token in (self.line_end, self.exception) else token
            gap, name = text[read:start], self.names[token]
            if "\n" in gap:
                marked += [self.line_end] * gap.count("\n")
            elif marked and any(map(str.isspace, gap)) != _spaced(last, name):
                marked.append(self.exception)
            marked.append(token)
            last, read = name, end
        return marked + [self.line_end] * text.count("\n", read)

    def unknown_characters(self, text: str) -> list[str]:
        marks = (self.names[token] for token in (self.line_end, self.exception))
        return self.plain.unknown_characters(text) + [mark for mark in marks if mark in text]

    def decode(self, tokens: Sequence[int]) -> str:
        parts, last, excepted = [], "\n", False
        for token in tokens:
            if token == self.exception:
                excepted = True
            elif token not in self.special and token in self.names:
                name = "\n" if token == self.line_end else self.names[token]
                spaced = "\n" not in (last, name) and _spaced(last, name) != excepted
                parts.append((" " if spaced else "") + name.removeprefix("##"))
                last, excepted = name, False
        return "".join(parts)

    @cached_property
    def pieces(self) -> list[str]:
        return [self.decode_piece([token]) for token in range(self.size)]

    @cached_property
    def writable(self) -> np.ndarray:
        return self.plain.writable


def _spaced(left: str, right: str) -> bool:
    """Whether a space usually stands between two tokens."""
    if right.startswith("##") or right in NO_SPACE_BEFORE or left in NO_SPACE_AFTER:
        return False
    return all(east_asian_width(character) not in "WF" for character in (left[-1], right[0]))
