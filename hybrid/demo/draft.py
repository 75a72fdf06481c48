"""A text in the making: what the visitor typed, and what the model put in it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from uuid import uuid4

from hybrid.api import Model
from hybrid.demo import limits
from hybrid.errors import HybridError
from hybrid.inference import Fill
from hybrid.text.blanks import BLANK

# A blank, or {went|has gone}. The editor's script highlights by this pattern too.
MARKER = re.compile(rf"({BLANK.pattern}|\{{[^{{}}|\n]*(?:\|[^{{}}|\n]*)+\}})")


@dataclass(frozen=True)
class Piece:
    """A "fill" stands in a blank until the next filling. A "kept" one stays, and "written" text is a continuation."""

    text: str
    kind: Literal["typed", "fill", "kept", "written"] = "typed"
    marker: str = ""  # the blank that it stands in, as it was typed
    options: Sequence[tuple[str, float]] = ()  # what else could stand there, with probabilities

    @property
    def choices(self) -> list[str] | None:
        if not self.marker.startswith("{"):
            return None
        choices = list(dict.fromkeys(choice.strip() for choice in self.marker[1:-1].split("|")))
        if "" in choices:
            raise HybridError(f"{self.marker} has an empty choice. Write them as in {{went|has gone}}.")
        if len(choices) > limits.CHOICES:
            raise HybridError(f"A blank has {len(choices)} choices, and the limit here is {limits.CHOICES}.")
        return choices


Draft = Sequence[Piece]


def text_of(draft: Draft) -> str:
    return "".join(piece.text for piece in draft)


def has_blanks(draft: Draft) -> bool:
    return any(piece.kind == "typed" and MARKER.search(piece.text) for piece in draft)


def filled(model: Model, draft: Draft, top: int = 1, **settings: Any) -> list[Piece]:
    """Fill every blank that isn't kept, jointly. A lone blank gets its `top` options from the same search."""
    pieces, blanks = _opened(draft)
    fills = _search(model, pieces, blanks, top if len(blanks) == 1 else 1, **settings)
    for index, text in zip(blanks, fills[0].blanks, strict=True):
        options = _options(fills, pieces[index]) if len(blanks) == 1 else ()
        pieces[index] = replace(pieces[index], text=text, options=options)
    return pieces


def best_fills(model: Model, text: str, top: int, **settings: Any) -> list[Fill]:
    pieces, blanks = _opened([Piece(text)])
    return _search(model, pieces, blanks, top, **settings)


def with_options(model: Model, draft: Draft, top: int, **settings: Any) -> Iterator[list[Piece]]:
    """List the options of one fill after another, each given the rest of the text as it now stands.

    The runners-up of a joint search would do for no blank: they mostly differ in one, and share the others.
    """
    pieces = list(draft)
    for index, piece in enumerate(draft):
        if piece.kind == "fill" and not piece.options:
            fills = _search(model, pieces, [index], top, **settings)
            if all(fill.blanks != [piece.text] for fill in fills):
                fills += _search(model, pieces, [index], 1, [[piece.text]], **settings)
            pieces[index] = replace(piece, options=_options(fills, piece))
            yield list(pieces)


def continued(model: Model, draft: Draft, **settings: Any) -> Iterator[list[Piece]]:
    """The draft with ever more written after it. An answer starts a new paragraph."""
    written = "\n\n" if settings.get("mode") == "answer" else ""
    for part in model.stream(text_of(draft), **settings):
        written += part
        yield [*draft, Piece(written, "written")]


def _opened(draft: Draft) -> tuple[list[Piece], list[int]]:
    """The draft with each typed blank as a piece of its own, and the indices of the pieces to fill."""
    pieces = []
    for piece in draft:
        if piece.kind == "typed":
            parts = enumerate(MARKER.split(piece.text))
            pieces += [Piece(part, "fill", part) if index % 2 else Piece(part) for index, part in parts if part]
        else:
            pieces.append(piece)
    blanks = [index for index, piece in enumerate(pieces) if piece.kind == "fill"]
    if not blanks:
        raise HybridError("The text has no blank. Put ___ where words should go, or {this|that} to rank choices.")
    if len(blanks) > limits.BLANKS:
        raise HybridError(f"The text has {len(blanks)} blanks, and the limit here is {limits.BLANKS}. Use fewer.")
    return pieces, blanks


def _search(
    model: Model,
    pieces: Draft,
    blanks: Sequence[int],
    top: int,
    choices: Sequence[list[str] | None] | None = None,
    **settings: Any,
) -> list[Fill]:
    marker = f"<{uuid4().hex[:12]}>"  # underscores that the model wrote, or that touch a blank, then stay text
    text = "".join(marker if index in blanks else piece.text for index, piece in enumerate(pieces))
    choices = choices or [pieces[index].choices for index in blanks]
    if len(choices) == 1 and choices[0]:
        top = len(choices[0])
    return model.fill(text, blank=marker, choices=choices, top=top, **settings)


def _options(fills: Sequence[Fill], piece: Piece) -> list[tuple[str, float]]:
    """A free blank's options have the model's own probabilities. Choices share 100% between them."""
    best = max(fill.logprob for fill in fills)
    total = best + math.log(sum(math.exp(fill.logprob - best) for fill in fills)) if piece.choices else 0.0
    return [(fill.blanks[0], math.exp(fill.logprob - total)) for fill in sorted(fills, key=lambda fill: -fill.logprob)]
