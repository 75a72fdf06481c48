"""Token healing. A model has met "beautiful" as one token, and hardly ever as " beaut", "i" and "ful".

So a half-typed word is taken back, and the model writes it again under the letters that were typed.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np
import regex
import torch
from torch import Tensor

from hybrid.decoding.pausing import pause
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Example
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.transfer import send
from hybrid.text.tokenizer import PART, Tokenizer

Tokens = tuple[int, ...]

# Of a script that puts spaces between its words. In the others, nothing is ever half typed.
LETTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
WORD = regex.compile(rf"(?V1){LETTER}+(?:['’]{LETTER}+)*")
_LAST_WORD = regex.compile(rf"(?V1){WORD.pattern}['’]?\Z")
_GOES_ON = regex.compile(rf"(?V1)['’]?(?:{LETTER}|{PART})|['’]\Z")
LONGEST_STEM = 30  # characters
TAKEN_BACK = 8  # the most tokens of a prompt
ODDS = 5.0  # a prompt's last word is taken to be whole, unless a longer one is this many times as likely


def stem_of(text: str) -> str:
    """The letters that a text ends in, which may be the start of a word: "beauti", "don'" or nothing."""
    found = _LAST_WORD.search(text[-LONGEST_STEM:])
    return found[0] if found else ""


class TokenIndex:
    """The tokens that a model may write within a line, by their spelling."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.pieces
        self.usable = tokenizer.writable & np.array(["\n" not in piece and "\t" not in piece for piece in pieces])
        self.in_word = np.array([bool(_GOES_ON.match(piece)) for piece in pieces])  # whether it lengthens a word
        self._tokens = np.array(sorted(np.flatnonzero(self.usable).tolist(), key=pieces.__getitem__), np.int64)
        self._pieces = [pieces[token] for token in self._tokens]

    def starting_with(self, text: str) -> np.ndarray:
        return self._between(text, text + chr(0x10FFFF))

    def starts_of(self, text: str) -> np.ndarray:
        """The tokens that spell a start of the text, and not all of it."""
        found = [self._between(text[:size], text[:size] + "\0") for size in range(1, len(text))]
        return np.concatenate([self._tokens[:0], *found])

    def _between(self, first: str, last: str) -> np.ndarray:
        return self._tokens[bisect_left(self._pieces, first) : bisect_left(self._pieces, last)]


@lru_cache(maxsize=8)
def token_index(tokenizer: Tokenizer) -> TokenIndex:
    return TokenIndex(tokenizer)


class NextTokens:
    """What a model expects after each of several ways to go on with one text.

    A causal model's tokens all stand in one tree, so that each is run once, and many ways share a pass.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.runtime = bundle, bundle.runtime(writing=True)
        in_a_tree = not (bundle.format.has_source or bundle.network.config.local_layers)
        self.cache = PrefixTrees(self.runtime, self.runtime.network.decoder, 1) if in_a_tree else None

    @torch.inference_mode()
    def after(self, example: Example, paths: Sequence[Tokens]) -> np.ndarray:
        """The probabilities [N, V] of the token after each path. A path follows the example's target."""
        pause()
        with self.bundle.searching():
            if self.cache:
                logits = self._from_tree(self.cache, example.target, paths)
            else:
                logits = self._from_decoder(example, paths) if self.bundle.writes else self._from_mask(example, paths)
            return logits.float().softmax(1).cpu().numpy()

    def _from_tree(self, cache: PrefixTrees, prompt: Sequence[int], paths: Sequence[Tokens]) -> Tensor:
        """The first path that is added lies straight after the prompt, so later requests can have it as theirs."""
        [tree], known = cache.trees, len(cache.trees[0].prompt)
        last = tree.add(prompt or [self.runtime.network.first])[-1]
        hidden = cache.states([[[last, *tree.add(path, last)][-1] for path in paths]])
        if 0 < known < len(tree.prompt):
            cache.remember(0)
        return self.runtime.network.head(hidden)

    def _from_decoder(self, example: Example, paths: Sequence[Tokens]) -> Tensor:
        beams = [path for path in paths if not any(path == other[: len(path)] != other for other in paths)]
        longest = max(map(len, beams))
        session = self.bundle.start(self.runtime, [example.source], [example.target], len(beams), longest + 1)
        steps = [session.step(None)]
        for at in range(longest):
            session.select(range(len(beams)))
            steps.append(session.step(send([beam[min(at, len(beam) - 1)] for beam in beams], self.bundle.device)))
        rows = [next(row for row, beam in enumerate(beams) if beam[: len(path)] == path) for path in paths]
        return torch.stack([steps[len(path)][row] for path, row in zip(paths, rows, strict=True)])

    def _from_mask(self, example: Example, paths: Sequence[Tokens]) -> Tensor:
        """A bare encoder writes a token at a time, each before its mask."""
        source = example.source
        mask = source.index(self.runtime.network.mask)
        sources = [[*source[:mask], *path, *source[mask:]] for path in paths]
        return self.bundle.start(self.runtime, sources, [[] for _ in paths], 1, 1).step(None)


