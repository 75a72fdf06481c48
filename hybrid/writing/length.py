"""The third step: how long a fill should be, where the user didn't say."""

import math
import re
from collections.abc import Sequence

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, ENDING, SENTENCE
from hybrid.text.segmentation import words
from hybrid.text.sentences import LIST_MARKER, ends_sentence
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import CANDIDATES, Candidate, Search, fits, search

# A blank that could be a sentence gets a short fill if the best of those have this probability together. On training
# text, 38 of 40 missing sentences fell below it, and 17 of 25 missing words before a capital rose above it.
SURE = 0.1
SURER = 0.5  # before a common word, such as "Spring", whose capital is itself a sign that a sentence starts there
SHORTEST_SENTENCE = 8  # tokens


def by_place(bundle: Bundle, draft: Draft) -> Draft:
    """A blank at the end finishes the text. A bare encoder's fills are left as its own likeliest tokens."""
    if not (bundle.writes or any(blank.length for blank in draft.blanks)):
        return draft
    usual = (ENDING if bundle.writes and ends_the_text(draft.text, at) else ANY for at in range(draft.text.count))
    return draft.with_lengths([blank.length or length for blank, length in zip(draft.blanks, usual, strict=True)])


def with_sentences(bundle: Bundle, draft: Draft, short: Sequence[Candidate], request: FillRequest) -> Draft:
    """A blank between sentences gets one, unless the model expects a few words there, as before a name or "I".

    `short` is what beam search found, if it ran.
    """
    if not bundle.writes or draft.has_choices or request.longest(SENTENCE) < SHORTEST_SENTENCE:
        return draft
    text, lengths = draft.text, [blank.length for blank in draft.blanks]
    for at, length in enumerate(lengths):
        if length in (ANY, ENDING) and could_be_a_sentence(text, at):
            own = short if short and text.count == 1 else _short_fills_alone(bundle, text, at, short, request)
            if sum(math.exp(each.score) for each in own) <= _sure_above(bundle, text, at):
                lengths[at] = SENTENCE
    longer = draft.with_lengths(lengths)
    return longer if longer != draft and fits(bundle, longer, request) else draft


def of_lead_in(before: str, after: str) -> str:
    """What joins two parts of a text is a phrase if their sentence goes on, and otherwise a sentence."""
    in_a_sentence = before.strip() and not ends_sentence(before) and not before.rstrip(" ").endswith("\n")
    following = after.lstrip(" ")[0]
    goes_on = following.islower() or following in ",;:" or (in_a_sentence and not following.isspace())
    return "phrase" if goes_on else "sentence"


def ends_the_text(text: Blanked, at: int) -> bool:
    """Whether the blank is all that is left of a line of prose, and not of a form's field or a list's item."""
    line = text.pieces[at].rpartition("\n")[2]
    last = at == text.count - 1 and not text.pieces[-1].strip()
    prose = len(line.split()) > 1 and not LIST_MARKER.fullmatch(line.split()[0]) and not line.rstrip().endswith(":")
    return last and prose and line[-1].isspace()


def could_be_a_sentence(text: Blanked, at: int) -> bool:
    """Whether a sentence has ended before the blank, and another starts after it."""
    before, after = text.pieces[at], text.pieces[at + 1]
    if LIST_MARKER.fullmatch(before.rpartition("\n")[2].rstrip()):
        return False
    new_paragraph = re.search(r"\n\s*\n[ \t]*$", before[-20:])
    opens = (at == 0 and not before.strip()) or new_paragraph or (before[-1:].isspace() and ends_sentence(before))
    following = re.match(r"[.!?](\s|$)|[ \t]*\r?\n|\s*$|\s+[\"'“‘(]*(\w)", after)
    return bool(opens and following and not (following[2] or "").islower())


def _short_fills_alone(
    bundle: Bundle, text: Blanked, at: int, short: Sequence[Candidate], request: FillRequest
) -> list[Candidate]:
    """Of one blank, with the best fills so far in the others."""
    alone = Draft(text.only(at, short[0].fills if short else ["…"] * text.count), (Blank(ANY),))
    return search(bundle, [Search(alone, FillRequest(min_tokens=request.min_tokens), CANDIDATES)])[0]


def _sure_above(bundle: Bundle, text: Blanked, at: int) -> float:
    word = "".join(words(text.pieces[at + 1][:40])[:1])
    common = len(word) > 1 and len(bundle.tokenizer.encode_piece(f" {word.lower()}")) == 1
    return SURER if common and text.pieces[at].strip() else SURE
