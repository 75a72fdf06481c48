"""A text that is too long for its model, as one short text after another: each blank with what surrounds it."""

from collections.abc import Sequence

from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked

AROUND = 160  # tokens on each side, or a quarter of what the model reads
TOGETHER = 3  # the most blanks of a window


def window(bundle: Bundle, text: Blanked, fills: Sequence[str]) -> Blanked:
    """The surroundings of the first blank after those that have `fills`, with any later blanks that they hold."""
    room, done = min(AROUND, bundle.max_length // 4), len(fills)
    reach, split = CHARACTERS_A_TOKEN * room, bundle.tokenizer.spellings
    before = Blanked(tuple(piece[-reach:] for piece in text.pieces[: done + 1])).join(fills)[-reach:]
    pieces = ["".join(split(before)[-room:]) or before[-1:]]
    for piece in text.pieces[done + 1 :][:TOGETHER]:
        tokens = split(piece[:reach])
        pieces.append("".join(tokens[:room]) or piece[:1])
        if len(tokens) > room // 2 or len(piece) > reach:  # the next blank is better served by a window of its own
            break
    return Blanked(tuple(pieces))