class LastWord:
    """A prompt's last word, taken back. One pass tells which tokens could stand for its last ones, and go on."""

    def __init__(self, bundle: Bundle, prompt: list[int], stem: str) -> None:
        tokenizer, self.bundle = bundle.tokenizer, bundle
        counts = range(1, min(TAKEN_BACK, len(prompt)) + 1)
        count = next((n for n in counts if len(tokenizer.decode_piece(prompt[-n:])) >= len(stem)), len(counts))
        self.context, self.tokens = prompt[:-count], tuple(prompt[-count:])
        self.typed = tokenizer.decode_piece(self.tokens)
        self.next_tokens, self.example = NextTokens(bundle), bundle.continuation(self.context, [], 2 * TAKEN_BACK)

        expected = self.next_tokens.after(self.example, with_starts([self.tokens]))
        self.as_typed = 1.0  # the probability of its own tokens
        self.longer: dict[Tokens, float] = {}  # that of each of their starts, with a last token that spells more
        for at, token in enumerate(self.tokens):
            rest = tokenizer.decode_piece(self.tokens[at:])
            for other in token_index(tokenizer).starting_with(rest).tolist() if rest and PART not in rest else ():
                if _GOES_ON.match(tokenizer.pieces[other], len(rest)):
                    self.longer[*self.tokens[:at], other] = self.as_typed * float(expected[at, other])
            self.as_typed *= float(expected[at, token])

    def healed(self, banned: Collection[int]) -> Tokens | None:
        """The tokens to read in place of its own, if it is half typed."""
        best = max((path for path in self.longer if path[-1] not in banned), key=self.longer.__getitem__, default=None)
        return best if best and self.longer[best] > ODDS * self.as_typed else None

    def logprob(self, path: Tokens) -> float:
        """That of tokens which spell it and more, given that its letters are written."""
        expected = self.next_tokens.after(self.example, with_starts([path[:-1]]))
        own = math.prod(float(expected[at, token]) for at, token in enumerate(path))
        total = self.as_typed + sum((self.longer | {path: own}).values())
        return math.log(own / total) if own else -math.inf


def rescored_start(bundle: Bundle, source: str, text: str) -> tuple[list[int], list[int], str, float] | None:
    """For a text that goes on with its source's last word, in a token that holds letters of both.

    Gives the tokens up to that one and those after it, and what it spells of the text, with its log-probability.
    """
    prompt, whole, stem = bundle.encode_prompt(source), bundle.encode_prompt(source + text.rstrip(" ")), stem_of(source)
    if not (stem and prompt and _GOES_ON.match(text)) or whole[: len(prompt)] == prompt:
        return None
    word, decode = LastWord(bundle, prompt, stem), bundle.tokenizer.decode_piece
    for path in with_starts([tuple(whole[len(word.context) :][: 2 * TAKEN_BACK])]):
        if whole[: len(word.context)] == word.context and (spelled := decode(path)).startswith(word.typed):
            added = spelled.removeprefix(word.typed)
            later = bundle.tokenizer.encode_piece(text[len(added) :])
            return ([*word.context, *path], later, added, word.logprob(path)) if added else None
    return None


def with_starts(paths: Iterable[Tokens]) -> list[Tokens]:
    """The paths and all their starts, each once, and each after its own starts."""
    return list(dict.fromkeys(path[:size] for path in paths for size in range(len(path) + 1)))


def likeliest_of(probabilities: np.ndarray, tokens: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the tokens, the likeliest first."""
    chances = probabilities[tokens]
    best = np.argpartition(-chances, count)[:count] if len(tokens) > count else np.arange(len(tokens))
    return list(tokens[best[np.argsort(-chances[best])]].tolist())
