"""Mend text that was taken from printed pages, as from a PDF: its page breaks, and the words that its lines broke."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import regex

from hybrid.text.sentences import ends_sentence

Line = tuple[int, str]  # with its number

PAGE_BREAK, SOFT_HYPHEN = "\f", "\u00ad"
LONGEST_PAGE = 1000  # lines; a file may have one form feed near its start and no other
PAGE_NUMBER = regex.compile(r"\W*(?:page )?#(?: ?(?:of|/) ?#)?\W*", regex.IGNORECASE)
WORD = regex.compile(r"\p{L}+(?:-\p{L}+)*")
BROKEN_WORD = regex.compile(r"(?<!\p{L})(\p{L}+)([-\u2010\u00ad])[ \t]*\n[ \t]*(?=(\p{L}+))")
LIGATURE = regex.compile(r"[\ufb00-\ufb06]")
CONJUNCTIONS = {"and", "or", "und", "oder"}  # as in "pre- and post-war"
COMPOUNDING = {"cross", "half", "high", "long", "low", "self", "short", "well"}


class Print:
    """What the first lines of a file show of how it was printed."""

    def __init__(self, top: Sequence[str]) -> None:
        text = "".join(top)
        unbroken = regex.sub(r"(?<!\p{L})\p{L}+[-\u2010\u00ad]\s*\n\s*\p{L}+", " ", text)
        self.words = set(WORD.findall(unbroken.lower()))
        pages = [[line for line in page.split("\n") if line.strip()] for page in text.split(PAGE_BREAK)]
        widths = sorted(len(line) for page in pages for line in page)
        self.width = widths[len(widths) * 3 // 4] if widths else 0
        at_edges = Counter(line for page in pages for line in set(map(_pattern, page[:2] + page[-2:])))
        self.running_heads = {line for line, count in at_edges.items() if count >= max(3, len(pages) / 4)}

    def without_page_breaks(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Page numbers and running heads are left out, and a sentence goes on from one page to the next."""
        page: list[Line] = []
        for number, line in lines:
            *ends, start = line.split(PAGE_BREAK)
            for end in ends:
                body, page = self._body([*page, (number, end + "\n")]), []
                yield from body
                if body and ends_sentence(body[-1][1]):
                    yield number, "\n"
            page.append((number, start))
            if len(page) > 2 * LONGEST_PAGE:
                yield from page[:LONGEST_PAGE]
                del page[:LONGEST_PAGE]
        yield from self._body(page)

    def with_whole_words(self, text: str) -> str:
        text = LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        return BROKEN_WORD.sub(self._joined, text).replace(SOFT_HYPHEN, "")

    def _body(self, page: list[Line]) -> list[Line]:
        written = [at for at, (_, line) in enumerate(page) if line.strip()]
        for edge in 0, 0, -1, -1:
            pattern = _pattern(page[written[edge]][1]) if written else ""
            if pattern in self.running_heads or PAGE_NUMBER.fullmatch(pattern):
                written.pop(edge)
        body: list[Line] = []
        for number, line in page[written[0] : written[-1] + 1] if written else []:
            # Print seldom has blank lines. A short line is a heading, or else the end of a paragraph.
            above = body[-1][1].strip() if body else ""
            if 0 < len(above) < self.width / 2 and not above.endswith("-") and line.lstrip()[:1].isupper():
                body.append((number, "\n"))
            body.append((number, line))
        return body

    def _joined(self, found: regex.Match[str]) -> str:
        """The hyphen stays in a compound. How the file spells the word elsewhere is the best sign of one."""
        first, hyphen, second = found[1].lower(), found[2], found[3].lower()
        if hyphen == SOFT_HYPHEN or first + second in self.words:
            return found[1]
        if second in CONJUNCTIONS:
            return f"{found[1]}{hyphen} "
        of_two_words = min(len(first), len(second)) > 3 and {first, second} <= self.words
        is_name = found[3][0].isupper() != found[1][-1].isupper()
        is_compound = f"{first}-{second}" in self.words or of_two_words or is_name or len(first) == 1
        return found[1] + hyphen * (is_compound or (first in COMPOUNDING and len(second) > 3))


def _pattern(line: str) -> str:
    """A running head is the same on each page but for its numbers."""
    return regex.sub(r"\d+", "#", " ".join(line.split()))
