"""Telling a user of the characters that a model has no tokens for."""

import logging
from collections.abc import Sequence

from hybrid.text.tokenizer import Tokenizer

NAMED = 12  # characters in the warning; the rest are counted


class Unspellable:
    """Gathers such characters from many texts, for one warning. `written` texts are those that the model must write."""

    def __init__(self, tokenizer: Tokenizer, model: str, written: bool = False) -> None:
        self.tokenizer, self.model, self.written = tokenizer, model, written
        self.loses_lines = written and "\n" not in tokenizer.decode(tokenizer.encode(["a\na"])[0])
        self.characters: dict[str, None] = {}  # in the order they were met
        self.count, self.first_place = 0, ""

    def note(self, text: str, tokens: Sequence[int] | None = None, place: str = "") -> None:
        """Give its `tokens` if they are at hand, and it is only tokenised again if one is unknown."""
        lost = ["\n"] if self.loses_lines and "\n" in text else []
        if tokens is None or self.tokenizer.unk in tokens:
            lost += self.tokenizer.unknown_characters(text)
        if lost:
            self.characters |= dict.fromkeys(lost)
            self.count, self.first_place = self.count + 1, self.first_place or place

    def warn(self) -> None:
        if not self.count:
            return
        named = " ".join(map(repr, list(self.characters)[:NAMED]))
        more = f" and {len(self.characters) - NAMED:,} more" if len(self.characters) > NAMED else ""
        texts = f"{self.count:,} {'target' if self.written else 'text'}{'s' * (self.count > 1)}"
        first = f" (first: {self.first_place})" if self.first_place else ""
        logging.getLogger("hybrid").warning(
            "%s has no tokens for %s, in %s. It %s. Replace them, or use a model with a byte-level vocabulary, such "
            "as %s.",
            self.model,
            named + more,
            texts + first,
            "can't write them" if self.written else "reads them as unknown",
            "facebook/bart-base" if self.written else "answerdotai/ModernBERT-base",
        )
