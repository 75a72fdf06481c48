"""What the editor asks of the server.

The browser holds the draft, and sends it with each request as `pieces`: the text between the blanks in question.
"""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from hybrid.api import Model
from hybrid.demo.markup import Updates
from hybrid.errors import HybridError
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.text.blanks import Blanked
from hybrid.writing import editing
from hybrid.writing.pipeline import fills_in_order
from hybrid.writing.request import Draft

EXAMPLES = [
    ("A story", "fill", "When the storm had passed, the old fisherman ___ and walked down to ___."),
    (
        "A missing sentence",
        "fill",
        "We had planned to eat in the garden. ___(sentence) So we carried the plates back into the kitchen.",
    ),
    ("A letter", "fill", "Dear Ms. Okafor,\n\nThank you for ___. I am sorry to say that ___ next week."),
    ("Choices", "fill", "Yesterday she {went|has gone|goes} to the market and bought {fewer|less} apples than usual."),
    ("Keep writing", "write", "The lighthouse keeper had not seen a ship for eleven days, and"),
]
AT_THE_LIMIT = f"The model's words would take the draft past {limits.DRAFT:,} characters. Shorten it to go on."


def fill(models: ServedModels, model: str, pieces: list[str], markers: list[str]) -> Updates:
    """Each blank's best fill, as soon as it is found."""
    room = _room(pieces, markers)
    yield {"status": "Filling…"}
    fills = fills_in_order(models[model].bundle, _draft(pieces, markers), FillRequest(top=1, window=limits.WINDOW))
    for index, found in enumerate(fills):
        room -= len(found) - len(markers[index])
        if room < 0:
            raise HybridError(AT_THE_LIMIT)
        yield {"index": index, "fill": found}


def weigh(
    models: ServedModels,
    model: str,
    pieces: list[str],
    marker: str,
    top: Annotated[int, Field(ge=1, le=limits.CHOICES)],
    also: Annotated[list[str], Field(max_length=2)],
) -> Updates:
    """One blank's alternatives, given the rest of the text as it stands."""
    _room(pieces, also[:1] or [marker])
    yield {"status": "Weighing alternatives…"}
    request = FillRequest(top=top, window=limits.WINDOW)
    yield {"options": editing.alternatives(models[model].bundle, _draft(pieces, [marker]), request, also)}


def another(models: ServedModels, model: str, pieces: list[str], marker: str, seen: list[str]) -> Updates:
    _room(pieces, seen[:1] or [marker])
    yield {"status": "Drawing another…"}
    request = FillRequest(window=limits.WINDOW)
    yield {"fill": editing.another(models[model].bundle, _draft(pieces, [marker]), request, seen)}


def write(
    models: ServedModels,
    model: str,
    before: str,
    after: str,
    max_tokens: Annotated[int, Field(ge=1, le=limits.NEW_TOKENS)],
    temperature: float,
    seed: str,
    answer: bool,
) -> Updates:
    """What goes at the caret, in pieces."""
    room = _room([before, after], [""])
    number = _seed(seed)
    parts: Iterator[str]
    if answer:
        yield {"status": "Answering…"}
        parts = _answer(models[model], before, max_tokens, number)
    elif after.strip():
        yield {"status": "Leading into what follows…"}
        joining = FillRequest(temperature=temperature, seed=number, window=limits.WINDOW)
        parts = iter([editing.lead_in(models[model].bundle, before, after, joining)])
    else:
        yield {"status": "Writing…"}
        request = GenerateRequest(max_tokens=max_tokens, temperature=temperature, seed=number)
        parts = editing.continuation(models[model].bundle, before, request, limits.WINDOW)
    written = False
    for part in parts:
        room -= len(part)
        if room < 0:
            raise HybridError(AT_THE_LIMIT)
        written = True
        yield {"written": part}
    if not written:
        raise HybridError("The model takes the text to be finished. Start the next sentence, and press Continue.")


def _answer(model: Model, question: str, max_tokens: int, seed: int | None) -> Iterator[str]:
    """It starts a new paragraph, once there is something to put in it."""
    begun = False
    for part in model.stream(question, mode="answer", max_tokens=max_tokens, seed=seed):
        if begun or part.strip():
            yield part if begun else f"\n\n{part.lstrip()}"
            begun = True
    if not begun:
        raise HybridError("This model gave no answer. To write on, turn off “Answer the text instead” in Settings.")


def _draft(pieces: list[str], markers: list[str]) -> Draft:
    draft = Draft.from_markers(pieces, markers)
    limits.check_blanks(draft)
    return draft


def _room(pieces: list[str], between: list[str]) -> int:
    """How many more characters the text may take. One that is already too long is refused."""
    if len(pieces) != len(between) + 1:
        raise HybridError(f"There are {len(pieces)} pieces of text round {len(between)} blanks. Reload the page.")
    text = Blanked(tuple(pieces)).join(between)
    limits.check(text, limits.DRAFT)
    return limits.DRAFT - len(text)


def _seed(text: str) -> int | None:
    if text.strip() in ("", "-1"):
        return None
    if not text.strip().isdecimal():
        raise HybridError("The seed in Settings must be a whole number from 0 up, or empty for new draws.")
    return int(text)
