"""From a caret to a suggestion, a word at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hybrid.inference.healing import NextTokens
from hybrid.inference.running import check_lm_head
from hybrid.kinds.bundle import Bundle
from hybrid.requests.completing import SHOW_AT, CompleteRequest
from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import check_text
from hybrid.writing.completing.caret import Caret, joined
from hybrid.writing.completing.posing import encoder_reading
from hybrid.writing.completing.propose import LONGEST, Search
from hybrid.writing.completing.rank import Evidence, Ranked, rank

SURE = 0.85  # of each word after the first. A wrong one would spoil those before it
ONE_WORD = 1e-3  # letters on both sides of a caret are one word's, if such words have this share of the probability


@dataclass(frozen=True)
class Completion:
    text: str  # exactly what to insert, with any spaces
    confidence: float  # the chance that all of it is right


def complete(bundle: Bundle, before: str, after: str, request: CompleteRequest) -> Completion:
    *_, longest = word_by_word(bundle, before, after, request)
    return longest


def word_by_word(bundle: Bundle, before: str, after: str, request: CompleteRequest) -> Iterator[Completion]:
    """The first word as soon as it is known, and then each longer suggestion. A mistake is raised at once."""
    check_text(before)
    check_text(after)
    return _suggestions(Completer(bundle), before, after, request.max_words)


class Completer:
    """One request's model. Its words share a KV cache, and nothing in it outlives the request."""

    def __init__(self, bundle: Bundle) -> None:
        check_lm_head(bundle)
        self.bundle, self.next_tokens = bundle, NextTokens(bundle.causal_half() or bundle)

    def evidence(self, caret: Caret) -> Evidence:
        """What the model makes of the word at the caret. Its `caret` says which letters it took to be that word's."""
        tokenizer = self.next_tokens.bundle.tokenizer
        if tokenizer.unknown_characters(caret.stem) or len(tokenizer.encode_piece(f" {caret.stem}")) > LONGEST:
            caret = caret.past(caret.stem)  # the model couldn't write these letters again
        if inside := caret.inside_word():
            proposal = Search(self.next_tokens, inside).run(None)
            total = sum(word.probability for word in proposal.words)
            if total > ONE_WORD * proposal.total or not (inside.stem[-1] + inside.ending[0]).isalnum():  # an apostrophe
                return Evidence(inside, replace(proposal, total=total or proposal.total))
        reading = encoder_reading(self.bundle, caret)
        proposal = Search(self.next_tokens, caret).run(reading)
        if reading is None:
            return Evidence(caret, proposal)
        return Evidence(caret, proposal, [reading.of(word.text) for word in proposal.words], reading.total)

    def words(self, caret: Caret) -> tuple[Caret, list[Ranked]]:
        evidence = self.evidence(caret)
        return evidence.caret, rank(self.bundle, evidence)

    def first_word(self, caret: Caret) -> tuple[Caret, Ranked | None]:
        """The likeliest that adds something. If the typed word is whole, that may be the one after it."""
        caret, ranked = self.words(caret)
        longer = next((each for each in ranked if caret.missing(each.word)), None)
        if not ranked or longer is ranked[0]:
            return caret, longer
        if caret.ending:
            return caret, None
        whole = ranked[0].probability - ranked[0].joins
        if longer and longer.probability >= whole:
            return caret, longer
        past, following = self.words(caret.past(caret.stem))
        if not following or (longer and longer.probability >= whole * following[0].probability):
            return caret, longer
        return past, Ranked(following[0].word, whole * following[0].probability, whole * following[0].joins)


def _suggestions(completer: Completer, before: str, after: str, max_words: int) -> Iterator[Completion]:
    caret, best = completer.first_word(Caret.at(before, after))
    if best is None:
        yield Completion("", 0.0)
        return
    text, confidence = caret.missing(best.word), best.probability
    yield Completion(text if caret.ending else joined(before, text, after), confidence)

    for _ in range(max_words - 1):
        confidence *= 1 - best.joins / max(best.probability, 1e-30)  # that it is right, and that more is missing
        if confidence < SHOW_AT or caret.ending or ends_sentence(before[-20:] + text):
            return
        caret, ranked = completer.words(caret.past(best.word))
        if not ranked or ranked[0].probability < SURE or confidence * ranked[0].probability < SHOW_AT:
            return
        best = ranked[0]
        text, confidence = text + best.word, confidence * best.probability
        yield Completion(joined(before, text, after), confidence)
