"""Texts as a task's network reads them: cut to fit, paired, and traced back to their characters."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.inference.running import CHARACTERS_A_TOKEN, in_batches
from hybrid.kinds.bundle import Bundle
from hybrid.text.segmentation import segment_starts, with_marks

T = TypeVar("T", str, list[int])
FEWEST_TOKENS = 8  # that a max_length must leave for text


class Word(NamedTuple):
    """A word or a punctuation mark, or several that one token joins."""

    first: int  # its tokens
    last: int
    start: int  # its characters, up to `end`
    end: int


class Reader:
    """`overlong` counts the inputs that were cut to `max_length`, and `divided` those that were read in parts."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.tokenizer, self.overlong, self.divided = bundle, bundle.format.source_tokenizer, 0, 0
        self.labels = bundle.labels
        self.max_length, self.keep = bundle.tuning.max_length or bundle.max_length, bundle.tuning.keep or "start"
        self.may_cut = bool(bundle.tuning.keep or bundle.tuning.max_length)  # whether anyone has asked for that
        shortest = len(self.joined([], [])) + FEWEST_TOKENS
        if not (isinstance(self.max_length, int) and shortest <= self.max_length <= bundle.max_length):
            raise HybridError(
                f"max_length is {self.max_length!r}. For this model use {shortest} to {bundle.max_length}."
            )

    @property
    def how_cut(self) -> str:
        other = setting("keep", "end" if self.keep == "start" else "start")
        return f"cut to fit {self.max_length:,} tokens, keeping the {self.keep}. For the other, give {other}."

    @property
    def why_refused(self) -> str:
        return (
            f"over the {self.max_length:,} tokens that this model reads. To cut such a text, say which end to read: "
            f"{setting('keep', 'start')} or {setting('keep', 'end')}."
        )

    def room(self, texts: int = 1) -> int:
        """How many tokens of their own that many texts may have together."""
        return self.max_length - len(self.joined(*[[]] * texts))

    def joined(self, first: Sequence[int], second: Sequence[int] | None = None) -> list[int]:
        return self.tokenizer.wrap(first if second is None else [*first, *self.tokenizer.middle, *second])

    def tokens(self, text: str) -> list[int]:
        """Of a huge text, only the end that is kept, though still more than fits."""
        return self.tokenizer.encode([self.kept(text, CHARACTERS_A_TOKEN * self.max_length)])[0]

    def kept(self, whole: T, size: int) -> T:
        return whole[:size] if self.keep == "start" else whole[max(0, len(whole) - size) :]

    def shares(self, lengths: Sequence[int], room: int) -> list[int]:
        """How many tokens one or two texts keep. Of two, the longer loses first."""
        if sum(lengths) <= room:
            return list(lengths)
        self.overlong += 1
        if len(lengths) == 1:
            return [room]
        shorter = min(*lengths, room // 2)
        return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]

    def document(self, texts: Sequence[str]) -> list[int]:
        runs = [self.tokens(text) for text in texts]
        return self.joined(*map(self.kept, runs, self.shares([*map(len, runs)], self.room(len(runs)))))

    def shortened(self, text: str, room: int) -> str:
        """For what takes a text, and not tokens. A cut text may be tokenised another way, so this checks again."""
        whole, text = text, self.kept(text, CHARACTERS_A_TOKEN * self.max_length)
        while len(offsets := self.tokenizer.backend.encode(text, add_special_tokens=False).offsets) > max(room, 1):
            size = offsets[room - 1][1] if self.keep == "start" else len(text) - offsets[-room][0]
            text = self.kept(text, min(size, len(text) - 1))
        self.overlong += text != whole
        return text

    def words(self, text: str) -> tuple[list[int], list[Word]]:
        """The text's tokens, and its words."""
        encoding, words = self.tokenizer.backend.encode(text, add_special_tokens=False), list[Word]()
        starts = segment_starts(text)

        def one_word(before: int, after: int) -> bool:
            return bisect.bisect(starts, before) == bisect.bisect(starts, after)

        for index, (start, end) in enumerate(with_marks(text, encoding.offsets)):
            piece = text[start:end]
            start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
            if start >= end:
                continue
            if words and (start < words[-1].end or one_word(words[-1].end - 1, start)):
                words[-1] = words[-1]._replace(last=index, end=end)
            else:
                words.append(Word(index, index, start, end))
        return encoding.ids, words

    def parts(self, tokens: Sequence[int], words: Sequence[Word]) -> list[slice]:
        """A long text in parts that fit, of about even length, each from the start of a word if it can be."""
        starts, parts, at = {word.first for word in words}, [], 0
        while (rest := len(tokens) - at) > self.room():
            parts_left = math.ceil(rest / self.room())
            even = at + math.ceil(rest / parts_left)
            end = next((cut for cut in range(even, at, -1) if cut in starts), even)
            parts.append(slice(at, end))
            at = end
        self.divided += bool(parts)
        return [*parts, slice(at, len(tokens))]

    def by_token(self, texts: Sequence[str]) -> list[tuple[list[Word], Tensor]]:
        """Each text's words, and the logits [L, C] of all its tokens."""
        spelled = [self.words(text) for text in texts]
        parts = [[tokens[part] for part in self.parts(tokens, words)] for tokens, words in spelled]
        logits = iter(self.logits([self.joined(part) for each in parts for part in each]))
        opening = len(self.tokenizer.opening)
        return [
            (words, torch.cat([next(logits)[opening : opening + len(part)] for part in each]))
            for (_, words), each in zip(spelled, parts, strict=True)
        ]

    @torch.inference_mode()
    def logits(self, documents: Sequence[list[int]]) -> list[Tensor]:
        """On the CPU, [1, C] for each document of a classifier, and otherwise [L, C]."""
        network = self.bundle.runtime().network

        def run(batch: list[list[int]]) -> Sequence[Tensor]:
            lengths = [len(document) for document in batch]
            source = torch.tensor([token for document in batch for token in document], device=network.device)
            logits = network.logits(source, source.new_tensor(lengths)).cpu()
            return logits.split(1 if self.bundle.task == "classify" else lengths)

        return in_batches(documents, len, run)
