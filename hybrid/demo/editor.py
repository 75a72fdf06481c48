"""What the editor asks of the server.

The browser holds the draft, and sends it with each request, cut at the places in question. So no offset is sent, which
a browser would count in UTF-16 units.
"""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from hybrid.api import Model
from hybrid.demo.markup import Updates
from hybrid.errors import HybridError
from hybrid.requests.completing import SHOW_AT, CompleteRequest
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.text.blanks import Blanked
from hybrid.writing import completing, editing, proofreading, rephrasing
from hybrid.writing.pipeline import fills_in_order
from hybrid.writing.request import Draft

# It has a blank, a slip, words to rephrase and a half-typed word.
EXAMPLE = (
    "Dear Sam,\n\nThank you for the ___ that you sent for my birthday. Our new flat is much bigger then the old one, "
    "and the view is wonderful. I look forw"
)
AT_THE_LIMIT = f"The model's words would take the draft past {limits.DRAFT:,} characters. Shorten it to go on."

Top = Annotated[int, Field(ge=1, le=limits.CHOICES)]


def complete(models: ServedModels, model: str, before: str, after: str) -> Updates:
    """The suggestion at the caret, as it grows. There is none unless the model is sure."""
    _room([before, after], [""])
    for found in completing.word_by_word(models[model].bundle, before, after, CompleteRequest()):
        if found.confidence >= SHOW_AT:
            yield {"suggestion": found.text}


def rephrase(models: ServedModels, model: str, before: str, words: str, after: str, top: Top) -> Updates:
    _room([before, after], [words])
    yield {"status": "Rephrasing…"}
    place = len(before), len(before) + len(words)
    found = rephrasing.rephrase(models[model].bundle, before + words + after, place, RephraseRequest(top=top))
    yield {"rephrasings": [each.blanks[0] for each in found]}


def proofread(models: ServedModels, model: str, text: str) -> Updates:
    """One paragraph's slips. Their offsets count code points."""
    limits.check(text, limits.DRAFT)
    found = proofreading.proofread(models[model].bundle, text, ProofreadRequest())
    yield {"slips": [{"start": each.start, "end": each.end, "replacement": each.replacement} for each in found]}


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
    top: Top,
    also: Annotated[list[str], Field(max_length=1)],
) -> Updates:
    """One blank's alternatives, given the rest of the text as it stands."""
    _room(pieces, also or [marker])
    yield {"status": "Looking for words…"}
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
    temperature: float,
    seed: str,
    answer: bool,
    seen: list[str],
) -> Updates:
    """One sentence for the caret, in pieces, which is none of those `seen`. With `answer`, the model's answer."""
    room = _room([before, after], [""])
    number = _seed(seed)
    if answer:
        yield {"status": "Answering…"}
        parts = _answer(models[model], before, None if number is None else number + len(seen))
    else:
        yield {"status": "Writing…"}
        request = GenerateRequest(temperature=temperature, seed=number)
        parts = editing.next_sentence(models[model].bundle, before, after, request, limits.WINDOW, seen)
    written = False
    for part in parts:
        room -= len(part.text)
        if room < 0:
            raise HybridError(AT_THE_LIMIT)
        written = True
        yield {"skipped": after[: part.offset], "written": part.text}
    if not written:
        raise HybridError("The model takes the text to be finished. Start the next sentence, and press Continue.")


def _answer(model: Model, question: str, seed: int | None) -> Iterator[editing.Insertion]:
    """It starts a new paragraph, once there is something to put in it."""
    begun = False
    for part in model.stream(question, mode="answer", max_tokens=limits.NEW_TOKENS, seed=seed):
        if begun or part.strip():
            yield editing.Insertion(part if begun else f"\n\n{part.lstrip()}")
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
