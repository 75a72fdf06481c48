"""The syntax of blanks in a user's text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hybrid.errors import HybridError

BLANK = re.compile(r"_{3,}|\[MASK\]|<mask>|<extra_id_\d+>")
MAX_BLANKS = 100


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
        if not blanked.count:
            raise HybridError(f"The text has no blank. Put {marker or '___'} where words should go.")
        if blanked.count > MAX_BLANKS:
            raise HybridError(f"The text has {blanked.count} blanks, and the limit is {MAX_BLANKS}. Fill it in parts.")
        return blanked

    @property
    def count(self) -> int:
        return len(self.pieces) - 1

    def join(self, fills: Sequence[str]) -> str:
        return "".join(piece + fill for piece, fill in zip(self.pieces, [*fills, ""], strict=True))

    def only(self, at: int, fills: Sequence[str]) -> "Blanked":
        """The text with blank `at` left open, and `fills` in the others."""
        before, after = Blanked(self.pieces[: at + 1]), Blanked(self.pieces[at + 1 :])
        return Blanked((before.join(fills[:at]), after.join(fills[at + 1 :])))
