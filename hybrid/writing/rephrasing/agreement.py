"""What an offer must share with the words that it replaces: names, numbers, negation, case and the article before.

A model ranks the offers. These few things are checked, because a writer may not notice when one of them is lost.
"""

import re

import regex

from hybrid.text.segmentation import spaced_words
from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import Tokenizer
from hybrid.writing.rephrasing.likeness import FUNCTION_WORDS, WORD, stem, words_of
from hybrid.writing.rephrasing.selection import EDGES, Selection

_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_LARGER = "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand"
NUMBERS = {word: str(value) for value, word in enumerate(_NUMBERS.split()) if word != "one"}  # which is a pronoun too
NUMBERS |= {word: word for word in (*_LARGER.split(), "million", "billion", "trillion", "half", "twice")}

# Code, addresses, and the signs of numbers.
VERBATIM = regex.compile(r"`[^`]+`|\S*(?:\w[@_]\w|://|[a-z]{2}\.[a-z]{2})\S*\w|[\p{Sc}%]|(?<!\w)-\d")
NEGATION = re.compile(r"\b(not|no|never|none|nobody|nothing|nowhere|neither|cannot|without|unable)\b|n't\b")
IMPLIED_NEGATION = re.compile(
    r"\b(un(?!der|til|i[tqvo])\w{3,}|non\w+|dis(?:lik|agr|app|hon|sat|reg)\w+|i[ml]{2}[aeo]\w{3,}|impo(?:ss|l)\w+|"
    r"in(?:ad|ac|suf|corr|comp|cap|eff|ex|val|vis)\w+|\w{3,}less|fail\w*|lack\w*|refus\w+|declin\w+|avoid\w*|"
    r"hardly|barely|scarcely|reluctant|absent|silent|yet to)\b"
)
OPPOSING_PREFIXES = "un", "in", "im", "il", "ir", "dis", "non", "non-", "mis"
VOWEL_SOUND = re.compile(r"(?!uni[^nm]|unanim|u[bkrst][aeiou]|eu|onc?e\b)[aeiou]|hour|hono|honest|heir|8|1[18]\b")
PERSONS = "i me my mine myself", "we us our ours ourselves", "he him his himself", "she her hers herself"
PRONOUNS = frozenset(" ".join(PERSONS).split()) | {"you", "your", "they", "them", "their"}
PAIRS = "()", "[]", "{}", "“”"


class Agreement:
    def __init__(self, selection: Selection, tokenizer: Tokenizer) -> None:
        self.selection, self.words = selection, words_of(selection.words)
        self.names = _names(selection, tokenizer)
        self.numbers = _numbers(selection.words)
        self.verbatim = VERBATIM.findall(selection.words)
        whole = {part for each in (*self.names, *self.verbatim) for part in words_of(each)}
        self.kept = whole | {word for word in self.words if _numbers(word)}  # in lower case
        near = {_bare(word) for word in words_of(selection.near(right=0).holding(selection.words))}
        self.strangers = {word for person in map(str.split, PERSONS) if near.isdisjoint(person) for word in person}

    @property
    def leaves_nothing(self) -> bool:
        """Whether the selection has only words that must be kept."""
        return self.kept.issuperset(self.words)

    def fitted(self, offer: str) -> str | None:
        """The offer as it would stand in the text, or None if it can't."""
        offer = _without_ending(" ".join(offer.split()), self.selection.words)
        if not WORD.search(offer) or self._adds_a_name(offer):
            return None
        offer = self._cased(offer)
        return offer if self._differs(offer) and self._keeps_facts(offer) and self._joins(offer) else None

    def _adds_a_name(self, offer: str) -> bool:
        if _is_shouted(self.selection.words, self.names) or _is_heading(self.selection):
            return False
        words = [_bare(word) for word in WORD.findall(offer)]
        if self.selection.opens_sentence or words[0].lower() in FUNCTION_WORDS:
            words = words[1:]
        return any(word[:1].isupper() and word.lower() not in {*map(_bare, self.words), "i"} for word in words)

    def _cased(self, offer: str) -> str:
        original = self.selection.words
        offer = offer.replace("'", "’") if "’" in self.selection.holding(original) else offer.replace("’", "'")
        first = next(iter(WORD.findall(offer)), "")
        if _is_shouted(original, self.names):
            return offer.upper()
        if _is_heading(self.selection):
            offer = " ".join(word if word in FUNCTION_WORDS else _capital(word) for word in offer.split())
            return _capital(offer) if self.selection.opens_sentence else offer
        if original[0].isupper() and self.selection.opens_sentence:
            return _capital(offer)
        is_name = _bare(first) in self.names or _bare(first) == "I" or not first.istitle()
        return offer if is_name else offer[0].lower() + offer[1:]

    def _differs(self, offer: str) -> bool:
        """By more than punctuation, case, or the form of a lone word."""
        words = words_of(offer)
        if self.selection.is_word and len(self.words) == 1:
            return stem(self.words[0]) not in map(stem, words)
        return "".join(words) != "".join(self.words)

    def _keeps_facts(self, offer: str) -> bool:
        original, words = self.selection.words, words_of(offer)
        if _numbers(offer) != self.numbers or VERBATIM.findall(offer) != self.verbatim:
            return False
        if not self.names.issubset(map(_bare, WORD.findall(offer))):
            return False
        if not self.strangers.isdisjoint(map(_bare, words)):
            return False
        if any(_are_opposites(word, own) for word in words for own in self.words if word not in self.words):
            return _is_negated(offer) != _is_negated(original)  # "not happy" may become "unhappy"
        return _has_negations_of(original, offer) and _has_negations_of(offer, original)

    def _joins(self, offer: str) -> bool:
        """Whether it fits the words on either side, and leaves the sentence's punctuation whole."""
        near, original = self.selection.near(1, 1), self.selection.words
        if _sentence_ends(offer) > _sentence_ends(original) or _open_marks(offer) != _open_marks(original):
            return False
        if regex.search(r"[^\w\s,;:.!?'’\"“”()\-–—%]", "".join(set(offer) - set(original))):
            return False
        return _faults(near.holding(offer)) <= _faults(near.holding(original))


