"""How a word may come out wrong, and how often. Training draws slips from this, and proofreading runs it backwards."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import permutations

from hybrid.text.english.lexicon import FREQUENT, RARE, english, word_list

# For each kind of slip, the odds that a hurried writer makes one particular slip of that kind. These are estimates,
# which add up to about one slip in a hundred words. Training learns a correction to each.
ODDS = {
    "contraction": 5e-2,  # dont
    "possessive": 4e-2,  # the dogs bowl
    "misspelt": 5e-3,  # definately
    "often_confused": 2e-2,  # taller then
    "confused": 1.5e-3,  # a peace of cake
    "mistyped": 3e-4,  # form the start
    "agreement": 2e-3,  # they was
    "verb_forms": 5e-4,  # has went
    "misplaced apostrophe": 5e-3,  # the childrens' toys
    "added apostrophe": 1e-3,  # two apple's
    "dropped s": 2.5e-3,  # she walk
    "added s": 4e-4,  # they walks
    "dropped ed": 2.5e-3,  # is suppose to
    "dropped ly": 2e-3,  # drives careful
    "other ending": 2e-4,  # is walk home
    "homophone": 1e-4,  # the kitchen sync
    "undoubled": 2e-3,  # stoped
    "by sound": 6e-4,  # nashun
    "doubled": 1e-4,  # untill
    "vowel": 1e-4,  # seperate
    "dropped letter": 2e-4,  # leter
    "swapped letters": 1.5e-4,  # lettre
    "near key": 1e-5,  # lettwr
    "extra key": 6e-6,  # lettesr
    "first letter": 1e-5,  # etter
    "stray letter": 1e-6,  # lettmr
    "dropped space": 5e-5,  # ofthe
}
LISTED = "mistyped", "verb_forms", "confused", "agreement", "misspelt", "often_confused"  # the likeliest last

VOWELS = "aeiou"
KEYBOARD = "qwertyuiop", "asdfghjkl", "zxcvbnm"
KEYS = {key: (row, column + row / 2) for row, keys in enumerate(KEYBOARD) for column, key in enumerate(keys)}
NEAR_KEYS = {
    key: [other for other, (y, x) in KEYS.items() if other != key and abs(y - row) <= 1 and abs(x - column) <= 1]
    for key, (row, column) in KEYS.items()
}

# Letters, and what is written for them by someone who spells by ear.
BY_SOUND = [
    (re.compile(letters), written.split("|"))
    for letters, written in {
        "ie": "ei|ee",
        "ei": "ie|ee",
        "ea": "ee|e",
        "ee": "ea|ie",
        "ai": "ia|a",
        "au": "ua|o",
        "ua": "au|a",
        "ou": "o|u|ow",
        "oo": "u",
        "oa": "o",
        r"(?<=..)a(?=n[ct]|bl|r[ys]?$|te)": "e|i",
        r"(?<=..)e(?=n[ct]|r[ys]?$)": "a",
        r"(?<=..)i(?=bl|t[ey])": "a|e",
        r"(?<=..)o(?=rs?$)": "e",
        r"(?<=..)e(?=ly|ment|ful|less|r[aeiy]|$)": "",
        r"(?<=..[^aeiou])(?=ing|able|ment|ly$)": "e",
        r"(?<=..)al(?=ly)": "",
        r"(?<=..)le$": "el|al",
        r"(?<=ful)$": "l",
        r"(?<=.)i(?=e[sd]$|ly|ness|er|est)": "y",
        r"(?<=..)ies$": "ys",
        r"(?<=..)y$": "ey|ie",
        r"(?<=.)y(?=.)": "i",
        r"c(?=[eiy])": "s",
        r"(?<=.)s(?=[eiy])": "c|z",
        r"(?<=[sx])c|c(?=[kq])|(?<=[wrcg])h|^[kw](?=[nr])|(?<=m)[bn]$|(?<=g)u|d(?=g)|t(?=ch)": "",
        "ph": "f",
        "ght": "t|gth",
        r"[tc]i(?=on|al|ous|ent)": "si|ci|ti|sh",
        r"si(?=on)": "ti",
        r"[ie]ous": "ous|us",
        r"^de": "di",
        r"^di": "de",
        r"^e(?=[nmf])": "i",
    }.items()
]


@cache
def listed() -> dict[str, dict[str, str]]:
    """For each word of the lists, what may be typed for it, with the kind of each slip."""
    slips: dict[str, dict[str, str]] = defaultdict(dict)
    for kind in LISTED:
        for entry in word_list(kind):
            meant, _, typed = entry.replace("_", " ").partition(">")
            pairs = [(meant, each) for each in typed.split(",")] if typed else permutations(meant.split("/"), 2)
            for right, wrong in pairs:
                slips[right][wrong] = kind
    for word in word_list("contractions"):
        slips[word][word.replace("'", "")] = "contraction"
    return dict(slips)


@cache
def listed_backwards() -> dict[str, dict[str, str]]:
    """For each slip of the lists, what may have been meant."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for meant, slips in listed().items():
        for typed, kind in slips.items():
            meanings[typed][meant] = kind
    return dict(meanings)


