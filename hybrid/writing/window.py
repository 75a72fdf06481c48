"""The second step: which part of a text the model reads for each blank. Most texts are one window, and are read whole.

Two things cut a text: the request's `window`, in characters, and then the model's own length, in tokens.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.writing.length import by_place
from hybrid.writing.request import Draft
from hybrid.writing.search import encode, fits

log = logging.getLogger("hybrid")

AROUND = 160  # tokens on each side of a blank in a text that is too long, or a quarter of what the model reads
TOGETHER = 3  # the most blanks of such a window


@dataclass(frozen=True)
class Window:
    """Some blanks that are filled jointly, with the text round them."""

    draft: Draft
    earlier: Blanked | None = None  # if the text was too long: all that precedes these blanks, with its own blanks

    def read(self, bundle: Bundle, fills: Sequence[str]) -> Draft:
        """What the model reads, given the fills of all the windows before this one."""
        if self.earlier is None:
            return self.draft
        room = _room(bundle)
        before = self.earlier.join(fills[len(fills) - self.earlier.count :])[-CHARACTERS_A_TOKEN * room :]
        opening = "".join(bundle.tokenizer.spellings(before)[-room:]) or before[-1:]
        return replace(self.draft, text=Blanked((opening, *self.draft.text.pieces[1:])))


def windows(bundle: Bundle, draft: Draft, request: FillRequest) -> list[Window]:
    """Each blank is in one window, and the windows are in the text's order."""
    found = []
    for passage in passages(draft, request.window) if request.window else [draft]:
        if fits(bundle, by_place(bundle, passage), request):
            found.append(Window(passage))
            continue
        for window in _token_windows(bundle, passage):
            encode(bundle, by_place(bundle, window.read(bundle, ["…"] * passage.text.count)), request)  # or refuses
            found.append(window)
    if any(window.earlier for window in found):
        log.warning(
            "A text is too long for %s to read at once. Each blank is filled from its surroundings.", bundle.name
        )
    return found


def passages(draft: Draft, characters: int) -> Iterator[Draft]:
    """Each run of blanks that lie within so many characters of one another, with that much text before and after it."""
    pieces, count = draft.text.pieces, draft.text.count
    gaps = [at for at in range(1, count) if len(pieces[at]) > characters]
    for first, last in pairwise([0, *gaps, count]):
        before, *between, after = pieces[first : last + 1]
        text = Blanked((_last_words(before, characters), *between, _first_words(after, characters)))
        yield Draft(text, draft.blanks[first:last])


def prompt(bundle: Bundle, text: str, characters: int) -> str:
    """The end of a text to continue. With nothing to read on the right, the model reads twice as far to the left."""
    return "".join(bundle.tokenizer.spellings(_last_words(text, 2 * characters))[-(bundle.max_length // 2) :])


def _token_windows(bundle: Bundle, draft: Draft) -> Iterator[Window]:
    """The surroundings of each blank, with any later blanks that they hold."""
    room, pieces, start = _room(bundle), draft.text.pieces, 0
    reach = CHARACTERS_A_TOKEN * room
    while start < draft.text.count:
        following = []
        for piece in pieces[start + 1 :][:TOGETHER]:
            tokens = bundle.tokenizer.spellings(piece[:reach])
            following.append("".join(tokens[:room]) or piece[:1])
            if len(tokens) > room // 2 or len(piece) > reach:  # the next blank is better served by a window of its own
                break
        earlier = Blanked(tuple(piece[-reach:] for piece in pieces[: start + 1]))
        yield Window(Draft(Blanked(("", *following)), draft.blanks[start:][: len(following)]), earlier)
        start += len(following)


def _room(bundle: Bundle) -> int:
    return min(AROUND, bundle.max_length // 4)


def _last_words(text: str, most: int) -> str:
    """At most that many characters, without the part of a word that the cut leaves."""
    return text if len(text) <= most else re.sub(r"^\S*\s+(?=\S)", "", text[-most:])


def _first_words(text: str, most: int) -> str:
    return _last_words(text[::-1], most)[::-1]
