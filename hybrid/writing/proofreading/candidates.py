"""What a writer may have meant by a word, before any context is read."""

import math
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from hybrid.text.english.lexicon import FREQUENT, RARE, UNKNOWN, american, english, near, word_list
from hybrid.text.english.mistakes import ODDS, listed_backwards, relatives, slips_of

MOST = 14  # candidates for one word
NEAREST = 20  # of the words near a misspelling, those whose slips are worked out
SECOND_SLIP = 30  # a word with one slip in it is so many times as likely to have another
SLANG = 5  # letters, up to which an informal word such as "gonna" is accepted but never offered
# By the kind of slip, how frequent a candidate must be when what was typed is a word too.
LEAST_USUAL = {"stray letter": FREQUENT + 1, "homophone": FREQUENT - 1, "several": math.inf}
NATS = math.log(10)  # in one step of the Zipf scale


class Candidate(NamedTuple):
    word: str  # in lower case
    kind: str  # of slip: a key of ODDS, or "several"
    log_odds: float  # that the writer types what they did, if they meant this
    frequency: float

    @property
    def weight(self) -> float:
        return self.log_odds + NATS * self.frequency


@lru_cache(maxsize=2**15)
def candidates(typed: str, own_words: frozenset[str] = frozenset()) -> tuple[Candidate, ...]:
    """The likeliest first. `own_words` are the writer's, which the lexicon lacks."""
    lexicon = english()
    frequency, meanings = lexicon.frequency(typed), listed_backwards().get(typed, {})
    if typed.removesuffix("'s") in own_words or typed in word_list("informal") or typed in word_list("foreign"):
        return ()
    words = [*relatives(typed), *lexicon.spelt_like(typed, 1, frequency >= FREQUENT)]
    if frequency <= RARE:
        words += _further(typed) + near(typed, sorted(own_words), 2)
    homophones = _homophones(typed) if frequency > RARE else []

    found = {word: Candidate(word, kind, math.log(ODDS[kind]), _frequency(word)) for word, kind in meanings.items()}
    for word in dict.fromkeys(words + homophones):
        is_variant = frequency > UNKNOWN and american(word) == american(typed)
        is_slang = len(word) <= SLANG and word in word_list("informal")
        if word not in found and word != typed and not (is_variant or is_slang):
            usual = FREQUENT if word in own_words else _frequency(word)
            kind, odds = _explain(word, typed)
            if word in homophones and odds < ODDS["homophone"]:
                kind, odds = "homophone", ODDS["homophone"]
            if usual > UNKNOWN and (frequency <= RARE or usual >= LEAST_USUAL.get(kind, UNKNOWN)):
                found[word] = Candidate(word, kind, math.log(odds), usual)
    for first, second in _halves(typed) if frequency == UNKNOWN else ():
        both = f"{first} {second}"
        found.setdefault(both, Candidate(both, "dropped space", math.log(ODDS["dropped space"]), _frequency(both)))
    return tuple(sorted(found.values(), key=lambda each: (-each.weight, each.word))[:MOST])


def _further(typed: str) -> list[str]:
    """Words that are two or three edits away, or sound the same."""
    lexicon = english()
    alike = [word for word in lexicon.sounding_like(typed) if OSA.distance(word, typed) <= len(typed) // 2 + 1]
    words = dict.fromkeys([*alike, *lexicon.spelt_like(typed, min(3, (len(typed) + 2) // 3))])
    return sorted(words, key=lambda word: 2 * OSA.distance(word, typed) - 2 * (word in alike) - _frequency(word))[
        :NEAREST
    ]


def _homophones(typed: str) -> list[str]:
    """Words with the same consonants and nearly the same letters. A sound's code leaves out the vowels."""
    return [word for word in english().sounding_like(typed) if OSA.distance(word, typed) <= min(3, len(typed) // 2)]


def _explain(meant: str, typed: str) -> tuple[str, float]:
    """The kind of slip that turns the one into the other, and its odds."""
    slips, edits = slips_of(meant), OSA.distance(meant, typed)
    if typed in slips:
        return slips[typed], ODDS[slips[typed]]
    if edits == 1:
        return "stray letter", ODDS["stray letter"]
    # Two slips meet halfway. The second is taken to be as likely as its reverse.
    back = slips_of(typed) if english().frequency(typed) <= RARE else {}
    paths = [ODDS[slips[halfway]] * ODDS[back[halfway]] * SECOND_SLIP for halfway in slips.keys() & back.keys()]
    if meant in english().sounding_like(typed):
        paths.append(ODDS["by sound"] * (ODDS["by sound"] * SECOND_SLIP) ** edits)
    return "several", max([*paths, ODDS["near key"] * (ODDS["near key"] * SECOND_SLIP) ** (edits - 1)])


def _halves(typed: str) -> list[tuple[str, str]]:
    cuts = [(typed[:at], typed[at:]) for at in range(1, len(typed))]
    return [cut for cut in cuts if all(_frequency(half) > FREQUENT + 1 and (half[1:] or half == "a") for half in cut)]


def _frequency(words: str) -> float:
    """Of a word, or of two by chance."""
    each = [english().frequency(word) for word in words.split()]
    return each[0] if len(each) == 1 else max(RARE, sum(each) - 9)
