"""Results as JSON, in the one shape that `--json` and `hybrid serve` both give."""

from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

PREDICTIONS = {"classify": "value", "tag": "entities", "detect": "words", "seq2seq": "text", "embed": "embedding"}


def fill_record(fills: Sequence[Any]) -> dict[str, Any]:
    return {"fills": [asdict(each) for each in fills]}


def score_record(score: Any) -> dict[str, Any]:
    return {"logprob": score.logprob, **asdict(score), "words": [asdict(word) for word in score.words]}


def prediction_record(task: str, result: Any) -> dict[str, Any]:
    if is_dataclass(result) and not isinstance(result, type):
        return asdict(result)
    if isinstance(result, list):
        result = [asdict(span) for span in result]
    return {PREDICTIONS[task]: result.tolist() if task == "embed" else result}
