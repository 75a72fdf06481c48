"""Fill passages whose hidden words are known, and compare."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from hybrid.errors import HybridError
from hybrid.evaluation.left_to_right import able_to_fill
from hybrid.evaluation.paired import interval
from hybrid.finetuning.rows import all_rows
from hybrid.kinds.bundle import Bundle
from hybrid.objectives.phrases import APART
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.files import Record
from hybrid.text.segmentation import spaced_words, word_f1
from hybrid.text.sentences import ends_sentence, runs_of_four
from hybrid.text.tables import Broken
from hybrid.writing.pipeline import best_fills
from hybrid.writing.request import Draft
from hybrid.writing.search import answer_logprobs

CHUNK = 50
TOP = 5
COLUMNS = ("before", "answer", "after", "domain", "kind")
LONGEST = 4  # words of a blank that is added


@dataclass(frozen=True)
class Passage:
    text: Blanked
    answers: tuple[str, ...]
    domain: str
    place: str
    kind: str = ""  # of blank, such as "short" or "sentence"; the model is never told


@dataclass(frozen=True)
class Attempt:
    """At one blank."""

    answer: str
    fills: list[str]  # best first
    nats: float | None  # its share of what the decoder needs for the passage's answers
    domain: str
    kind: str = ""
    around: Sequence[str] = ("", "")  # the text on either side

    @property
    def copies(self) -> float:
        """Whether the best fill repeats four words in a row from its passage."""
        return float(not {*runs_of_four(self.fills[0])}.isdisjoint(runs_of_four(" ".join(self.around))))

    @property
    def whole_sentence(self) -> float:
        """Whether the best fill has four words or more, isn't copied, and ends a sentence."""
        fill = self.fills[0]
        return float(len(words(fill)) >= 4 and not self.copies and ends_sentence(fill + self.around[1][:1]))

    @property
    def exact(self) -> float:
        return float(words(self.fills[0]) == words(self.answer))

    @property
    def f1(self) -> float:
        return word_f1(words(self.fills[0]), words(self.answer))

    @property
    def in_top(self) -> float:
        return float(words(self.answer) in map(words, self.fills))


@dataclass(frozen=True)
class Figures:
    """A margin is half the width of the 95% bootstrap interval. Shares are percentages."""

    group: str
    blanks: int
    exact: float
    exact_margin: float
    f1: float
    f1_margin: float
    in_top_5: float
    in_top_5_margin: float
    nats: float | None
    nats_margin: float | None
    length_ratio: float  # words in the fills over words in the answers
    bits_a_byte: float | None  # of the answers
    whole_sentences: float
    copies: float


def words(text: str) -> list[str]:
    return spaced_words(text.lower())


def read_passages(path: Path, encoding: str | None = None, skip_broken: bool = False) -> list[Passage]:
    return all_rows(path, {name: name for name in COLUMNS}, _passage, encoding, skip_broken, ["domain", "kind"])


def _passage(record: Record) -> Passage:
    before, answer, after, domain, kind = ("" if record.get(name) is None else str(record[name]) for name in COLUMNS)
    if not words(answer):
        raise Broken("has an empty answer")
    return Passage(Blanked((before, after)), (answer,), domain, record.place, kind)


def with_blanks(passage: Passage, count: int) -> Passage:
    """Hide more runs of 1 to 4 plain words, apart from each other. The draw depends on the passage alone."""
    pieces, answers = list(passage.text.pieces), list(passage.answers)
    rng = random.Random(passage.text.join(answers))
    while len(answers) < count:
        sizes = rng.sample(range(1, LONGEST + 1), LONGEST)
        if not (places := next(filter(None, (_places(pieces, size) for size in sizes)), None)):
            raise HybridError(f"{passage.place} is too short for {count} blanks. Remove it, or lower --blanks.")
        index, start, end = rng.choice(places)
        answers.insert(index, pieces[index][start:end])
        pieces[index : index + 1] = pieces[index][:start], pieces[index][end:]
    return replace(passage, text=Blanked(tuple(pieces)), answers=tuple(answers))


def _places(pieces: Sequence[str], size: int) -> list[tuple[int, int, int]]:
    """The piece, start and end of each run of `size` words that could be hidden."""
    runs = re.compile(rf"(?<= )(?=(\w+( \w+){{{size - 1}}})[ ,.;])")
    return [
        (index, *run.span(1))
        for index, piece in enumerate(pieces)
        for run in runs.finditer(piece)
        if (index == 0 or len(words(piece[: run.start()])) >= APART)
        and (index == len(pieces) - 1 or len(words(piece[run.end(1) :])) >= APART)
    ]


def attempt(
    bundle: Bundle, passages: Sequence[Passage], beams: int | None = None, rescore: bool | None = None
) -> Iterator[list[Attempt]]:
    """For each passage, its blanks' attempts. A bare encoder can't write most answers, so it gets no nats."""
    bundle, request = able_to_fill(bundle), FillRequest.of(top=TOP, beams=beams, rescore=rescore)
    for start in range(0, len(passages), CHUNK):
        chunk = passages[start : start + CHUNK]
        texts, answers = [each.text for each in chunk], [each.answers for each in chunk]
        found = best_fills(bundle, list(map(Draft.plain, texts)), request)
        logprobs = answer_logprobs(bundle, texts, answers) if bundle.writes else [None] * len(chunk)
        for passage, fills, logprob in zip(chunk, found, logprobs, strict=True):
            nats = None if logprob is None else -logprob / len(passage.answers)
            yield [
                Attempt(
                    answer,
                    [each.fills[index] for each in fills],
                    nats,
                    passage.domain,
                    passage.kind,
                    passage.text.pieces[index : index + 2],
                )
                for index, answer in enumerate(passage.answers)
            ]


def summarise(attempts: Sequence[Attempt]) -> list[Figures]:
    """Overall, then by kind of blank, by domain, and by the answer's length."""
    groups: dict[tuple[int, int, str], list[Attempt]] = defaultdict(list)
    for each in attempts:
        length = min(len(words(each.answer)), LONGEST + 1)
        groups[0, 0, "all"].append(each)
        groups[3, length, f"{length}{'+' * (length > LONGEST)} word{'s' * (length > 1)}"].append(each)
        for order, name in (1, each.kind), (2, each.domain):
            if name:
                groups[order, 0, name].append(each)
    return [_figures(name, group) for (_, _, name), group in sorted(groups.items())]


def _figures(name: str, group: Sequence[Attempt]) -> Figures:
    ratio = sum(len(words(each.fills[0])) for each in group) / sum(len(words(each.answer)) for each in group)
    exact, f1, top = (percent([getattr(each, share) for each in group]) for share in ("exact", "f1", "in_top"))
    known = [each.nats for each in group if each.nats is not None]
    nats, margin = interval(known) if len(known) == len(group) else (None, None)
    bits = None if nats is None else sum(known) / math.log(2) / sum(len(each.answer.encode()) for each in group)
    whole, copies = (100 * fmean(getattr(each, share) for each in group) for share in ("whole_sentence", "copies"))
    return Figures(name, len(group), *exact, *f1, *top, nats, margin, ratio, bits, whole, copies)


def percent(values: Sequence[float]) -> tuple[float, float]:
    return interval([100.0 * value for value in values])
