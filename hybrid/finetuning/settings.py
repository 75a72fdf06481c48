"""The settings of fine-tuning, and the loop's defaults for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.settings import build, spelled, suggest
from hybrid.training.settings import LENGTHS, SHORTEST_MAX_LENGTH, Settings, checked

PRETRAINING_ONLY = {
    "objective",
    "eval_tokens",
    "eval_corpus",
    "column",
    "unit",
    "cache",
    "prompts",
    "stream",
    "shuffle",
}
EPOCHS, FEWEST_STEPS = 3, 100
STEP_EXAMPLES = {"classify": 16, "tag": 16, "answer": 16, "seq2seq": 8, "embed": 32}


@dataclass(frozen=True)
class Options:
    """What fine-tuning adds to the loop's settings."""

    task: Literal["classify", "tag", "answer", "seq2seq", "embed"]
    eval_data: Any = None
    held_out: float | None = None  # a share of the rows
    keep: Literal["start", "end"] | None = None
    regression: bool | None = None  # None is when most labels are numbers, and some aren't whole

    text_column: str | None = None
    text_pair_column: str | None = None
    label_column: str | None = None
    tokens_column: str | None = None
    tags_column: str | None = None
    question_column: str | None = None
    context_column: str | None = None
    answers_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None

    def __post_init__(self) -> None:
        if self.held_out is not None and not 0 <= self.held_out < 1:
            raise HybridError(f"held_out is {self.held_out}, but must be a share of the rows, from 0 to below 1.")
        if self.held_out is not None and self.eval_data is not None:
            raise HybridError("eval_data takes the place of a held_out split. Give one of them.")
        if self.regression is not None and self.task != "classify":
            raise HybridError(f"regression is a setting of classify. Leave it out for {self.task}.")

    def columns(self, roles: Sequence[str]) -> dict[str, str]:
        """The column that holds each of the task's `roles`."""
        named = {name.removesuffix("_column"): value for name, value in vars(self).items() if name.endswith("_column")}
        for role in sorted(role for role, column in named.items() if column and role not in roles):
            flags = ", ".join(f"--{each.replace('_', '-')}-column" for each in roles)
            raise HybridError(f"{self.task} reads no {role}. Name its columns with {flags}.")
        return {role: named[role] or role for role in roles}


def read_settings(values: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options, and what was given for the loop. A slip in either is refused now, before any work."""
    given = {name: value for name, value in spelled(values, "finetune").items() if value is not None}
    own, shared = ({field.name for field in fields(cls)} - PRETRAINING_ONLY for cls in (Options, Settings))
    for name in given.keys() - own - shared:
        raise HybridError(f"finetune: there is no setting '{name}'. {suggest(name, sorted(own | shared))}")
    for_loop = {name: value for name, value in given.items() if name in shared}
    build(Settings, for_loop, "finetune")
    return build(Options, {name: value for name, value in given.items() if name in own}, "finetune"), for_loop


def choose(bundle: Bundle, task: str, sizes: Sequence[int], given: dict[str, Any]) -> Settings:
    """Fill in what the user left out. `sizes` are the tokens of each training example."""
    tokens = sum(sizes)
    batch = given.get("batch_tokens") or max(
        SHORTEST_MAX_LENGTH, min(tokens, STEP_EXAMPLES[task] * tokens // len(sizes))
    )
    defaults = bundle.finetuning_defaults(given) | {
        "batch_tokens": batch,
        "max_length": max(SHORTEST_MAX_LENGTH, *sizes),
    }
    if task == "embed":
        defaults["micro_batch"] = batch + 2 * max(sizes)  # a whole step, as only one pass's pairs meet each other
    if not given.keys() & LENGTHS:
        defaults["steps"] = max(FEWEST_STEPS, math.ceil(EPOCHS * tokens / batch))
    return checked(build(Settings, defaults | given, "finetune"), bundle)
