"""Rephrasing's objective: a text has other words in some places, and its own are to be found."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hybrid.objectives.examples import Example, PerDocument, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.requests.toml_files import presets
from hybrid.settings import check_fields
from hybrid.text.files import read_records

WORDS_A_SWAP = 8


@dataclass(frozen=True)
class Rewording(PerDocument):
    """Put other words in the place of some, and predict the text's own."""

    labelled: Annotated[bool, Field(description="whether the corpus is a table of good and bad offers")] = False

    teaches: ClassVar = "rephrase"

    def __post_init__(self) -> None:
        check_fields(Rewording, self)

    @property
    def columns(self) -> tuple[str, ...]:
        return "before", "words", "after", *(("good", "bad") if self.labelled else ("answer",))

    def corrupt(self, document: Sequence[int], seed: int, format: BlankFormat, sampler: Sampler) -> Example:
        """Training reads its pairs from a table. Plain text has none, so here the packaged examples supply them."""
        tokenizer, rng, substitutes = format.tokenizer, random.Random(seed), _substitutes()
        edges = [*np.flatnonzero(tokenizer.word_starts(document)).tolist(), len(document)]
        words = [list(document[start:end]) for start, end in pairwise(edges)]
        texts = [tokenizer.decode_piece(word) for word in words]
        known = [at for at, text in enumerate(texts) if text.startswith(" ") and text[1:] in substitutes]
        room = format.longest_document - len(document)
        for at in rng.sample(known, min(len(known), 1 + len(words) // WORDS_A_SWAP)):
            other = tokenizer.encode_piece(f" {rng.choice(substitutes[texts[at][1:]])}")
            if len(other) - len(words[at]) <= room:
                room, words[at] = room - len(other) + len(words[at]), other
        return Example(tokenizer.wrap([token for word in words for token in word]), list(document))


@cache
def _substitutes() -> dict[str, list[str]]:
    """By the word that they can stand for, in either direction."""
    found = defaultdict(list)
    for row in read_records(presets()["rephrase"].parents[1] / "examples" / "substitutes.jsonl", ("words", "good")):
        for other in row["good"]:
            found[row["words"]].append(other)
            found[other].append(row["words"])
    return dict(found)
