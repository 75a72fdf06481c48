"""Which words English has, how frequent they are, and which are spelt or sound nearly alike."""

import math
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from importlib.resources import files

from jellyfish import metaphone
from rapidfuzz import process
from rapidfuzz.distance import OSA
from spellchecker import SpellChecker

# Frequencies are on the Zipf scale: log10 of a word's uses in a billion words. "The" has 7.6, and "giraffe" 3.
UNKNOWN, RARE, FREQUENT = 0.0, 1.0, 3.5
INFORMAL = 4.0  # given to the words that no dictionary counts
CONTRACTED = 4.5  # the least that a contraction is given, for the same reason
UNCOUNTED = 50  # the count that pyspellchecker gives a dictionary's word that its subtitles lack

# Each turns a British spelling into the American one.
AMERICAN = [
    (re.compile(british), american)
    for british, american in {
        r"(?<=\w{2}[a-z])our(?=(s|ed|ing|er|ers|ite|ites|abl[ey]|ful|less|hoods?|al|ly|y)?$)": "or",
        r"(?<=\w{3}[iy])s(?=(e|es|ed|ing|er|ers|able|ations?|ational)$)": "z",
        r"(?<=\w{2}[bt])re(?=s?$)": "er",
        r"(?<=\w{2}[bt])red$": "ered",
        r"(?<=\w{3}[aeio])ll(?=(ed|ing|ers?|ors?|ous)$)": "l",
        r"(?<=\w[cft])ence(?=s?$)": "ense",
        r"(?<=\w{3}l)ogue(?=s?$)": "og",
        r"(?<=gra)mme(?=s?$)": "m",
        r"(?<=[a-z])[ao]e(?=[a-z]{3})": "e",
        r"(?<=\w{2}dg)e(?=ments?$)": "",
    }.items()
]


@cache
def word_list(name: str) -> Collection[str]:
    """The entries of a list in words.toml, in order."""
    lists = tomllib.loads(files(__package__).joinpath("words.toml").read_text("utf-8"))
    return dict.fromkeys(lists[name].split())


@cache
def _irregular() -> dict[str, str]:
    pairs = [entry.split("/") for entry in word_list("british")]
    endings = [(british, american, ending) for british, american in pairs for ending in ("", "s", "ed", "ing", "y")]
    return {_with(british, ending): _with(american, ending) for british, american, ending in endings}


def _with(word: str, ending: str) -> str:
    return (word.removesuffix("e") if ending in ("ed", "ing") else word) + ending


@lru_cache(maxsize=2**15)
def american(word: str) -> str:
    word = _irregular().get(word, word)
    for british, replacement in AMERICAN:
        word = british.sub(replacement, word)
    return word


class Lexicon:
    """Words in lower case, with straight apostrophes."""

    def __init__(self, frequencies: Mapping[str, float]) -> None:
        self.frequencies = frequencies
        self.by_sound: dict[str, list[str]] = defaultdict(list)
        self.by_length: dict[int, list[str]] = defaultdict(list)
        self.frequent_by_length: dict[int, list[str]] = defaultdict(list)
        for word, frequency in frequencies.items():
            if frequency > RARE:
                self.by_sound[metaphone(word)].append(word)
                self.by_length[len(word)].append(word)
            if frequency >= FREQUENT:
                self.frequent_by_length[len(word)].append(word)

    def frequency(self, word: str) -> float:
        """A possessive is a tenth as frequent as its noun, and so is an unlisted British spelling as the American."""
        if word in self.frequencies:
            return self.frequencies[word]
        plain = american(re.sub(r"'(s|d|ll)$|(?<=s)'$", "", word))
        return max(RARE, self.frequencies[plain] - 1) if plain in self.frequencies else UNKNOWN

    def spelt_like(self, word: str, edits: int, frequent: bool = False) -> list[str]:
        """The words within so many insertions, deletions, changes and swaps of letters."""
        by_length = self.frequent_by_length if frequent else self.by_length
        lengths = range(len(word) - edits, len(word) + edits + 1)
        return [other for length in lengths for other in near(word, by_length.get(length, ()), edits)]

    def sounding_like(self, word: str) -> list[str]:
        return self.by_sound.get(metaphone(word), [])


def near(word: str, others: Sequence[str], edits: int) -> list[str]:
    return [other for other, *_ in process.extract(word, others, scorer=OSA.distance, score_cutoff=edits, limit=None)]


@cache
def english() -> Lexicon:
    """SymSpell's list, from books, has British spellings. pyspellchecker's, from subtitles, has spoken words."""
    lines = files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt").read_text("utf-8-sig").splitlines()
    written = _zipf({word: int(count) for word, count in map(str.split, lines)})
    counts = SpellChecker("en").word_frequency.dictionary
    spoken = _zipf(counts)
    frequencies = {word: RARE if counts[word] <= UNCOUNTED else spoken[word] for word in spoken}
    frequencies = {word: each for word, each in frequencies.items() if word.isascii() and not word.endswith("'s")}
    frequencies |= {word: max(each, frequencies.get(word, RARE)) for word, each in written.items()}
    frequencies |= {word: max(CONTRACTED, spoken.get(word, RARE)) for word in word_list("contractions")}
    frequencies |= {word: INFORMAL for word in word_list("informal") if word not in frequencies}
    return Lexicon(frequencies)


def _zipf(counts: Mapping[str, int]) -> dict[str, float]:
    total = sum(counts.values())
    return {word: math.log10(count / total * 1e9) for word, count in counts.items()}
