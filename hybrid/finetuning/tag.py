"""A tag for each word, as in CoNLL, and the entities that the tags spell."""

import bisect
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from hybrid.errors import HybridError, imported
from hybrid.finetuning.reader import Reader, Word
from hybrid.finetuning.rows import Input, LabeledRow, check_known, text
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.task_head import add_head
from hybrid.nn.network import IGNORED
from hybrid.objectives import Example
from hybrid.requests.training import FinetuneRequest
from hybrid.text.cells import unpacked
from hybrid.text.files import Record
from hybrid.text.tables import Broken

INPUTS, OUTPUTS = ("tokens",), ("tags",)
CLOSING = set(".,;:!?")  # in running text these follow a word with no space


@dataclass(frozen=True)
class TextSpan:
    text: str  # the input's characters from `start` up to `end`
    label: str
    start: int
    end: int
    score: float  # the label's probability


class Tagged(NamedTuple):
    starts: list[int]  # of each given token, in the text that they were joined into
    tags: list[str]


def row(record: Record) -> LabeledRow:
    tokens, tags = (_listed(record[role], role) for role in (*INPUTS, *OUTPUTS))
    if len(tokens) != len(tags):
        raise Broken(f"has {len(tokens)} tokens and {len(tags)} tags, and needs a tag for each token")
    if all(tag.isdecimal() for tag in tags):
        raise Broken("has numbers as its tags, which don't say where an entity begins. Use names, such as O and B-PER")
    joined, starts = "", []
    for token in tokens:
        if joined and token not in CLOSING:
            joined += " "
        starts.append(len(joined))
        joined += token
    # BIOES and BILOU say no more than BIO does.
    tags = [re.sub("^[EL]-", "I-", re.sub("^[SU]-", "B-", tag)) for tag in tags]
    return LabeledRow(record.place, (joined,), Tagged(starts, tags))


def adapt(bundle: Bundle, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow], request: FinetuneRequest) -> Bundle:
    tags = {name for each in rows for tag in each.wanted.tags for name in (tag, _inside(tag))}
    if any(tag.startswith("I-") for tag in tags):
        _check_prefixed(rows)
    if bundle.task != "tag" or not {*tags} <= {*bundle.labels}:
        bundle = add_head(bundle, "tag", sorted(tags, key=lambda tag: (tag != "O", tag[2:], tag)), request.seed)
    check_known(bundle.labels, ((each.place, tag) for each in tests for tag in each.wanted.tags))
    return bundle


def examples(reader: Reader, row: LabeledRow) -> list[Example]:
    """A word's first token has its tag. A given token such as "U.S." is several words, and the rest go on with it."""
    tokens, words = reader.words(row.input[0])
    target, previous = [IGNORED] * len(tokens), -1
    for word in words:
        given = bisect.bisect(row.wanted.starts, word.start) - 1
        tag = row.wanted.tags[given]
        target[word.first] = reader.labels.index(_inside(tag) if given == previous else tag)
        previous = given
    before, after = ([IGNORED] * len(side) for side in (reader.tokenizer.opening, reader.tokenizer.closing))
    return [Example(reader.joined(tokens[at]), [*before, *target[at], *after]) for at in reader.parts(tokens, words)]


def predict(reader: Reader, texts: Sequence[Input]) -> list[list[TextSpan]]:
    """Each text's entities."""
    results = []
    for (whole,), tagged in zip(texts, _tagged(reader, texts), strict=True):
        runs: list[tuple[str, list[Word], list[float]]] = []
        previous = "O"
        for word, tag, score in tagged:
            tag = _as_bio(tag, reader.labels)
            if tag != "O":
                if tag[:2] not in ("I-", "E-", "L-") or tag[2:] != previous[2:]:
                    runs.append((tag[2:], [], []))
                runs[-1][1].append(word)
                runs[-1][2].append(score)
            previous = tag
        spans = [(label, words[0].start, words[-1].end, fmean(scores)) for label, words, scores in runs]
        results.append([TextSpan(whole[start:end], label, start, end, score) for label, start, end, score in spans])
    return results


def measure(reader: Reader, rows: Sequence[LabeledRow]) -> dict[str, float]:
    metrics, wanted, found = imported("seqeval.metrics.sequence_labeling"), [], []
    for each, tagged in zip(rows, _tagged(reader, [each.input for each in rows]), strict=True):
        ends, tags = [word.end for word, _, _ in tagged], [*(tag for _, tag, _ in tagged), "O"]
        wanted.append([_as_bio(tag, reader.labels) for tag in each.wanted.tags])
        found.append([_as_bio(tags[bisect.bisect(ends, start)], reader.labels) for start in each.wanted.starts])
    with warnings.catch_warnings(action="ignore"):  # about an untrained model that finds nothing
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(wanted, found, average="micro")
    return {"f1": 100 * float(f1), "precision": 100 * float(precision), "recall": 100 * float(recall)}


def _tagged(reader: Reader, texts: Sequence[Input]) -> list[list[tuple[Word, str, float]]]:
    results = []
    for words, logits in reader.by_token([whole for (whole,) in texts]):
        scores, ids = logits[[word.first for word in words]].softmax(1).max(1)
        results.append(list(zip(words, [reader.labels[id] for id in ids], scores.tolist(), strict=True)))
    return results


def _as_bio(tag: str, labels: Sequence[str]) -> str:
    """With no prefix, neighbours of one tag are an entity. Tags with no O, such as parts of speech, stand alone."""
    if tag == "O" or re.match("[BIESLU]-.", tag):
        return tag
    return f"I-{tag}" if "O" in labels else f"B-{tag}"


def _inside(tag: str) -> str:
    return re.sub("^B-", "I-", tag)


def _check_prefixed(rows: Sequence[LabeledRow]) -> None:
    """Among BIO tags, a bare name is a slip, or a CoNLL file's header or comment read as a token."""
    for each in rows:
        if bare := [tag for tag in each.wanted.tags if tag != "O" and not tag.startswith(("B-", "I-"))]:
            raise HybridError(
                f"{each.place} has the tag {bare[0]!r}, where the others are O or start with B- or I-. "
                "Mend it, or remove the line if it is a header or a comment."
            )


def _listed(value: Any, role: str) -> list[str]:
    value = unpacked(value)
    items = value if isinstance(value, list | tuple) and value else text(value or None, role).split()
    return [text(item, f"text in one of its {role}") for item in items]