def is_known_misspelling(word: str) -> bool:
    """Whether it is a listed slip and no word, as "dont" and "recieve" are."""
    return word in listed_backwards() and english().frequency(word) <= RARE


def slips_of(word: str) -> dict[str, str]:
    """All that one slip can make of a word in lower case, with the likeliest kind of slip that does."""
    slips = dict(_letter_slips(word)) | dict(grammar_slips(word)) | listed().get(word, {})
    slips.pop(word, None)
    return slips


def _letter_slips(word: str) -> Iterator[tuple[str, str]]:
    """The likeliest come last."""
    if len(word) < 3:
        return
    cuts = [(word[:at], word[at], word[at + 1 :]) for at in range(1, len(word))]
    openings = ["", *NEAR_KEYS.get(word[0], ())]
    yield from ((opening + word[1:], "first letter") for opening in openings)
    yield word[1] + word[0] + word[2:], "first letter"
    for before, letter, after in cuts:
        for key in NEAR_KEYS.get(letter, ()):
            yield before + key + letter + after, "extra key"
            yield before + letter + key + after, "extra key"
            yield before + key + after, "near key"
    yield from ((before + after[0] + letter + after[1:], "swapped letters") for before, letter, after in cuts[:-1])
    yield from ((before + after, "dropped letter") for before, _, after in cuts)
    if len(word) < 5:  # everyone can spell these
        return
    for before, letter, after in cuts:
        if letter in VOWELS and after:
            yield from ((before + vowel + after, "vowel") for vowel in VOWELS)
        elif letter.isalpha() and letter not in (before[-1], after[:1]):
            yield before + letter + letter + after, "doubled"
    for letters, spellings in BY_SOUND:
        for found in letters.finditer(word):
            yield from ((word[: found.start()] + each + word[found.end() :], "by sound") for each in spellings)
    yield from ((before + after, "undoubled") for before, letter, after in cuts if letter == before[-1])


def grammar_slips(word: str) -> Iterator[tuple[str, str]]:
    """Slips of endings and apostrophes."""
    if word.endswith(("'s", "s'")) and word not in word_list("contractions"):
        bare = word.replace("'", "")
        yield bare, "possessive"
        yield bare + "'" if word.endswith("'s") else bare[:-1] + "'s", "misplaced apostrophe"
    if "'" in word:
        return
    yield from ((each, "dropped ly") for each in (word[:-2], word[:-3] + "y", word[:-1] + "e") if adverb(each) == word)
    for stem, ending in _stems(word):
        forms = inflections(stem)
        if ending == "s":
            yield stem + "'s", "added apostrophe"
        for other, form in forms.items():
            kind = {("s", ""): "dropped s", ("", "s"): "added s", ("ed", ""): "dropped ed"}.get((ending, other))
            if other != ending:
                yield form, kind or "other ending"


def inflections(stem: str) -> dict[str, str]:
    """Its regular forms that are words, by their endings. The ending of the stem itself is empty."""
    consonant_y = re.search("[^aeiou]y$", stem)
    hissing = stem.endswith(("s", "x", "z", "ch", "sh", "o"))
    spellings = {
        "s": [stem[:-1] + "ies"] if consonant_y else [stem + "s", stem + "es"] if hissing else [stem + "s"],
        "ed": [stem[:-1] + "ied"] if consonant_y else [stem + stem[-1] + "ed", stem.removesuffix("e") + "ed"],
        "ing": [stem + stem[-1] + "ing", stem.removesuffix("e") + "ing", stem + "ing"],
    }
    frequency, forms = english().frequency, {"": stem}
    for ending, each in spellings.items():
        # "Butted" is no form of "but", and it is far too rare to be.
        if frequency(form := max(each, key=frequency)) > max(RARE, frequency(stem) - 2.5):
            forms[ending] = form
    return forms


def adverb(word: str) -> str | None:
    """Its form with -ly, if both are in common use."""
    form = re.sub(r"(?<=[^aeiou])y$", "i", re.sub(r"(?<=[bp])le$", "", word)) + "ly"
    return form if len(word) > 2 and min(map(english().frequency, (word, form))) >= FREQUENT - 1 else None


def _stems(word: str) -> Iterator[tuple[str, str]]:
    """Each stem that the word is a form of, with the ending."""
    if len(word) > 1:
        yield word, ""
    for ending in ("s", "ed", "ing"):
        cut = word.removesuffix(ending)
        if cut != word and len(cut) > 1:
            for stem in dict.fromkeys([cut, cut + "e", cut[:-1], cut.removesuffix("e")[:-1] + "y"]):
                is_word = len(stem) > 1 and english().frequency(stem) >= min(FREQUENT, english().frequency(word) - 1)
                if is_word and stem in english().frequencies and inflections(stem).get(ending) == word:
                    yield stem, ending


def relatives(word: str) -> list[str]:
    """The words that differ from it only in an ending or an apostrophe."""
    bare = word.replace("'", "")
    stems = [stem for each in dict.fromkeys([bare, word.removesuffix("'s")]) for stem, _ in _stems(each)]
    forms = [form for stem in stems for form in inflections(stem).values()]
    possessives = [bare[:-1] + "'s", bare + "'"] if bare.endswith("s") and len(bare) > 3 else []
    return [*forms, *possessives, *filter(None, [adverb(word)])]
