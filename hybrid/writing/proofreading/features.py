"""The two heads of proofreading, and what they are told of a word and a candidate.

Untrained, both follow Bayes' rule: the odds of the slip, times how much better the candidate fits than the word.
"""

import math

import regex

from hybrid.text.english.lexicon import FREQUENT, RARE, UNKNOWN, english
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.english.prose import Sentence, Word
from hybrid.writing.heads import Head
from hybrid.writing.proofreading.candidates import NATS, Candidate, candidates
from hybrid.writing.proofreading.reading import Glance, Onward, Reading

SUSPECT = Head(
    "proofread.suspect",
    {"odds": 1.0, "denser": 1.0, "known": 4.0, "unknown": 4.0, "more frequent": NATS, "possessive": -2.0}
    # A model tends to copy what it sees, so its doubts count for more than they say.
    | {"known, seen": 3.0, "known, doubt": 0.8, "known, glance": 0.8, "known, fewer tokens": 3.0}
    | {"known, no glance": -4.0, "unknown, seen": 9.0, "unknown, glance": 0.4, "unknown, fewer tokens": 1.0},
    ranks=True,
)
MEND = Head(
    "proofread.mend",
    # A model has met slips in its training, so it takes them for likelier than they are in text that is right.
    {"odds": 1.0, "denser": 1.0, "known": 2.0, "unknown": 5.0, "unknown, listed": 4.0}
    | {"known, gain": 1.0, "unknown, gain": 0.7, "uneven, gain": 0.3, "onward, word": 0.7, "onward, after": 0.7},
    ranks=True,
)

BOUND = 16.0  # nats, beyond which a model's probabilities say little
FAMILIES = {
    "apostrophe": ("contraction", "misplaced apostrophe", "added apostrophe"),
    "possessive": ("possessive",),
    "confusion": ("often_confused", "confused", "misspelt"),
    "agreement": ("agreement", "dropped s", "added s"),
    "form": ("verb_forms", "dropped ed", "dropped ly", "other ending"),
}
AFFIX = regex.compile(
    r"^(?:un|re|de|pre|non|sub|mis|co|anti|semi|multi|micro|over|under|inter)(?=.{4})"
    r"|(?<=.{4})(?:s|y|ish|ness|less|able|ers?|ify|ize|ist|ism|esque|like)$"
)


def of_spelling(sentence: Sentence, word: Word, candidate: Candidate) -> dict[str, float]:
    """What needs no model. A word of the lexicon and an unknown one are judged by weights of their own."""
    spelling = sentence.spelling(word)
    typed, frequency = spelling.lower(), english().frequency
    shared = {"odds": candidate.log_odds}
    if frequency(typed) > RARE:
        own = {"frequency": frequency(typed), "candidate's frequency": candidate.frequency}
        own |= {candidate.kind: 1.0, "length": math.log(len(typed))}
        return shared | {"known": 1.0, _family(candidate): 1.0} | _under("known", own)
    others = regex.findall(r"(?<![\w'])\p{Ll}[\w']*", f"{sentence.text[: word.start]} {sentence.text[word.end :]}")
    halves = (min(frequency(typed[:at]), frequency(typed[at:])) for at in range(3, len(typed) - 2))
    own = {
        "candidate's frequency": candidate.frequency,
        "rare": frequency(typed) > UNKNOWN,
        "listed": is_known_misspelling(typed),
        "length": math.log(len(typed)),
        "capital": spelling != typed,
        "repeated": typed in others,
        "unknown neighbours": sum(map(_is_jargon, others)) / (len(others) + 2),
        "compound": max(halves, default=UNKNOWN) > FREQUENT,
        "derived": frequency(AFFIX.sub("", typed, count=1)) > FREQUENT - 1,
        candidate.kind: 1.0,
    }
    return shared | {"unknown": 1.0} | _under("unknown", own)


def of_frequency(sentence: Sentence, word: Word, candidate: Candidate) -> dict[str, float]:
    """In place of a glance, for a model that has no masked-language head."""
    return {"more frequent": candidate.frequency - english().frequency(sentence.spelling(word).lower())}


def of_glance(known: bool, glance: Glance) -> dict[str, float]:
    own = {
        "seen": 1.0,
        "doubt": glance.doubt,
        "no glance": glance.logprob is None,
        "glance": _bounded(glance.logprob or 0.0),
        "fewer tokens": min(glance.tokens, 4) - min(glance.candidate_tokens, 4),
    }
    return _under("known" if known else "unknown", own)


def of_reading(known: bool, reading: Reading, onward: Onward | None) -> dict[str, float]:
    """`onward` is for a word that has more or fewer tokens than one of its candidates."""
    word, candidate = sum(reading.word), sum(reading.candidate)
    hidden = {"gain": _bounded(candidate - word), "fit": _bounded(candidate)}
    if onward is None:
        return _under("known" if known else "unknown", hidden)
    causal = {
        "read": 1.0,
        "word": _bounded(onward.candidate - onward.word),
        "after": _bounded(sum(onward.gains)),
    }
    return _under("uneven", hidden) | _under("onward", causal)


def _is_jargon(word: str) -> bool:
    """Whether it is unknown, and no plain slip for a common word. A careless writer's other slips excuse nothing."""
    word = word.rstrip("'")
    return english().frequency(word) == UNKNOWN and not any(
        each.kind != "several" and each.frequency >= FREQUENT for each in candidates(word)
    )


def _family(candidate: Candidate) -> str:
    return next((name for name, kinds in FAMILIES.items() if candidate.kind in kinds), "letters")


def _bounded(nats: float) -> float:
    return min(max(nats, -BOUND), BOUND)


def _under(group: str, features: dict[str, float]) -> dict[str, float]:
    return {f"{group}, {name}": float(value) for name, value in features.items()}
