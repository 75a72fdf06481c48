"""Type the first letters of a text's words, and see whether `complete` offers the rest."""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import read_passages
from hybrid.inference.healing import WORD
from hybrid.kinds.bundle import Bundle
from hybrid.requests.completing import SHOW_AT, CompleteRequest
from hybrid.requests.reading import FileReading
from hybrid.text.broken import skipping
from hybrid.text.files import read_records, read_texts, sniffed_format
from hybrid.writing.completing import complete
from hybrid.writing.completing.caret import is_start_of

TYPED, LONG = 2, 5  # letters that are typed, and of a long word
_NEW_SENTENCE = re.compile(r"(?<=[.!?])\s+\S")

Span = tuple[int, int]


@dataclass(frozen=True)
class Row:
    """A text, with one of its long words and one of its short ones. They are drawn from the text alone."""

    text: str
    long: Span | None
    short: Span | None


def read(path: Path, reading: FileReading) -> list[Row]:
    """From a table as for `hybrid eval cloze`, whose answers are put back, or from any corpus."""
    if _has_answers(path, reading):
        texts = [each.text.join(each.answers) for each in read_passages(path, reading.encoding, reading.skip_broken)]
    else:
        with skipping(reading.skip_broken) as on_broken:
            texts = list(read_texts(path, encoding=reading.encoding, on_broken=on_broken))
    if not (rows := rows_of(texts)):
        raise HybridError(f"{path} has no text of two words or more. Give it some prose.")
    return rows


def _has_answers(path: Path, reading: FileReading) -> bool:
    """Any broken row is reported when the file is read."""
    if not path.is_file() or sniffed_format(path, reading.encoding) == "text":
        return False
    records = read_records(path, (), optional=["answer"], encoding=reading.encoding, on_broken=lambda _: None)
    return any("answer" in record for record in islice(records, 1))


def rows_of(texts: Iterable[str]) -> list[Row]:
    """One for each text that has a word to type after its first."""
    rows = []
    for text in texts:
        rng = random.Random(text)
        spans = [
            found.span() for found in list(WORD.finditer(text))[1:] if found[0].isalpha() and len(found[0]) >= TYPED
        ]
        long, short = ([span for span in spans if (span[1] - span[0] >= LONG) == is_long] for is_long in (True, False))
        if spans:
            rows.append(Row(text, rng.choice(long) if long else None, rng.choice(short) if short else None))
    return rows


def measure(bundle: Bundle, rows: Sequence[Row]) -> list[dict[str, float]]:
    """A suggestion is offered if its confidence reaches `SHOW_AT`, and right if the text has all of it."""
    return [_of_short_word(bundle, row) | _of_long_word(bundle, row) for row in rows]


def _of_long_word(bundle: Bundle, row: Row) -> dict[str, float]:
    figures: dict[str, float] = {}
    for place, (offered, right) in _attempts(bundle, row.text, row.long, later=True).items():
        figures |= {f"{place}: right": float(right), f"{place}: offered": float(offered)}
        figures |= {f"{place}: right when offered": float(right)} if offered else {}
    return figures


def _of_short_word(bundle: Bundle, row: Row) -> dict[str, float]:
    attempts = _attempts(bundle, row.text, row.short, later=False).items()
    return {
        f"{place}: wrong offer on a short word": float(offered and not right) for place, (offered, right) in attempts
    }


def _attempts(bundle: Bundle, text: str, word: Span | None, later: bool) -> dict[str, tuple[bool, bool]]:
    """For each kind of text after the caret, whether a suggestion is offered and whether it is right."""
    if word is None:
        return {}
    caret, end = word[0] + TYPED, word[1]
    resumptions = {"at the end": len(text)} | ({"in mid-text": end} if text[end:].strip() else {})
    if later and (sentence := _NEW_SENTENCE.search(text, end)):
        resumptions["before a later sentence"] = sentence.start()
    attempts = {}
    for place, resumes in resumptions.items():
        found = complete(bundle, text[:caret], text[resumes:], CompleteRequest())
        typed = text[word[0] : caret]
        right = bool(found.text) and is_start_of(typed + found.text, typed + text[caret:resumes])
        attempts[place] = found.confidence >= SHOW_AT, right
    return attempts
