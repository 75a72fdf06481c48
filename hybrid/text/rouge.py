"""ROUGE (Lin 2004), by Google's rouge-score, with stemming."""

from collections.abc import Sequence

from hybrid.errors import HybridError, imported
from hybrid.text.segmentation import words

KINDS = ("rouge1", "rouge2", "rougeL")


def rouge(predictions: Sequence[str], references: Sequence[str | Sequence[str]]) -> list[dict[str, float]]:
    """Each pair's F-measures, from 0 to 100. A prediction with several references gets its best of each kind."""
    if len(predictions) != len(references):
        raise HybridError(f"There are {len(predictions)} predictions and {len(references)} references. Give one each.")
    scorer = imported("rouge_score.rouge_scorer").RougeScorer(KINDS, tokenizer=_Words())
    scores = (
        scorer.score_multi([wanted] if isinstance(wanted, str) else wanted, written)
        for written, wanted in zip(predictions, references, strict=True)
    )
    return [{kind: 100.0 * score[kind].fmeasure for kind in KINDS} for score in scores]


class _Words:
    """The package's own words on ASCII text. It would drop every other letter, and so score Greek or Chinese at 0."""

    def __init__(self) -> None:
        self.english = imported("rouge_score.tokenizers").DefaultTokenizer(use_stemmer=True)

    def tokenize(self, text: str) -> list[str]:
        return [self.english.tokenize(word)[0] if word.isascii() else word for word in words(text.lower())]
