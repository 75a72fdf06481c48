"""Fill passages whose hidden words are known, and compare."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hybrid.checkpoints import Bundle
from hybrid.errors import HybridError
from hybrid.inference import fill
from hybrid.text.broken import skipping
from hybrid.text.files import read_records

MARKER = "\0blank\0"  # so that underscores in a passage stay text
CHUNK = 50


@dataclass(frozen=True)
class Passage:
    before: str
    answer: str
    after: str
    domain: str


@dataclass(frozen=True)
class Attempt:
    passage: Passage
    fill: str

    @property
    def exact(self) -> float:
        return float(words(self.fill) == words(self.passage.answer))

    @property
    def f1(self) -> float:
        found, wanted = words(self.fill), words(self.passage.answer)
        return 2 * (Counter(found) & Counter(wanted)).total() / (len(found) + len(wanted))


@dataclass(frozen=True)
class Figures:
    """Percentages, each with half the width of its 95% bootstrap interval."""

    group: str
    blanks: int
    exact: float
    exact_margin: float
    f1: float
    f1_margin: float
    length_ratio: float  # words in the fills over words in the answers


def words(text: str) -> list[str]:
    return text.lower().split()


def read_passages(path: Path, encoding: str | None = None, skip_broken: bool = False) -> list[Passage]:
    passages, columns = [], ["before", "answer", "after"]
    with skipping(skip_broken) as on_broken:
        for record in read_records(path, columns, optional=["domain"], encoding=encoding, on_broken=on_broken):
            passage = Passage(*("" if record.get(name) is None else str(record[name]) for name in [*columns, "domain"]))
            if words(passage.answer):
                passages.append(passage)
            else:
                on_broken(f"{record.place} has an empty answer.")
    if not passages:
        raise HybridError(f"{path} has no passages. Each needs a 'before', an 'answer' and an 'after'.")
    return passages


def attempt(bundle: Bundle, passages: Sequence[Passage], **settings: Any) -> Iterator[Attempt]:
    for start in range(0, len(passages), CHUNK):
        chunk = passages[start : start + CHUNK]
        fills = fill(bundle, [each.before + MARKER + each.after for each in chunk], blank=MARKER, **settings)
        yield from (Attempt(passage, best.blanks[0]) for passage, (best, *_) in zip(chunk, fills, strict=True))


def summarise(attempts: Sequence[Attempt]) -> list[Figures]:
    """Overall, then by domain, then by the answer's length."""
    groups: dict[tuple[int, int, str], list[Attempt]] = defaultdict(list)
    for each in attempts:
        length = len(words(each.passage.answer))
        groups[0, 0, "all"].append(each)
        groups[2, length, f"{length} word{'s' * (length > 1)}"].append(each)
        if each.passage.domain:
            groups[1, 0, each.passage.domain].append(each)
    return [_figures(name, group) for (_, _, name), group in sorted(groups.items())]


def _figures(name: str, group: Sequence[Attempt]) -> Figures:
    written, wanted = (
        sum(len(words(text)) for text in side)
        for side in zip(*((a.fill, a.passage.answer) for a in group), strict=True)
    )
    exact, f1 = percent([each.exact for each in group]), percent([each.f1 for each in group])
    return Figures(name, len(group), *exact, *f1, written / wanted)


def percent(values: Sequence[float]) -> tuple[float, float]:
    means = np.random.default_rng(0).choice(values, (1000, len(values))).mean(1)
    low, high = np.percentile(means, [2.5, 97.5])
    return 100 * float(np.mean(values)), 50 * float(high - low)
