"""What is demanded of a blank's fill: a length, a pattern, and words to avoid. The search asks as it writes each token.

Nothing else is ruled out, but for a line break. What only makes a fill unlikely to be right is left to `rank.py`.
"""

import math
import re
import time
from functools import cache

import regex

from hybrid.decoding.pausing import pause
from hybrid.errors import HybridError
from hybrid.text.lengths import ANY
from hybrid.text.segmentation import spaced_words, words
from hybrid.text.sentences import ENDING, starts_with_mark
from hybrid.writing.request import Blank

MATCHING_SECONDS = 3.0  # in all, for one blank's pattern in one search
OF_SOME_SCRIPTS = "éÉяЯαשعहก中あア한—🙂"


class FillRules:
    """For one blank in one search. `after` is the text that follows the blank."""

    def __init__(self, blank: Blank, after: str) -> None:
        self.length = blank.length or ANY
        self.needs_a_stop = self.length.finishes and not starts_with_mark(after)
        self.pattern = regex.compile(blank.pattern) if blank.pattern is not None else None
        self.avoid, self.seconds_left = blank.avoid, MATCHING_SECONDS
        self._could_match = cache(self._could_match_anew)

    def may_begin(self, fill: str, piece: str = "") -> bool:
        """Whether a fill may start with `fill` and then `piece`."""
        if self.pattern and not self._could_match((fill + piece[:1]).removeprefix(" ")):  # most pieces fail here
            return False
        fill = (fill + piece).removeprefix(" ")
        if "\n" in fill or (self.length.most < math.inf and len(spaced_words(fill)) > self.length.most):
            return False
        if self.avoid and holds_any(re.sub(r"[\w\ufffd]+$", "", fill), self.avoid):  # its last word may yet grow
            return False
        return not self.pattern or self._could_match(fill)

    def may_be(self, fill: str) -> bool:
        if self.length is not ANY and not (
            any(map(str.isalnum, fill)) and len(spaced_words(fill)) >= self.length.fewest
        ):
            return False
        if (self.needs_a_stop and not ENDING.search(fill)) or holds_any(fill, self.avoid):
            return False
        return self.may_begin(fill) and (not self.pattern or self._matches(fill, partial=False))

    def _could_match_anew(self, start: str) -> bool:
        """A character that is half written may become one that the pattern names, or one of any other script."""
        assert self.pattern is not None
        if not start.endswith("\ufffd"):
            return self._matches(start, partial=True)
        wide = {character for character in self.pattern.pattern + OF_SOME_SCRIPTS if not character.isascii()}
        return any(self._matches(start[:-1] + character, partial=True) for character in wide)

    def _matches(self, fill: str, partial: bool) -> bool:
        assert self.pattern is not None
        pause()
        began = time.thread_time()
        try:
            if self.seconds_left > 0:
                return bool(self.pattern.fullmatch(fill, partial=partial, timeout=MATCHING_SECONDS))
        except TimeoutError:
            pass
        finally:
            self.seconds_left -= time.thread_time() - began
        raise HybridError(f"The pattern {self.pattern.pattern!r} takes too long to match. Give a simpler one.")


def holds_any(text: str, phrases: tuple[str, ...]) -> bool:
    """Whether a phrase is in the text as whole words, in any letter case. One of marks alone may be anywhere."""
    return any(_spaced(phrase) in _spaced(text) if words(phrase) else phrase in text for phrase in phrases)


def _spaced(text: str) -> str:
    return f" {' '.join(words(text.casefold()))} "
