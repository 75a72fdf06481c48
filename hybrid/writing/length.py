"""The third step: how long a fill should be, where the user didn't say. A head chooses, before anything is searched."""

import math
import re
from collections.abc import Sequence

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, ENDING, SENTENCE, Length
from hybrid.text.segmentation import words
from hybrid.text.sentences import LIST_MARKER, ends_sentence
from hybrid.writing.heads import Features, Head
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import BEAMS, Candidate, Search, fits, search

LENGTHS = (
    ANY,
    ENDING,
    SENTENCE,
)  # the head's rows. The first has no features, so the others' logits are odds against it
LENGTH = Head(
    "fill.length",
    {
        "ending": -6,
        "ending: ends a text's prose": 9,
        "ending: after a sentence": -4,
        "sentence": -10,
        "sentence: after a sentence": 6,
        "sentence: before a sentence": 6,
        "sentence: in a list": -6,
        "sentence: before a common word": 3,
        "sentence: probability of a word or two": -6,
    },
    ranks=True,
)
SHORTEST_SENTENCE = 8  # tokens
PROBE = FillRequest(max_tokens=2)  # enough for "New" before "York", or "Mr." before a name


def by_place(bundle: Bundle, draft: Draft) -> Draft:
    """Each free blank gets a few words, or the rest of its sentence. A bare encoder's get no length."""
    if not (bundle.writes or any(blank.length for blank in draft.blanks)):
        return draft
    lengths = []
    for at, blank in enumerate(draft.blanks):
        is_free = bundle.writes and blank.pattern is None
        lengths.append(blank.length or (_best(bundle, features(bundle, draft.text, at)[:-1]) if is_free else ANY))
    return draft.with_lengths(lengths)


def with_sentences(bundle: Bundle, draft: Draft, request: FillRequest) -> tuple[Draft, list[Candidate]]:
    """Some of those blanks get a sentence instead. For a lone one that does, the short fills that it passed over."""
    if not bundle.writes or draft.has_choices or request.longest(SENTENCE) < SHORTEST_SENTENCE:
        return draft, []
    lengths = [blank.length for blank in draft.blanks]
    short: list[Candidate] = []
    for at, blank in enumerate(draft.blanks):
        if blank.length in (ANY, ENDING) and blank.pattern is None:
            rows, short = probed(bundle, draft.text, at, blank.avoid)
            lengths[at] = SENTENCE if _best(bundle, rows) is SENTENCE else blank.length
    longer = draft.with_lengths(lengths)
    if longer == draft or not fits(bundle, longer, request):
        return draft, []
    return longer, short if draft.text.count == 1 and request.min_tokens <= 1 else []


def probed(
    bundle: Bundle, text: Blanked, at: int, avoid: tuple[str, ...] = ()
) -> tuple[list[Features], list[Candidate]]:
    """The head's rows. Where the place alone calls for a sentence, they also say if the model expects a word or two.

    A capital after a blank needn't start a sentence: it may be a name, or "I".
    """
    *shorter, sentence = rows = features(bundle, text, at)
    if _best(bundle, rows) is not SENTENCE:
        return rows, []
    alone = Draft(text.only(at, ["…"] * text.count), (Blank(ANY, avoid=avoid),))
    [short] = search(bundle, [Search(alone, PROBE, BEAMS)])
    probability = sum(math.exp(each.score) for each in short)
    return [*shorter, {**sentence, "sentence: probability of a word or two": probability}], short


def features(bundle: Bundle, text: Blanked, at: int) -> list[Features]:
    """A row for each of `LENGTHS`, from the characters on either side of the blank."""
    before, after = text.pieces[at], text.pieces[at + 1]
    line, next_word = before.rpartition("\n")[2], "".join(words(after[:40])[:1])
    is_first, ends_text = at == 0 and not before.strip(), at == text.count - 1 and not after.strip()
    opens = (
        is_first
        or bool(re.search(r"\n\s*\n[ \t]*$", before[-20:]))
        or (before[-1:].isspace() and ends_sentence(before))
    )
    ends_line = ends_text or bool(re.match(r"[ \t]*\r?\n", after))
    has_stop = bool(re.match(r"[.!?](\s|$)", after))
    has_capital = bool(re.match(r"\s+[\"'“‘(]*\w", after)) and not next_word[:1].islower()
    in_a_list = bool(line.strip() and LIST_MARKER.fullmatch(line.split()[0]))
    in_prose = len(line.split()) > 1 and line[-1].isspace() and not (in_a_list or line.rstrip().endswith(":"))
    is_common = len(next_word) > 1 and len(bundle.tokenizer.encode_piece(f" {next_word.lower()}")) == 1
    ending = {
        "ending": 1,
        "ending: ends a text's prose": in_prose and ends_text,
        "ending: after a sentence": opens,
    }
    sentence = {
        "sentence": 1,
        "sentence: after a sentence": opens,
        "sentence: before a sentence": ends_line or has_stop or has_capital,
        "sentence: in a list": in_a_list,
        "sentence: opens the text": is_first and has_capital,
        "sentence: before a stop": opens and has_stop,
        "sentence: before a common word": opens and has_capital and is_common and not is_first,
        "sentence: before I": opens and has_capital and next_word == "I",
    }
    return [{}, ending, sentence]


def _best(bundle: Bundle, rows: Sequence[Features]) -> Length:
    return LENGTHS[int(LENGTH.logits(bundle, rows).argmax())]
