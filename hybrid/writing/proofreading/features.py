"""The two heads of proofreading, and what they are told of a word and a candidate.

Untrained, both follow Bayes' rule: the odds of the slip, times how much better the candidate fits than the word.
"""

import math

import regex

from hybrid.text.english.lexicon import FREQUENT, RARE, UNKNOWN, english
from hybrid.text.english.mistakes import is_known_misspelling
from hybrid.text.english.prose import Sentence, Word
from hybrid.writing.heads import Head
from hybrid.writing.proofreading.candidates import NATS, Candidate
from hybrid.writing.proofreading.reading import Glance, Reading

SUSPECT = Head(
    "proofread.suspect",
    {"odds": 1.0, "denser": 1.0, "known": 4.0, "unknown": 4.0, "more frequent": NATS, "seen": 6.0}
    | {"known, doubt": 0.7, "known, glance": 0.7, "unknown, glance": 0.3},
    ranks=True,
)
MEND = Head(
    "proofread.mend",
    {"odds": 1.0, "denser": 1.0, "known": 2.0, "unknown": 4.0, "known, gain": 1.0, "unknown, gain": 0.7},
    ranks=True,
)

FLOOR = -16.0  # nats, below which a model's probabilities say little
FAMILIES = {
    "apostrophe": ("contraction", "possessive", "misplaced apostrophe", "added apostrophe"),
    "confusion": ("often_confused", "confused", "misspelt"),
    "agreement": ("agreement", "dropped s", "added s"),
    "form": ("verb_forms", "dropped ed", "other ending"),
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
        own = {"frequency": frequency(typed), "candidate's frequency": candidate.frequency, "odds": candidate.log_odds}
        own["capital"] = spelling != typed
        return shared | {"known": 1.0, family(candidate): 1.0} | _under("known", own)
    others = regex.findall(r"(?<![\w'])\p{Ll}[\w']*", f"{sentence.text[: word.start]} {sentence.text[word.end :]}")
    halves = (min(frequency(typed[:at]), frequency(typed[at:])) for at in range(3, len(typed) - 2))
    own = {
        "candidate's frequency": candidate.frequency,
        "odds": candidate.log_odds,
        "rare": frequency(typed) > UNKNOWN,
        "listed": is_known_misspelling(typed),
        "length": math.log(len(typed)),
        "capital": spelling != typed,
        "before a capital": spelling != typed and sentence.text[word.end :][1:2].isupper(),
        "repeated": typed in others,
        "unknown neighbours": sum(frequency(each.rstrip("'")) == UNKNOWN for each in others) / (len(others) + 2),
        "compound": max(halves, default=UNKNOWN) > FREQUENT,
        "derived": frequency(AFFIX.sub("", typed, count=1)) > FREQUENT - 1,
        "several": candidate.kind == "several",
        "two words": " " in candidate.word,
    }
    return shared | {"unknown": 1.0} | _under("unknown", own)


def of_frequency(sentence: Sentence, word: Word, candidate: Candidate) -> dict[str, float]:
    """In place of a glance, for a model that has no masked-language head."""
    return {"more frequent": candidate.frequency - english().frequency(sentence.spelling(word).lower())}


def of_glance(known: bool, glance: Glance) -> dict[str, float]:
    own = {
        "doubt": glance.doubt,
        "strong doubt": max(glance.doubt, -5.0) + 5,
        "glance": max(glance.logprob, FLOOR),
        "tokens": min(glance.tokens, 4) - 1,
        "candidate's tokens": min(glance.candidate_tokens, 4) - 1,
    }
    return {"seen": 1.0} | _under("known" if known else "unknown", own)


def of_reading(known: bool, candidate: Candidate, reading: Reading) -> dict[str, float]:
    word, other = sum(reading.word), sum(reading.candidate)
    gain = min(max(other - word, FLOOR), -FLOOR)
    own = {
        "gain": gain,
        "fit": max(other, FLOOR),
        "first token's fit": max(reading.candidate[0], FLOOR),
        "word's first token": max(reading.word[0], FLOOR),
        "longer": len(reading.candidate) > len(reading.word),
        "shorter": len(reading.candidate) < len(reading.word),
        "shared": reading.shared > 0,
    }
    by_family = _under(family(candidate), {"gain": gain, "fit": own["fit"]}) if known else {}
    return _under("known" if known else "unknown", own) | by_family


def family(candidate: Candidate) -> str:
    return next((name for name, kinds in FAMILIES.items() if candidate.kind in kinds), "letters")


def _under(group: str, features: dict[str, float]) -> dict[str, float]:
    return {f"{group}, {name}": float(value) for name, value in features.items()}
