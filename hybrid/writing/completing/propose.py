"""The words that may stand at a caret: a best-first search over tokens, under the letters that were typed.

A punctuation mark counts as a word. One pass reads the likeliest tokens. It tells whether each ends a word, and whether
the text after the caret could follow it. That settles most words, and only one of several tokens takes more passes.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import regex

from hybrid.inference.healing import WORD, NextTokens, Tokens, likeliest_of, token_index, with_starts
from hybrid.text.tokenizer import PART
from hybrid.writing.completing.caret import Caret
from hybrid.writing.completing.posing import Reading, pose, space_of

WIDTH = 4  # paths that the search itself adds to a pass
PASSES = 8
LONGEST = 12  # tokens of a word that is suggested to the search
FIRST_PASS = 0.03  # a token is read if it has this share of the likeliest one's probability
# A keystroke waits for each later pass. A path gets one only if it could be worth showing, or far better than the best.
PROMISING, FAR_BETTER = 0.25, 4.0
UNSURE = 0.5  # a share of the probability that is too small to be shown
SUGGESTED = 2  # words from the encoder, and from the draft
TINY = 1e-30

_IN_LETTERS = regex.compile(rf"(?V1) ?{WORD.pattern}['’]?")
_MARKS = regex.compile(rf" ?[^\s{PART}]+")  # a run of punctuation, or a word of a script that has no spaces


@dataclass(frozen=True)
class Word:
    text: str  # with the typed letters, and with a space before it if the text lacks one
    probability: float  # that the model writes it, and no more of the same word
    tokens: int
    followed: float | None  # a causal model's probability that the following text's first token comes next
    closes: float | None  # a decoder's probability that the blank ends with it


@dataclass(frozen=True)
class Proposal:
    words: list[Word]
    total: float  # the probability of the typed letters, and so of these words and all the others together
    following: int = 0  # for a causal model: the first token of the text after the caret,
    nothing: float = 0.0  # and its probability if no word came first


class Search:
    def __init__(self, next_tokens: NextTokens, caret: Caret) -> None:
        self.next_tokens, self.posed, self.caret = next_tokens, pose(next_tokens.bundle, caret), caret
        tokenizer = self.tokenizer = next_tokens.bundle.tokenizer
        self.index, self.space = token_index(tokenizer), space_of(tokenizer, caret)
        self.as_typed = self.spell(caret.stem) if caret.stem else ()
        # The stem as this vocabulary gives it back, which may be in lower case or without its accents.
        self.typed = tokenizer.decode_piece(self.as_typed) if caret.stem else self.space
        self.expected: dict[Tokens, np.ndarray] = {}  # the probabilities of the token after each path that was read
        self.waiting: dict[Tokens, float] = {}  # the paths that could be read next
        self.visited: set[Tokens] = set()
        self.words: dict[str, Word] = {}
        self.total = 0.0
        self.best = 0.0  # the probability of the likeliest word so far, even if it can't be offered

    def run(self, reading: Reading | None) -> Proposal:
        """`reading` is an encoder's, whose likeliest words are tried too."""
        self._read([()])
        self._visit(())
        if guesses := list(self._guesses()):
            return Proposal(guesses, self.total)
        suggested = [*self._from_draft(), *self._with_ending(), *(reading.likeliest(SUGGESTED) if reading else ())]
        covering = [chance for path, chance in self.waiting.items() if self._covers(path)]
        bar = FIRST_PASS * max(covering, default=0.0)
        forced = [path for path in (self.as_typed, *map(self.spell, suggested)) if 0 < len(path) <= LONGEST]
        for _ in range(PASSES):
            paths = forced + [path for path in self._likeliest() if self.waiting[path] > bar]  # the typed word is first
            if not paths:
                break
            paths = with_starts(paths)
            self._read(paths)
            for path in paths:
                self._visit(path)
            forced, bar = [], min(PROMISING * self.total, FAR_BETTER * self.best) if self.words else 0.0
        words = sorted(self.words.values(), key=lambda word: -word.probability)
        total = max(self.total, sum(word.probability for word in words), TINY)
        if (following := self.posed.following) is None:
            return Proposal(words, total)
        return Proposal(words, total, following, float(self.expected[()][following]))

    def spell(self, word: str) -> Tokens:
        return tuple(self.tokenizer.encode_piece(self.space + word))

    def _likeliest(self) -> list[Tokens]:
        return sorted(self.waiting, key=lambda path: -self.waiting[path])[:WIDTH]

    def _guesses(self) -> Iterator[Word]:
        """At a text's end, a pass only tells whether tokens are whole words. An unsure guess isn't worth one.

        So these are the likeliest tokens, for as long as each is a mark or a word that the draft has.
        """
        for path in () if self.caret.stem or self.caret.after else self._likeliest():
            text, chance = self._text_of(path), self.waiting[path]
            if not text or chance > UNSURE * self.total:
                return
            if _IN_LETTERS.fullmatch(text) and text.strip().casefold() not in self.caret.folded[0]:
                return
            yield Word(text, chance, 1, None, None)

    def _read(self, paths: Iterable[Tokens]) -> None:
        if new := [path for path in paths if path not in self.expected]:
            self.expected.update(zip(new, self.next_tokens.after(self.posed.example, new), strict=True))

    def _probability(self, path: Tokens) -> float:
        return math.prod(float(self.expected[path[:at]][token]) for at, token in enumerate(path))

    def _covers(self, path: Tokens) -> bool:
        return self.tokenizer.decode_piece(path).startswith(self.typed)

    def _visit(self, path: Tokens) -> None:
        """Note the word that a path spells, if it does, and the likeliest tokens that could follow it."""
        if path in self.visited:
            return
        self.visited.add(path)
        self.waiting.pop(path, None)
        chance, expected = self._probability(path), self.expected[path]
        spelled = self.tokenizer.decode_piece(path)
        if path and spelled.startswith(self.typed):
            self._note_word(path, chance, in_letters=bool(_IN_LETTERS.fullmatch(spelled)))
            children = self._lengthening(spelled)
        elif not (path or self.typed):
            children, self.total = self._first_tokens(), 1.0
        else:
            rest = self.typed[len(spelled) :] if self.typed.startswith(spelled) else PART  # it's inside a character
            children = self.index.starting_with(rest) if rest != PART else np.empty(0, np.int64)
            self.total += chance * float(expected[children].sum())
            children = np.concatenate([children, self.index.starts_of(rest)])
        for token in likeliest_of(expected, children, WIDTH):
            if (*path, token) not in self.visited:
                self.waiting[*path, token] = chance * float(expected[token])

    def _first_tokens(self) -> np.ndarray:
        """Where nothing is typed, not even a space. A word that is whole already isn't lengthened."""
        allowed = self.index.usable
        if self.caret.starts_word:
            allowed = allowed & ~self.tokenizer.spaced
        elif WORD.match(self.caret.context[-1]):
            allowed = allowed & ~self.index.in_word
        return np.flatnonzero(allowed)

    def _lengthening(self, spelled: str) -> np.ndarray:
        """The tokens that would go on with the same word."""
        if spelled.endswith(PART):
            return self.index.starting_with(PART)
        if spelled == " ":
            return np.flatnonzero(self.index.usable & ~self.tokenizer.spaced)
        return np.flatnonzero(self.index.usable & self.index.in_word & bool(_IN_LETTERS.fullmatch(spelled)))

    def _text_of(self, path: Tokens) -> str | None:
        """The word that a path spells, if it is one that could be offered."""
        spelled = self.tokenizer.decode_piece(path)
        text = self.caret.stem + spelled[len(self.typed) :]
        is_word = _IN_LETTERS.fullmatch(text) or (not self.caret.stem and _MARKS.fullmatch(text))
        if not (is_word and spelled.startswith(self.typed)) or (self.caret.starts_word and text.startswith(" ")):
            return None
        return text if self.caret.suits(text) else None

    def _note_word(self, path: Tokens, chance: float, in_letters: bool) -> None:
        expected, posed = self.expected[path], self.posed
        ends = max(1 - float(expected[: self.tokenizer.size] @ self.index.in_word), 1e-6) if in_letters else 1.0
        self.best = max(self.best, chance * ends)
        text = self._text_of(path)
        if text is None or (text in self.words and self.words[text].probability > chance * ends):
            return
        followed = None if posed.following is None else min(float(expected[posed.following]) / ends, 1.0)
        closes = min(float(expected[list(posed.closing)].sum()) / ends, 1.0) if posed.closing else None
        self.words[text] = Word(text, chance * ends, len(path), followed, closes)

    def _from_draft(self) -> list[str]:
        """Its commonest words that start so. The model may never have met them, or not have read that far."""
        stem, words = self.caret.stem, self.caret.words_before[::-1] + self.caret.words_after
        counts = Counter(word for word in words if stem and word.startswith(stem) and len(word) > len(stem) + 2)
        return [word for word, _ in counts.most_common(SUGGESTED)]

    def _with_ending(self) -> Iterator[str]:
        """Inside a word: that word as it stands, and the likeliest tokens that start and end as it does."""
        if ending := self.caret.ending:
            yield self.caret.stem + ending
            pieces = self.tokenizer.pieces
            fitting = [token for token in self.index.starting_with(self.typed) if pieces[token].endswith(ending)]
            for token in likeliest_of(self.expected[()], np.array(fitting, np.int64), WIDTH):
                yield self.caret.stem + pieces[token][len(self.typed) :]
