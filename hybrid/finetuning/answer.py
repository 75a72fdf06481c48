"""The span of a context that answers a question, as in SQuAD. A long context is read in overlapping windows."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hybrid.finetuning.reader import Reader, Word
from hybrid.finetuning.rows import Input, LabeledRow, text
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.task_head import add_head
from hybrid.objectives import Example
from hybrid.requests.training import FinetuneRequest
from hybrid.text.cells import unpacked
from hybrid.text.files import Record
from hybrid.text.segmentation import spaced_words, word_f1
from hybrid.text.tables import Broken

INPUTS, OUTPUTS = ("question", "context"), ("answers",)
WINDOW, OVERLAP, LONGEST = 384, 128, 64  # tokens: BERT's window and overlap, and the longest answer


@dataclass(frozen=True)
class Answer:
    text: str  # the context's characters from `start` up to `end`; none, if it has no answer
    start: int
    end: int
    score: float  # its probability

    def __str__(self) -> str:
        return self.text


class Window(NamedTuple):
    document: list[int]
    covers: range  # the context's tokens
    shift: int  # from a token's place in the context to its place in the document


def row(record: Record) -> LabeledRow:
    """What is wanted is each answer's start and text. With none, the question has no answer."""
    question, _ = (text(record[role], role) for role in INPUTS)
    context, answers = str(record["context"]), unpacked(record["answers"])  # its spaces count in the answers' starts
    if isinstance(answers, Mapping) and isinstance(texts := unpacked(answers.get("text")), list):
        starts = unpacked(answers.get("answer_start", [None] * len(texts)))
        if not isinstance(starts, list) or len(starts) != len(texts):
            raise Broken("needs an answer_start for each text of its answers")
        answers = [{"text": each, "answer_start": start} for each, start in zip(texts, starts, strict=True)]
    elif not isinstance(answers, list | tuple):
        answers = [text(answers, "answer (for a question that has none, write [])")]
    return LabeledRow(record.place, (question, context), [_located(each, context) for each in answers])


def adapt(bundle: Bundle, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow], request: FinetuneRequest) -> Bundle:
    bundle = bundle if bundle.task == "answer" else add_head(bundle, "answer", ["start", "end"], request.seed)
    return replace(bundle, tuning=replace(bundle.tuning, abstains=not all(each.wanted for each in rows)))


def examples(reader: Reader, row: LabeledRow) -> list[Example]:
    """A window that doesn't hold the whole answer points at its own first token."""
    words, windows = _windows(reader, row.input)
    start, whole = row.wanted[0] if row.wanted else (0, "")
    covered = [word for word in words if word.end > start and word.start < start + len(whole)]
    ends = [covered[0].first, covered[-1].last] if covered else [-1]
    return [
        Example(document, [at + shift for at in ends] if all(at in covers for at in ends) else [0, 0])
        for document, covers, shift in windows
    ]


def predict(reader: Reader, texts: Sequence[Input]) -> list[Answer]:
    windowed = [_windows(reader, each) for each in texts]
    logits = iter(reader.logits([window.document for _, windows in windowed for window in windows]))
    answers = []
    for (_, context), (words, windows) in zip(texts, windowed, strict=True):
        found, nothing = zip(*(_best(context, words, window, next(logits)) for window in windows), strict=True)
        best = max(found, key=lambda each: each.score)
        answers.append(
            Answer("", 0, 0, min(nothing)) if reader.bundle.tuning.abstains and min(nothing) > best.score else best
        )
    return answers


def measure(reader: Reader, rows: Sequence[LabeledRow]) -> dict[str, float]:
    """SQuAD's two measures, each against the nearest of a question's answers."""
    f1, exact = [], []
    for each, answer in zip(rows, predict(reader, [each.input for each in rows]), strict=True):
        found, options = _words(answer.text), [_words(whole) for _, whole in each.wanted] or [[]]
        exact.append(found in options)
        f1.append(max(word_f1(found, wanted) for wanted in options))
    return {"f1": 100 * fmean(f1), "exact": 100 * fmean(exact)}


def _located(answer: Any, context: str) -> tuple[int, str]:
    whole, start = (answer.get("text"), answer.get("answer_start")) if isinstance(answer, Mapping) else (answer, None)
    wanted = text(whole, "answer")
    if start is None:
        # As a word of its own if it can be: the answer "5" is not the one in "1950".
        found = re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", context) or re.search(re.escape(wanted), context)
        if not found:
            raise Broken(f"has the answer {wanted[:60]!r}, which is not in its context")
        return found.start(), wanted
    digits = str(start).removesuffix(".0")
    if not (digits.isdecimal() and context[int(digits) :].lstrip().startswith(wanted)):
        raise Broken(f"has the answer {wanted[:60]!r}, which doesn't start at character {start!r} of its context")
    return context.index(wanted, int(digits)), wanted


def _windows(reader: Reader, texts: Input) -> tuple[list[Word], list[Window]]:
    question, (context, words) = reader.tokens(texts[0]), reader.words(texts[1])
    length = reader.max_length if reader.bundle.tuning.max_length else min(reader.max_length, WINDOW)
    room = length - len(reader.joined([], []))
    asked = reader.kept(question, max(room // 2, room - len(context)))  # half, or all that the context leaves
    size = max(1, room - len(asked))
    overlap = min(OVERLAP, size // 2)
    starts = range(0, len(context) - overlap, size - overlap) if len(context) > size else [0]
    opening = len(reader.joined(asked, [])) - len(reader.tokenizer.closing)  # the tokens before the context
    reader.overlong += len(asked) < len(question)
    reader.divided += len(starts) > 1
    covered = [range(start, min(start + size, len(context))) for start in starts]
    return words, [Window(reader.joined(asked, context[at.start : at.stop]), at, opening - at.start) for at in covered]


def _best(context: str, words: Sequence[Word], window: Window, logits: Tensor) -> tuple[Answer, float]:
    """A window's likeliest answer, widened to whole words, and the probability that it has none."""
    chances = logits[[0, *(at + window.shift for at in window.covers)]].softmax(0)
    nothing = chances[0].prod().item()
    if not window.covers:
        return Answer("", 0, 0, nothing), nothing
    as_first, as_last = chances[1:].T
    spans = torch.outer(as_first, as_last).triu().tril(LONGEST - 1)  # [first, last], of 1 to LONGEST tokens
    first, last = (window.covers[at] for at in divmod(int(spans.argmax()), len(spans)))
    chosen = [word for word in words if word.last >= first and word.first <= last]
    start, end = (chosen[0].start, chosen[-1].end) if chosen else (0, 0)
    return Answer(context[start:end], start, end, spans.max().item()), nothing


def _words(answer: str) -> list[str]:
    bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return spaced_words(re.sub(r"\b(a|an|the)\b", " ", bare))