def _names(selection: Selection, tokenizer: Tokenizer) -> set[str]:
    """Words with a capital that their place doesn't explain. In a heading or a first word, the vocabulary tells."""
    found = list(WORD.finditer(selection.words))
    if selection.words.isupper() and (found[1:] or len(selection.words) > 4):
        return set()
    names = set()
    for each in found:
        word = _bare(each[0])
        if word == "I" or word == word.lower():
            continue
        before = selection.before + selection.words[: each.start()]
        is_explained = word.istitle() and (_is_heading(selection) or Selection(before, word, "").opens_sentence)
        capital, lower = map(len, tokenizer.encode([f" {word}", f" {word.lower()}"]))
        is_rare = capital == lower > 1 and not selection.is_word  # a rare word that is kept does no harm
        elsewhere = regex.search(rf"[\p{{Ll}},] {regex.escape(word)}\b", f"{selection.before}\n{selection.after}")
        is_common = word.lower() in FUNCTION_WORDS
        if not is_explained or (not is_common and (capital < lower or is_rare or elsewhere)):
            names.add(word)
    return names


def _is_heading(selection: Selection) -> bool:
    """Whether its line has three words or more, is in title case, and is no sentence."""
    line = selection.before.rpartition("\n")[2] + selection.words + selection.after.partition("\n")[0]
    words = [word for word in WORD.findall(line) if word not in FUNCTION_WORDS and word.isalpha()]
    return len(words) > 2 and all(map(str.istitle, words)) and not ends_sentence(line)


def _is_shouted(words: str, names: set[str]) -> bool:
    return words.isupper() and len(words) > 1 and not names


def _bare(word: str) -> str:
    return re.split("['’]", word)[0]


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _numbers(text: str) -> set[str]:
    return {NUMBERS.get(word, word) for word in words_of(text) if word in NUMBERS or any(map(str.isdigit, word))}


def _without_ending(offer: str, original: str) -> str:
    """Without the punctuation at its ends, but for a bracket or a quotation mark that closes one of its own."""
    _, words, ending = EDGES.findall(offer)[0]
    return str(words + ending[:1] if _open_marks(words) != _open_marks(original) else words)


def _open_marks(text: str) -> list[int]:
    return [text.count('"') % 2, *(text.count(opening) - text.count(closing) for opening, closing in map(tuple, PAIRS))]


def _sentence_ends(text: str) -> int:
    return sum(map(ends_sentence, spaced_words(text)))


def _are_opposites(word: str, other: str) -> bool:
    short, long = sorted((word, other), key=len)
    prefixed = len(short) > 3 and any(long == prefix + short for prefix in OPPOSING_PREFIXES)
    return prefixed or (short.endswith("ful") and long == short.removesuffix("ful") + "less")


def _is_negated(text: str) -> bool:
    return bool(NEGATION.search(" ".join(words_of(text))))


def _has_negations_of(text: str, other: str) -> bool:
    """Whether `other` has as many negations as `text` has plain ones. "Failed to" may stand for "didn't"."""
    text, other = " ".join(words_of(text)), " ".join(words_of(other))
    implied = set(IMPLIED_NEGATION.findall(other)) - set(IMPLIED_NEGATION.findall(text)) - {"unable"}
    return len(NEGATION.findall(text)) <= len(NEGATION.findall(other)) + len(implied)


def _faults(text: str) -> int:
    """How many words are doubled, and how many articles don't suit the next word."""
    text = text.lower()
    articles = re.findall(r"(?<![\w'’-])(an?) (?=[\"“'‘(]?(\w+))", text)
    wrong = sum((article == "an") != bool(VOWEL_SOUND.match(word)) for article, word in articles)
    return wrong + len(re.findall(r"\b(\w+) (?=\1\b)|\b(?:an?|the) (?=(?:an?|the) )", text))
