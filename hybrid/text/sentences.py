"""Where a sentence ends, and what opens a list's item, and which words two texts share."""

import re

import regex

from hybrid.text.segmentation import spaced_words

ENDING = re.compile(r"[.!?…。！？][\"'”’»)\]]*$")
MARKS = ".!?,;:…"
TITLE = re.compile(r"\b(Mrs?|Ms|Dr|St|Prof|Fig|al|vs|[A-HJ-Z]|e\.g|i\.e)\.$")
LIST_MARKER = re.compile(r"[ \t]*([-*•–]|\d{1,2}[.)])")


def ends_sentence(text: str) -> bool:
    ending = text.rstrip()[-20:]
    return bool(ENDING.search(ending)) and not TITLE.search(ending)


def starts_with_mark(text: str) -> bool:
    """A fill before such a text needs no last mark of its own."""
    return text.startswith(tuple(MARKS))


def runs_of_four(text: str) -> list[tuple[str, ...]]:
    """Each four words in a row, in lower case. Two texts that share one have seldom done so by chance."""
    words = regex.findall(r"[\w'’]+", " ".join(spaced_words(text.lower())))  # this library's \w has vowel signs
    return [tuple(words[at : at + 4]) for at in range(len(words) - 3)]


def stems(text: str) -> list[str]:
    """The first five letters of each word that has four or more, which leaves out most endings and function words."""
    return [word[:5] for word in re.findall(r"\w{4,}", text.lower())]
