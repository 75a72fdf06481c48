"""What an editor asks for, on top of the pipeline: text to insert at the caret, and other fills for one blank."""

import math
from collections.abc import Iterator, Sequence
from unicodedata import east_asian_width

from hybrid import inference
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import SENTENCE
from hybrid.writing import length, window
from hybrid.writing.pipeline import best_fills
from hybrid.writing.request import MARKER, Draft

CLOSING, OPENING = tuple(".,;:!?…)]”%"), tuple("([“‘")  # a space follows the first, and precedes the second
GUESSED = 6  # the most open blanks that a continuation reads. It reads nothing before an earlier one
DRAWS, TEMPERATURE = 4, 0.9  # for another fill; several, as the likeliest ones have mostly been seen


def insertions(bundle: Bundle, gaps: Sequence[tuple[str, str]], request: FillRequest) -> list[list[str]]:
    """For each pair of texts, the best strings to put between the two, with the spaces that join them to both."""
    [asked] = request.lengths_for(1)
    spaces = [joining_spaces(*gap, several_words=bool(asked and asked.fewest > 1)) for gap in gaps]
    texts = [
        Blanked((before + left, right + after)) for (before, after), (left, right) in zip(gaps, spaces, strict=True)
    ]
    found = best_fills(bundle, list(map(Draft.plain, texts)), request)
    return [[each.fills[0].join(around) for each in best] for around, best in zip(spaces, found, strict=True)]


def joining_spaces(before: str, after: str, several_words: bool = False) -> tuple[str, str]:
    """The spaces that a fill needs at its ends, as it brings none.

    "She poured" and " and sat" need one before it. "un" and "able" need none, as the gap is inside a word, unless
    several words are to go there.
    """
    if before[-1:].isalnum() and after[:1].isalnum() and not several_words:
        return "", ""
    last, first = before.removesuffix('"')[-1:], after[:1]  # a straight quotation mark closes whatever it touches
    return " " * (_is_spaced_letter(last) or last in CLOSING), " " * (_is_spaced_letter(first) or first in OPENING)


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and east_asian_width(character) not in "WF"


def lead_in(bundle: Bundle, before: str, after: str, request: FillRequest) -> str:
    """A phrase or a sentence that joins two parts of a text, with its spaces."""
    if not bundle.fills:
        raise HybridError("This model reads only to the left. Put the caret at the end of the text to continue.")
    sized = request.model_copy(update={"length": length.of_lead_in(before, after)})
    return insertions(bundle, [(before, after)], sized)[0][0]


def continuation(bundle: Bundle, before: str, request: GenerateRequest, characters: int) -> Iterator[str]:
    """What follows a text of any length, in pieces. `characters` is as a fill's `window`."""
    prompt = window.prompt(bundle, _as_prose(bundle, before, characters), characters)
    return inference.stream(bundle, prompt, request.model_copy(update={"mode": "continue"}))


def _as_prose(bundle: Bundle, text: str, characters: int) -> str:
    """A causal model takes a text with open blanks for an exam, and writes more of it. So it reads them filled in."""
    plain = MARKER.sub(lambda marker: marker[0] if marker[0].startswith("{") else "[MASK]", text)
    pieces = plain.split("[MASK]")[-GUESSED - 1 :]
    if len(pieces) == 1 or len(pieces[-1]) >= 2 * characters or not bundle.fills:
        return "…".join(pieces)
    blanked = Blanked(tuple(pieces))
    [[best, *_]] = best_fills(bundle, [Draft.plain(blanked)], FillRequest(window=characters, rescore=False))
    return blanked.join(best.fills)


def alternatives(
    bundle: Bundle, draft: Draft, request: FillRequest, also: Sequence[str] = ()
) -> list[tuple[str, float]]:
    """The likeliest fills of a lone blank, and those in `also`, with their probabilities. Choices share 100%.

    Sentences are sampled and ranked by the token, so one from `also` has no figure to compare with theirs.
    """
    [blank] = draft.blanks
    [found] = best_fills(bundle, [draft], request.model_copy(update={"top": None}) if blank.choices else request)
    logprobs = {each.fills: each.score for each in found}
    for missed in () if blank.choices or blank.drawn else also:
        if (missed,) not in logprobs and _can_score(bundle, missed):
            [[chosen]] = best_fills(
                bundle, [Draft.plain(draft.text).with_choices([(missed,)])], FillRequest(window=request.window)
            )
            logprobs[chosen.fills] = chosen.logprob
    best = max(logprobs.values())
    total = best + math.log(sum(math.exp(each - best) for each in logprobs.values())) if blank.choices else 0.0
    return [(fill, math.exp(logprob - total)) for (fill,), logprob in sorted(logprobs.items(), key=lambda it: -it[1])]


def _can_score(bundle: Bundle, fill: str) -> bool:
    short = len(bundle.tokenizer.encode_piece(f" {fill}")) <= (SENTENCE.max_tokens if bundle.writes else 1)
    return bool(fill.strip()) and short and not bundle.tokenizer.unknown_characters(fill)


def another(bundle: Bundle, draft: Draft, request: FillRequest, seen: Sequence[str]) -> str:
    """A sampled fill of a lone blank that isn't among those `seen`."""
    top = None if draft.has_choices else DRAWS
    [found] = best_fills(bundle, [draft], request.model_copy(update={"top": top, "temperature": TEMPERATURE}))
    for each in found:
        if each.fills[0] not in seen:
            return each.fills[0]
    raise HybridError("The model drew nothing new for this blank. Ask again, or try another length.")
