"""Fill passages whose hidden words are known, and compare."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from hybrid.errors import HybridError
from hybrid.inference.filling import answer_logprobs, fill
from hybrid.kinds.bundle import Bundle
from hybrid.objectives.phrases import APART
from hybrid.text.blanks import Blanked
from hybrid.text.broken import skipping
from hybrid.text.files import read_records

MARKER = "\0blank\0"  # so that underscores in a passage stay text
CHUNK = 50
TOP = 5
LONGEST = 4  # words of a blank that is added


@dataclass(frozen=True)
class Passage:
    text: Blanked
    answers: tuple[str, ...]
    domain: str
    place: str


@dataclass(frozen=True)
class Attempt:
    """At one blank."""

    answer: str
    fills: list[str]  # best first
    nats: float | None  # its share of what the decoder needs for the passage's answers
    domain: str

    @property
    def exact(self) -> float:
        return float(words(self.fills[0]) == words(self.answer))

    @property
    def f1(self) -> float:
        found, wanted = words(self.fills[0]), words(self.answer)
        return 2 * (Counter(found) & Counter(wanted)).total() / (len(found) + len(wanted))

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


def words(text: str) -> list[str]:
    return text.lower().split()


def read_passages(path: Path, encoding: str | None = None, skip_broken: bool = False) -> list[Passage]:
    passages, columns = [], ["before", "answer", "after"]
    with skipping(skip_broken) as on_broken:
        for record in read_records(path, columns, optional=["domain"], encoding=encoding, on_broken=on_broken):
            before, answer, after, domain = (
                "" if record.get(n) is None else str(record[n]) for n in [*columns, "domain"]
            )
            if words(answer):
                passages.append(Passage(Blanked((before, after)), (answer,), domain, record.place))
            else:
                on_broken(f"{record.place} has an empty answer.")
    if not passages:
        raise HybridError(f"{path} has no passages. Each needs a 'before', an 'answer' and an 'after'.")
    return passages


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
    return Passage(Blanked(tuple(pieces)), tuple(answers), passage.domain, passage.place)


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


def attempt(bundle: Bundle, passages: Sequence[Passage], **settings: Any) -> Iterator[list[Attempt]]:
    """For each passage, its blanks' attempts. A bare encoder can't write most answers, so it gets no nats."""
    for start in range(0, len(passages), CHUNK):
        chunk = passages[start : start + CHUNK]
        texts, answers = [each.text for each in chunk], [each.answers for each in chunk]
        found = fill(bundle, [MARKER.join(text.pieces) for text in texts], blank=MARKER, top=TOP, **settings)
        logprobs = answer_logprobs(bundle, texts, answers) if bundle.writes else [None] * len(chunk)
        for passage, fills, logprob in zip(chunk, found, logprobs, strict=True):
            nats = None if logprob is None else -logprob / len(passage.answers)
            yield [
                Attempt(answer, [each.blanks[index] for each in fills], nats, passage.domain)
                for index, answer in enumerate(passage.answers)
            ]


def summarise(attempts: Sequence[Attempt]) -> list[Figures]:
    """Overall, then by domain, then by the answer's length."""
    groups: dict[tuple[int, int, str], list[Attempt]] = defaultdict(list)
    for each in attempts:
        length = len(words(each.answer))
        groups[0, 0, "all"].append(each)
        groups[2, length, f"{length} word{'s' * (length > 1)}"].append(each)
        if each.domain:
            groups[1, 0, each.domain].append(each)
    return [_figures(name, group) for (_, _, name), group in sorted(groups.items())]


def _figures(name: str, group: Sequence[Attempt]) -> Figures:
    ratio = sum(len(words(each.fills[0])) for each in group) / sum(len(words(each.answer)) for each in group)
    exact, f1, top = (percent([getattr(each, share) for each in group]) for share in ("exact", "f1", "in_top"))
    known = [each.nats for each in group if each.nats is not None]
    nats, margin = interval(known) if len(known) == len(group) else (None, None)
    return Figures(name, len(group), *exact, *f1, *top, nats, margin, ratio)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its 95% bootstrap interval."""
    rng, array = np.random.default_rng(0), np.asarray(values, dtype=float)
    low, high = np.percentile([rng.choice(array, len(array)).mean() for _ in range(1000)], [2.5, 97.5])
    return fmean(values), float(high - low) / 2


def percent(values: Sequence[float]) -> tuple[float, float]:
    return interval([100.0 * value for value in values])
