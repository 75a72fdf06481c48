"""The bodies of /complete, /rephrase and /proofread. These operations take one text at a time, and share no batch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from hybrid.api import Model
from hybrid.records import fill_record
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.serve import limits
from hybrid.serve.operations import FILL_BEAMS, Texts, check_cost, checked, paired
from hybrid.serve.queue import Job
from hybrid.serve.refusals import Refusal
from hybrid.settings import option
from hybrid.writing.completing import complete
from hybrid.writing.proofreading import proofread
from hybrid.writing.rephrasing import rephrase

WORD_COST = 16  # of a suggested word: a few tokens, each with its rivals
READING_COST = 100  # of the window round a caret


class CompleteBody(CompleteRequest, Texts):
    """What to insert at a caret, after each text."""

    after: str | tuple[str, ...] = option("", "The text after the caret: one, or one for each text.")

    def job(self, model: Model) -> Job:
        """A text may be of any length, since `complete` reads only a window."""
        request = self.settings(CompleteRequest)
        texts = checked(self.text, "text", limits.REQUEST_BYTES, may_be_empty=True)
        carets = paired(texts, self.after, "after", limits.REQUEST_BYTES, may_be_empty=True)
        cost = check_cost(len(carets) * (READING_COST + WORD_COST * request.max_words))

        def record(caret: tuple[str, str]) -> dict[str, Any]:
            before, after = caret
            return asdict(complete(model.bundle, before, after, request))

        return _one_by_one(record, carets, cost, typing=True)


class RephraseBody(RephraseRequest, Texts):
    """Other ways to say some words of each text."""

    words: str | tuple[int, int] = option(..., "The words to replace, or their start and end in the text.")

    def job(self, model: Model) -> Job:
        request, words = self.settings(RephraseRequest), self.words
        texts = checked(self.text, "text", limits.DRAFT, in_all=limits.TEXTS * limits.TEXT)
        if (size := len(words) if isinstance(words, str) else words[1] - words[0]) > limits.SHORT_TEXT:
            message = f"words has {size:,} characters, and the limit here is {limits.SHORT_TEXT}. Choose fewer."
            raise Refusal(message, param="words")
        cost = check_cost(len(texts) * 2 * limits.FILL_TOKENS * max(FILL_BEAMS, request.top))  # written, then read
        return _one_by_one(lambda text: fill_record(rephrase(model.bundle, text, words, request)), texts, cost)


class ProofreadBody(ProofreadRequest, Texts):
    """Each text's slips, with their replacements."""

    def job(self, model: Model) -> Job:
        request = self.settings(ProofreadRequest)
        texts = checked(self.text, "text", limits.DRAFT, in_all=limits.PROOFREAD, may_be_empty=True)
        checked(" ".join(request.ignored), "ignore", limits.DRAFT, may_be_empty=True)

        def record(text: str) -> dict[str, Any]:
            return {"slips": [asdict(slip) for slip in proofread(model.bundle, text, request)]}

        return _one_by_one(record, texts, sum(map(len, texts)) // 2)  # 100 words take about as long as a short fill


def _one_by_one(record: Callable[[Any], Any], inputs: Sequence[Any], cost: int, typing: bool = False) -> Job:
    return Job(lambda given, _: [record(each) for each in given], inputs, cost, typing=typing)
