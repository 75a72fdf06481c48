"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): does a model give the good sentence the higher score?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import percent
from hybrid.finetuning.rows import all_rows
from hybrid.inference import score
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import ScoreRequest
from hybrid.text.files import Record
from hybrid.text.tables import Broken

CHUNK = 32


@dataclass(frozen=True)
class Pair:
    good: str
    bad: str
    kind: str


@dataclass(frozen=True)
class Accuracy:
    """A percentage, with half the width of its 95% bootstrap interval."""

    group: str
    pairs: int
    accuracy: float
    margin: float


def read_pairs(path: Path, encoding: str | None = None, skip_broken: bool = False) -> list[Pair]:
    return all_rows(path, {name: name for name in ("good", "bad", "kind")}, _pair, encoding, skip_broken, ["kind"])


def _pair(record: Record) -> Pair:
    pair = Pair(*(str(record.get(name) or "").strip() for name in ("good", "bad", "kind")))
    if not (pair.good and pair.bad):
        raise Broken("lacks a good or a bad sentence")
    return pair


def judge(bundle: Bundle, pairs: Sequence[Pair], whole_words: bool = False) -> Iterator[bool]:
    """Whether the model gets each pair right. A tie is wrong. A causal model gives its own log-probabilities."""
    if bundle.cross_attends:
        raise HybridError(
            f"{bundle.name} can't score a text alone. Use an encoder, an aligned pairing or a causal model."
        )
    for start in range(0, len(pairs), CHUNK):
        chunk = pairs[start : start + CHUNK]
        texts = list(dict.fromkeys(text for pair in chunk for text in (pair.good, pair.bad)))
        scores = score(
            bundle, texts, ScoreRequest(given="" if bundle.ends_continuations else None, whole_words=whole_words)
        )
        logprobs = {text: each.logprob for text, each in zip(texts, scores, strict=True)}
        yield from (logprobs[pair.good] > logprobs[pair.bad] for pair in chunk)


def summarise(pairs: Sequence[Pair], right: Sequence[bool]) -> list[Accuracy]:
    """Overall, then by kind."""
    kinds = defaultdict(list)
    for pair, verdict in zip(pairs, right, strict=True):
        kinds[pair.kind].append(verdict)
    groups = [("all", right), *sorted(kinds.items())]
    return [Accuracy(name, len(verdicts), *percent(verdicts)) for name, verdicts in groups if name]
