"""Hide what people leave blank: words, phrases, clauses, sentences, list items, and a text's start and end."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, ClassVar

from pydantic import Field

from hybrid.objectives.examples import Example, PerDocument, Sampler, cut_at
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.layout import Sentence, layout
from hybrid.objectives.phrases import Phrases
from hybrid.objectives.span import Density, Span
from hybrid.settings import check_fields

Run = tuple[int, int]  # of tokens

KINDS = {"words": 0.48, "phrase": 0.2, "clause": 0.06, "sentence": 0.18, "item": 0.08}  # shares of the tries
START, END = 0.2, 0.35  # shares of the documents that lose these, if they have a whole sentence there
APART, LONGEST = 5, 40  # tokens between two blanks, and in one
TRIES = 20
ERROR = 0.3  # of a length that is told, in its logarithm: people ask for "a sentence", not for 17 tokens


@dataclass(frozen=True)
class Blanks(PerDocument):
    """Hide about `density` of a document, in blanks of every length.

    A model that can take a length is told roughly that of a share `told` of the long blanks, and of fewer short ones.
    """

    density: Density = 0.2
    told: Annotated[float, Field(ge=0, le=1, description="the share of long blanks that get a hint of length")] = 0.45

    formats: ClassVar = Span.formats

    def __post_init__(self) -> None:
        check_fields(Blanks, self)

    def check(self, format: BlankFormat, max_length: int) -> None:
        Phrases(self.density).check(format, max_length)

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        rng = random.Random(seed)
        if not (runs := self.draw(layout(document, format.tokenizer), len(document), rng)[: format.max_blanks]):
            return Phrases(self.density).corrupt(document, seed, format, sampler)
        kept, hidden = cut_at(document, (edge for run in runs for edge in run))
        return format.example(kept, hidden, [self._told(len(run), rng) for run in hidden])

    def draw(self, sentences: Sequence[Sentence], length: int, rng: random.Random) -> list[Run]:
        """Nothing, for a text with no spaces between its words."""
        if sum(len(sentence.words) for sentence in sentences) * 5 < length:
            return []
        kinds = ["start"] * (rng.random() < START) + ["end"] * (rng.random() < END)
        runs: list[Run] = []
        for kind in kinds + rng.choices(list(KINDS), list(KINDS.values()), k=max(TRIES, length // 4)):
            if sum(end - start for start, end in runs) >= self.density * length:
                break
            if run := _run(kind, sentences, rng):
                start, end = run
                clear = all(end + APART <= first or last + APART <= start for first, last in runs)
                cut_off = end == length and not sentences[-1].whole
                if clear and not cut_off and end - start <= min(LONGEST, length // 2):
                    runs.append(run)
        return sorted(runs)

    def _told(self, tokens: int, rng: random.Random) -> float | None:
        share = self.told if tokens > 5 else self.told / 3
        return tokens * rng.lognormvariate(0, ERROR) if rng.random() < share else None


def _run(kind: str, sentences: Sequence[Sentence], rng: random.Random) -> Run | None:
    """A blank of this kind, if the sentence that is drawn for it has one."""
    if kind in ("start", "end"):
        words, whole, _ = sentences[0 if kind == "start" else -1]
        hidden = words[: rng.randint(1, 7)] if kind == "start" else words[-rng.randint(1, 14) :]
        return (hidden[0].start, hidden[-1].end) if whole else None
    if kind in ("sentence", "item"):
        fitting = [each.words for each in sentences if each.whole and (each.item or kind == "sentence")]
        if not fitting:
            return None
        words = rng.choice(fitting)
        return words[0].start, words[-1].bare_end if rng.random() < 0.25 else words[-1].end  # as in "___."
    words = rng.choices(sentences, [len(each.words) for each in sentences])[0].words
    if kind == "clause":
        ends = [at + 1 for at, word in enumerate(words[:-1]) if word.bare_end < word.end]
        first, last = rng.choice(list(pairwise([0, *ends, len(words)])))
        return words[first].start, words[last - 1].bare_end if rng.random() < 0.5 else words[last - 1].end
    count = rng.randint(1, 4) if kind == "words" else rng.randint(5, 10)
    if count >= len(words):
        return None
    first = rng.randrange(len(words) - count + 1)
    return words[first].start, words[first + count - 1].bare_end
