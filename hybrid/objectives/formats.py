"""Blank formats: how a text with blanks is spelled to each kind of model.

A text with n blanks is n + 1 runs of `kept` tokens. A format makes the source from them, and the n + 1 *literals*:
the fixed tokens of the target, between which the blanks' tokens stand. Training and search both go by these.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

from hybrid.errors import HybridError
from hybrid.objectives.examples import Example
from hybrid.text.blanks import MAX_BLANKS
from hybrid.text.tokenizer import Tokenizer

Runs = Sequence[Sequence[int]]
Lengths = Sequence[float | None]  # about how many tokens each blank should get, where that is known


def weave(outer: Runs, inner: Runs) -> list[int]:
    """outer[0], inner[0], outer[1], … outer[-1]"""
    return list(chain.from_iterable(chain(*zip(outer, [*inner, ()], strict=True))))


@dataclass(frozen=True)
class BlankFormat:
    tokenizer: Tokenizer
    max_length: int
    end: int  # the token that ends a target or, for masks, a blank

    name: ClassVar[str]
    objective: ClassVar[Any]  # the default one, or its name
    has_source: ClassVar = True
    in_place: ClassVar = False  # whether a target has an entry for each token of its source
    numbers_blanks: ClassVar = False  # whether each blank takes a sentinel of its own
    horizon: ClassVar[int | None] = None  # how far a continuation is written before its text is encoded anew
    context: ClassVar = 160  # the latest tokens that are then encoded, so that the speed holds

    @property
    def source_tokenizer(self) -> Tokenizer:
        """The encoder's tokenizer. It isn't `tokenizer`, the decoder's, where each half has its own vocabulary."""
        return self.tokenizer

    @property
    def longest_document(self) -> int:
        """The most tokens that a document may have, for its corrupted forms to fit."""
        return self.max_length - 3

    @property
    def max_blanks(self) -> int:
        return MAX_BLANKS

    def stretch(self, prompt: int, written: int) -> int | None:
        """How many tokens of a continuation are written from the next encoding. It is at most `horizon`."""
        return self.horizon

    def source(self, kept: Runs) -> list[int]:
        raise HybridError("This model reads from left to right, so it can't fill blanks. Use generate, or a pairing.")

    def sized_source(self, kept: Runs, lengths: Lengths) -> list[int]:
        """Most models can't be told a length."""
        return self.source(kept)

    def literals(self, kept: Runs) -> list[list[int]]:
        return [[], *([self.end] for _ in kept[1:])]

    def other_ending(self, blanks: int) -> int | None:
        """A token that closes the last blank as well as the last literal does."""
        return None

    def example(self, kept: Runs, hidden: Runs, lengths: Lengths = ()) -> Example:
        return Example(self.sized_source(kept, lengths), weave(self.literals(kept), hidden))

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """`text` goes on with `rest`. With no rest, the target is what search starts from."""
        return Example(self.source([text, []]), [*self.literals([text, []])[0], *rest])

    def midway(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """A continuation posed as a blank with more to follow, for a model that has only learned to fill.

        Told that its text ends after the blank, such a model writes a word and then only full stops.
        """
        kept = [text, self.tokenizer.encode_piece("."), []]
        return Example(self.source(kept), [*self.literals(kept)[0], *rest])

    def answer(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        """`text` is answered with `rest`."""
        return Example(self.tokenizer.wrap(text), list(rest))

    def encode_answer(self, text: str) -> list[int]:
        return self.tokenizer.encode([text])[0]

    def decode_answer(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens)

    def masked(self, kept: Runs, masks: Sequence[int]) -> list[int]:
        assert self.tokenizer.mask is not None
        return self.tokenizer.wrap(weave(kept, [[self.tokenizer.mask] * count for count in masks]))


class OneMask(BlankFormat):
    """A bare encoder's: a blank is one mask, and takes one token."""

    name = "one mask"
    objective: ClassVar = "mlm"
    in_place = True

    def source(self, kept: Runs) -> list[int]:
        return self.masked(kept, [1] * (len(kept) - 1))

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        raise HybridError(
            "A bare encoder fills one token a blank, and can't write. Pair it with a decoder first: "
            "hybrid.pair(encoder) and hybrid.pretrain, or `hybrid pretrain --encoder ENCODER --out DIR`."
        )

    answer = midway = continuation


class Detection(OneMask):
    """An encoder's that has a generator to fill its masks, and learns to tell which tokens are the generator's."""

    name = "detection"
    objective = "rtd"


class Sentinels(BlankFormat):
    """T5's: each blank is its own sentinel, which also stands before its tokens in the target."""

    name = "sentinels"
    objective: ClassVar[Any] = "span"
    numbers_blanks = True
    horizon = 8

    @property
    def max_blanks(self) -> int:
        return len(self.tokenizer.sentinels)

    def source(self, kept: Runs) -> list[int]:
        if len(kept) - 1 > self.max_blanks:
            raise HybridError(
                f"The text has {len(kept) - 1} blanks, and this model has sentinel tokens for {self.max_blanks}. "
                "Use fewer blanks, or another model."
            )
        return self.tokenizer.wrap(weave(kept, self.literals(kept)[:-1]))

    def literals(self, kept: Runs) -> list[list[int]]:
        return [*([sentinel] for sentinel in self.tokenizer.sentinels[: len(kept) - 1]), [self.end]]

    def other_ending(self, blanks: int) -> int | None:
        # Published T5s always had a text's ending hidden, so they close a blank before it with the next sentinel.
        return self.tokenizer.sentinels[blanks] if blanks < self.max_blanks else None


class Rewrite(BlankFormat):
    """BART's: a blank is one mask, and the target is the whole text."""

    name = "rewrite"
    objective = "bart"
    horizon = 8

    def source(self, kept: Runs) -> list[int]:
        return self.masked(kept, [1] * (len(kept) - 1))

    def literals(self, kept: Runs) -> list[list[int]]:
        literals = [list(run) for run in kept]
        literals[0] = self.tokenizer.opening + literals[0]
        literals[-1].append(self.end)
        return literals


class Plain(BlankFormat):
    """A causal model's: no blanks, and no source but the token that a text is read from."""

    name = "plain"
    objective = "clm"
    has_source = False

    def continuation(self, text: Sequence[int], rest: Sequence[int] = ()) -> Example:
        tokens = [*self.tokenizer.opening, *text, *rest]
        return Example(tokens[:1], tokens[1:]) if 0 < len(rest) < len(tokens) else Example([], tokens)

    answer = continuation
