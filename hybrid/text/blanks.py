"""The syntax of blanks in a user's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import regex

from hybrid.errors import HybridError

# Markdown's ___emphasis___ is text: one run of underscores opens a word, and a later one in its paragraph closes one.
# In a script with no spaces every blank touches words, so there they stay blanks.
# The demo's editor runs BLANK's pattern too, so it keeps to what JavaScript has.
_LETTER = r"[\p{L}\p{N}\p{M}]"
_SPACED = rf"(?:(?![\p{{Script=Han}}\p{{Script=Hiragana}}\p{{Script=Katakana}}\p{{Script=Thai}}]){_LETTER})"
_RUN = r"(?<!_)_{3,}(?!_)"
_OPENS = rf"""(?<!{_LETTER}){_RUN}(?=["“‘]?{_SPACED})"""
_CLOSES = rf"""(?=_)(?<={_SPACED}[.,:;!?%"'”’)]{{0,3}}){_RUN}(?!{_LETTER})"""
_INSIDE = rf"(?:(?!{_OPENS}|{_CLOSES}|\n\s*\n)[\s\S])+"
_UNDERSCORES = rf"(?=_)(?!{_OPENS}{_INSIDE}{_CLOSES})(?!(?={_CLOSES})(?<={_OPENS}{_INSIDE})){_RUN}"

BLANK = regex.compile(rf"{_UNDERSCORES}|\[MASK\]|<mask>|<extra_id_\d+>")
MAX_BLANKS = 100

_PART = r"[^\W_\u0e00-\u0eff\u2e80-\uffff]{1,20}"  # letters and digits of scripts that put spaces between words
_STEM, _ENDING = re.compile(rf"(?<=\W){_PART}\Z"), re.compile(rf"{_PART}(?=\W)")


@dataclass(frozen=True)
class Blanked:
    """A text cut at its blanks: there is one more piece than there are blanks."""

    pieces: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, marker: str | None = None) -> "Blanked":
        """With a `marker`, only that is a blank, and the usual spellings are text."""
        if marker is not None and not (isinstance(marker, str) and marker):
            raise HybridError(f"blank={marker!r} can't mark a blank. Give the text that stands for one, such as '<?>'.")
        blanked = cls(tuple(text.split(marker) if marker else BLANK.split(text)))
        blanked.check_count(f"Put {marker or '___'} where words should go.", emphasis=not marker)
        return blanked

    def check_count(self, cure: str, emphasis: bool = True) -> None:
        """`cure` is for a text with no blank, whose underscores may have been read as `emphasis`."""
        if not self.count:
            hint = " Underscores round words, as in ___this___, are emphasis. To have blanks there, write [MASK]."
            raise HybridError(f"The text has no blank. {cure}{hint if emphasis and '___' in self.pieces[0] else ''}")
        if self.count > MAX_BLANKS:
            raise HybridError(f"The text has {self.count} blanks, and the limit is {MAX_BLANKS}. Fill it in parts.")

    @property
    def count(self) -> int:
        return len(self.pieces) - 1

    def join(self, fills: Sequence[str]) -> str:
        return "".join(piece + fill for piece, fill in zip(self.pieces, [*fills, ""], strict=True))

    def only(self, at: int, fills: Sequence[str]) -> "Blanked":
        """The text with blank `at` left open, and `fills` in the others."""
        before, after = Blanked(self.pieces[: at + 1]), Blanked(self.pieces[at + 1 :])
        return Blanked((before.join(fills[:at]), after.join(fills[at + 1 :])))

    @property
    def word_parts(self) -> list[tuple[str, str]]:
        """For each blank, the letters of its word that stand before it and after it: "un" and "able" in un___able."""
        pieces = [f" {self.pieces[0]}", *self.pieces[1:-1], f"{self.pieces[-1]} "]
        found = ((_STEM.search(before[-21:]), _ENDING.match(after)) for before, after in pairwise(pieces))
        return [(stem[0] if stem else "", ending[0] if ending else "") for stem, ending in found]

    @property
    def is_inside_a_word(self) -> bool:
        return any(map(any, self.word_parts))

    def whole_words(self) -> "Blanked":
        """The text without its `word_parts`, so that each blank stands for whole words."""
        stems, endings = zip(*self.word_parts, strict=True)
        cuts = zip(self.pieces, ["", *endings], [*stems, ""], strict=True)
        return Blanked(tuple(piece.removeprefix(ending).removesuffix(stem) for piece, ending, stem in cuts))
