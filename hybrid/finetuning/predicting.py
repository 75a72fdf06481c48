"""Do with texts whatever a model was tuned to do."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, Self

from hybrid.errors import HybridError
from hybrid.finetuning import answer, classify, detect, embed, seq2seq, tag
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import Input
from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.task_head import score_activation
from hybrid.requests.encoders import PredictRequest
from hybrid.requests.writing import GenerateRequest
from hybrid.text.tokenizer import check_text
from hybrid.text.unspellable import Unspellable

log = logging.getLogger("hybrid")

TASKS: dict[str, ModuleType] = {
    "classify": classify,
    "tag": tag,
    "answer": answer,
    "seq2seq": seq2seq,
    "embed": embed,
    "detect": detect,
}


def predict(bundle: Bundle, items: Sequence[Any], request: PredictRequest) -> list[Any]:
    with Predictor(bundle, request) as predictor:
        return predictor(items)


def task_of(bundle: Bundle) -> str:
    if bundle.task:
        return bundle.task
    if bundle.defaults.get("mode") == "answer" or (bundle.writes and not (bundle.continues or bundle.pooling)):
        return "seq2seq"
    if bundle.pooling:
        return "embed"
    raise HybridError(
        f"There is no task that {bundle.name} was tuned for. Fine-tune it first, or name a tuned model, such as "
        "dslim/bert-base-NER."
    )


class Predictor:
    """Predicts for one chunk of inputs after another and, on leaving its `with`, warns once of all that it cut.

    It cuts a text only if a `keep` or a `max_length` is given, now or when the model was tuned.
    """

    def __init__(self, bundle: Bundle, request: PredictRequest) -> None:
        self.task, self.count = task_of(bundle), 0
        self.writing = GenerateRequest.taken_from(request)
        if self.task != "seq2seq" and (given := self.writing.model_fields_set):
            raise HybridError(f"{self.task} has no setting '{min(given)}', only keep and max_length.")
        own = bundle.tuning.max_length or (bundle.pooling.max_length if bundle.pooling else None)
        if own is None and score_activation(bundle.config):  # a CrossEncoder keeps its length in its tokenizer
            own = min(bundle.tokenizer.max_length, bundle.max_length)
        length = own if request.max_length is None else request.max_length
        tuning = replace(bundle.tuning, keep=request.keep or bundle.tuning.keep, max_length=length)
        bundle.runtime()  # made now, so that the copy below shares it and the next call finds it
        self.reader = Reader(replace(bundle, tuning=tuning))
        self.unspellable = Unspellable(self.reader.tokenizer, bundle.name)
        self.roles: Sequence[str] = ("text",) if self.task == "tag" else TASKS[self.task].INPUTS
        # The names of the inputs in a table. Another's classifier may take one text or two, and doesn't say which.
        self.columns = list(self.roles if self.task in ("tag", "embed") else tuning.columns or self.roles)
        self.fewest = 1 if self.task == "classify" and not tuning.columns else len(self.columns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unspellable.warn()
        if cut := self.reader.overlong:
            which = "The text was" if self.count == 1 else f"{cut:,} of {self.count:,} texts were"
            log.warning("%s %s", which, self.reader.how_cut)

    def __call__(self, items: Sequence[Any]) -> list[Any]:
        inputs = [self._input(item) for item in items]
        if self.task == "seq2seq":
            results: list[Any] = seq2seq.predict(self.reader, inputs, self.writing)
        else:
            results = TASKS[self.task].predict(self.reader, inputs)
        if self.reader.overlong and not self.reader.may_cut:
            self.reader.overlong = 0  # the caller may go on with other texts
            raise HybridError(f"{'The' if len(items) == 1 else 'A'} text is {self.reader.why_refused}")
        self.count += len(items)
        if self.reader.bundle.task:  # `generate` and `embed` report these themselves
            for texts in inputs:
                self.unspellable.note(self.reader.kept(" ".join(texts), CHARACTERS_A_TOKEN * self.reader.max_length))
        return results

    def _input(self, item: Any) -> Input:
        if isinstance(item, Mapping):
            names = self.columns if self.columns[0] in item else self.roles
            item = [item[name] for name in names if name in item]
        texts = tuple(item) if isinstance(item, tuple | list) else (item,)
        if not self.fewest <= len(texts) <= len(self.columns):
            wanted = " and ".join(self.columns[: max(self.fewest, min(len(texts), len(self.columns)))])
            cure = "Give a tuple or a dict of the two; on the command line, --pair." if self.fewest > 1 else ""
            raise HybridError(f"This model predicts from {wanted}, and got {len(texts)}. {cure or 'Give one text.'}")
        for text in texts:
            check_text(text)
        if self.task == "answer" and not all(text.strip() for text in texts):
            raise HybridError("The question or its context is empty. Give both.")
        return texts
