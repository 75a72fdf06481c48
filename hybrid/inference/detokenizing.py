"""The text of a growing list of tokens, at a cost for each new token that doesn't grow with it."""

import re
from collections.abc import Callable, Sequence

from hybrid.text.tokenizer import Tokenizer

RECENT = 64  # tokens that are decoded again with each new one, before the older half of them is set aside
LOOKBACK = 4  # tokens that may decide how the next ones are spelled, as a character has up to four bytes
# What transformers' clean_up_tokenization_spaces closes up, in its order, and an ending that may grow into one of them.
SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
MAY_BE_SPACED = re.compile(r" [ 'nvr]*\Z")


class Detokenizer:
    """The text is `earlier`, which is final and holds no stop string, followed by `recent`.

    `decode_start` decodes the first tokens, whose leading space depends on the prompt. With `clean_up`, no space is
    left before punctuation.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        decode_start: Callable[[list[int]], str],
        stops: Sequence[str],
        clean_up: bool = False,
    ) -> None:
        self.tokenizer, self.decode_start, self.stops, self.clean_up = tokenizer, decode_start, stops, clean_up
        self.earlier: list[str] = []
        self.recent = ""
        self.start = self.end = 0  # the tokens that `recent` spells
        self.shown = 0  # characters of `recent` that `take` has given

    def update(self, tokens: list[int]) -> None:
        if len(tokens) == self.end:
            return
        if self.end - self.start > RECENT and not self.stopped:
            self._set_aside(tokens)
        self.end = len(tokens)
        self.recent = self._decode(tokens, self.start, self.end)

    @property
    def stopped(self) -> bool:
        return any(stop in self.recent for stop in self.stops)

    @property
    def text(self) -> str:
        return "".join(self.earlier) + self._before_stop()

    def take(self, last: bool) -> str:
        """The new text, less any ending that could grow into a stop string. A stream calls it after each `update`."""
        text = self._before_stop()
        if not last:
            text = MAY_BE_SPACED.sub("", text) if self.clean_up else text
            starts = (stop[:size] for stop in self.stops for size in range(1, len(stop)))
            text = text[: len(text) - max((len(start) for start in starts if text.endswith(start)), default=0)]
        piece = text[self.shown :]
        self.shown += len(piece)
        return piece

    def _before_stop(self) -> str:
        text = self.recent.rstrip("\ufffd")  # a character whose last bytes are still to come
        return text[: min((text.index(stop) for stop in self.stops if stop in text), default=None)]

    def _set_aside(self, tokens: list[int]) -> None:
        """It waits for a later call if the cut would split a character, or leave no room to match a stop string."""
        middle = (self.start + self.end) // 2
        older, newer = self._decode(tokens, self.start, middle), self._decode(tokens, middle, self.end)
        longest_stop = max(map(len, self.stops), default=0)
        if older + newer == self.recent and len(newer.rstrip("\ufffd")) > longest_stop:
            self.earlier.append(older)
            self.start, self.shown = middle, max(0, self.shown - len(older))

    def _decode(self, tokens: list[int], start: int, end: int) -> str:
        if start == 0:
            text = self.decode_start(tokens[:end])
        else:
            text = self.tokenizer.decode_piece(tokens[start:end], tokens[start - LOOKBACK : start])
        for spaced in SPACED if self.clean_up else ():
            text = text.replace(spaced, spaced.strip())
        return text
