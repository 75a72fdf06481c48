"""How a caret is put to each model: which part of the text it reads, in which tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from hybrid.decoding.pausing import pause
from hybrid.inference.healing import Tokens, likeliest_of, token_index
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.window import Window
from hybrid.nn.rows import Rows
from hybrid.objectives import Example
from hybrid.runtime.runtime import Runtime
from hybrid.text.tokenizer import Tokenizer
from hybrid.writing.completing.caret import Caret

SPARE = 24  # positions that are kept for the word and what follows it
HOP = 2048  # characters. A long text is cut at a multiple, so that its window holds still while it is typed
BLANK_READS = 64, 32  # tokens before and after the caret, for a model that reads it as a blank
ENCODER_READS = 16, 10  # the same for an encoder's reading of one mask. A keystroke waits for it
CHARACTERS = 12  # that are tokenised for each of those tokens
READINGS = 32  # how many of them are kept
LIKELY = 0.1  # the share from which an encoder's word is worth a try

_readers: WeakKeyDictionary[Runtime[Any], Callable[[Tokens], np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Posed:
    example: Example  # the word's tokens follow its target
    following: int | None = None  # for a causal model: the first token of the text after the caret
    closing: Tokens = ()  # for a decoder: each token that would close the blank


def pose(writer: Bundle, caret: Caret) -> Posed:
    tokenizer, format = writer.tokenizer, writer.format
    if not format.has_source:
        text = caret.context[max(0, len(caret.context) // HOP - 1) * HOP :]
        window = Window(tokenizer, writer.decoder_start[0], writer.max_length - SPARE)
        prompt = window(tokenizer.encode_before_word(text.removesuffix(" ")))
        return Posed(Example([], list(prompt)), next(iter(_first_tokens(tokenizer, caret.following, 1)), None))

    before, after = (min(count, writer.max_length // 4) for count in BLANK_READS)
    left = _last_tokens(tokenizer, caret.context, before)
    if writer.writes and not caret.after:
        return Posed(writer.continuation(left, [], SPARE))
    kept = [left, _first_tokens(tokenizer, caret.following or " ...", after)]
    prefix, literal = format.literals(kept)
    closing = [token for token in (literal[0], format.other_ending(1)) if token is not None and writer.writes]
    return Posed(Example(format.source(kept), prefix), closing=tuple(closing))


def space_of(tokenizer: Tokenizer, caret: Caret) -> str:
    """The space that the word's first token spells although the text has it already, or needs none."""
    return " " * (caret.starts_word and tokenizer.spaced_after(caret.context[-1:]))


class Reading:
    """What an encoder expects of one mask in a word's place."""

    def __init__(self, tokenizer: Tokenizer, caret: Caret, probabilities: np.ndarray) -> None:
        self.tokenizer, self.stem, self.probabilities = tokenizer, caret.stem, probabilities
        self.space = space_of(tokenizer, caret)
        self.typed = tokenizer.decode_piece(self.spell(self.stem)) if self.stem else self.space
        self.fitting = token_index(tokenizer).starting_with(self.typed)
        self.total = float(probabilities[self.fitting].sum())  # of the tokens that start with the typed letters

    def spell(self, word: str) -> list[int]:
        return self.tokenizer.encode_piece(self.space + word)

    def of(self, word: str) -> float | None:
        """Its probability, if it is one token."""
        tokens = self.spell(word)
        return float(self.probabilities[tokens[0]]) if len(tokens) == 1 else None

    def likeliest(self, count: int) -> list[str]:
        tokens = likeliest_of(self.probabilities, self.fitting, count)
        likely = [token for token in tokens if self.probabilities[token] > LIKELY * self.total]
        return [self.stem + self.tokenizer.pieces[token][len(self.typed) :] for token in likely]


def encoder_reading(bundle: Bundle, caret: Caret) -> Reading | None:
    """That of a pairing's encoder, if the line goes on after the caret.

    It doesn't see the typed letters, so one pass serves all of a word's keystrokes.
    """
    if not (bundle.has_mlm_head and bundle.writes and caret.after.partition("\n")[0].strip()):
        return None
    tokenizer, runtime = bundle.tokenizer.plain, bundle.runtime(writing=True)
    assert tokenizer.mask is not None
    before, after = (min(count, bundle.max_length // 4) for count in ENCODER_READS)
    left, right = _last_tokens(tokenizer, caret.context, before), _first_tokens(tokenizer, caret.following, after)
    read = _readers.setdefault(runtime, lru_cache(READINGS)(partial(_read_mask, runtime.network)))
    pause()
    with bundle.searching():
        return Reading(tokenizer, caret, read(tuple(tokenizer.wrap([*left, tokenizer.mask, *right]))))


@torch.inference_mode()
def _read_mask(network: Any, tokens: Tokens) -> np.ndarray:
    rows = Rows.joined([tokens], network.device)
    hidden = network.encoder.read(rows, wanted=rows.tokens == network.mask).hidden
    return network.head(hidden)[0].float().softmax(0).cpu().numpy()


def _last_tokens(tokenizer: Tokenizer, text: str, count: int) -> list[int]:
    return tokenizer.encode_before_word(text.removesuffix(" ")[-CHARACTERS * count :])[-count:]


def _first_tokens(tokenizer: Tokenizer, text: str, count: int) -> list[int]:
    return tokenizer.encode_piece(text[: CHARACTERS * count])[:count] if text else []
