"""Which words look replaced, to an encoder that was pretrained to tell (`rtd`, or ELECTRA's discriminator)."""

from collections.abc import Sequence

from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import Input
from hybrid.finetuning.tag import TextSpan

INPUTS = ("text",)


def predict(reader: Reader, texts: Sequence[Input]) -> list[list[TextSpan]]:
    """Every word of each text. Its score is the probability that its most suspect token was replaced."""
    results = []
    for (whole,), (words, logits) in zip(texts, reader.by_token([whole for (whole,) in texts]), strict=True):
        scored = [(start, end, logits[first : last + 1].max().sigmoid().item()) for first, last, start, end in words]
        results.append([TextSpan(whole[a:b], "replaced" if p > 0.5 else "original", a, b, p) for a, b, p in scored])
    return results
