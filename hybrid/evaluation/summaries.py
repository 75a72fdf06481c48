"""How near a model's answers come to written ones: titles, summaries, translations."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import CHUNK
from hybrid.evaluation.paired import interval
from hybrid.finetuning import Predictor, seq2seq
from hybrid.finetuning.rows import all_rows
from hybrid.kinds.bundle import Bundle
from hybrid.requests.encoders import PredictRequest
from hybrid.text.rouge import KINDS, rouge


def read_summaries(
    path: Path, source: str, target: str, encoding: str | None, skip_broken: bool
) -> tuple[list[str], list[list[str]]]:
    """The sources, and each one's targets."""
    rows = all_rows(path, {"source": source, "target": target}, seq2seq.row, encoding, skip_broken)
    return [row.input[0] for row in rows], [row.wanted for row in rows]


def first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s+(?=[^a-z\s])", text, maxsplit=1)[0]


def written(bundle: Bundle, sources: Sequence[str], request: PredictRequest) -> Iterator[str]:
    with Predictor(bundle, request) as predictor:
        if predictor.task != "seq2seq":
            raise HybridError(f"{bundle.name} doesn't write answers. Use a T5, a BART or a model tuned for seq2seq.")
        for start in range(0, len(sources), CHUNK):
            yield from predictor(sources[start : start + CHUNK])


def summarise(texts: Sequence[str], targets: Sequence[Sequence[str]]) -> dict[str, tuple[float, float]]:
    """Each kind's mean, and its margin."""
    scores = rouge(texts, targets)
    return {kind: interval([score[kind] for score in scores]) for kind in KINDS}
