"""How much a fill says again. A language model finds a repeat likely, and a reader finds it wrong."""

import re
from collections.abc import Sequence

from hybrid.text.blanks import Blanked

STEM = 5  # two words of four letters or more are alike if they start with the same five


def echoes(text: Blanked, fills: Sequence[str], near: int) -> int:
    """How many of the fills' words are like one of the `near` words on either side of their blank."""
    count = 0
    for before, fill, after in zip(text.pieces, fills, text.pieces[1:], strict=False):
        around = " ".join(before.split()[-near:] + after.split()[:near])
        count += len(set(stems(fill)) & set(stems(around)))
    return count


def stems(text: str) -> list[str]:
    return [word[:STEM] for word in re.findall(r"\w{4,}", text.lower())]
