"""Where to cut a long text into passages: between blocks, or else between lines or sentences."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from hybrid.text.sentences import TITLE

Span = tuple[int, int]  # of characters

# Tildes straight below a line of text underline it.
FENCED = re.compile(
    r"^(?:(?<![^\n]\n)|(?!~))[ \t>]*(?:[-*+] |\d+\. )?(`{3,}|~{3,})[^`\n]*\n(?:.*\n)*?[ \t>]*\1[`~]*[ \t]*$",
    re.MULTILINE,
)
HEADING = re.compile(r"^#{1,6} .*\s*", re.MULTILINE)  # with the space below it, so that it stays with its text
LINK_OR_CODE = re.compile(r"\[[^\[\]\n]*\]\([^)\n]*\)|`[^`\n]+`")

# Each matches the space between two parts, and a line keeps its indent.
BLANK_LINE = re.compile(r"\n\s*\n")
BEFORE_ITEM = re.compile(r"\n(?=[ \t>]*(?:[-*+•–] |\d{1,3}[.)] |\||```|~~~))|(?<=[.!?:…。！？])\n")
AFTER_SENTENCE = re.compile(r"(?<=[.!?…।؟])[\"'”’»)\]*_]*(?P<gap>\s+)(?![a-z\s])|(?<=[。！？])[」』”）]*(?P<none>)")
LINE_END = re.compile(r"\n")
AFTER_CLAUSE = re.compile(r"(?<=[,;:]) +|(?<=[，；、])")


def blocks(text: str) -> list[str]:
    """Its paragraphs, lists, tables and pieces of code, each with any heading above it."""
    gaps = _Cutter(text).between_blocks(0, len(text))
    return [text[start:end] for start, end in _parts(0, len(text), gaps)]


def passages(text: str, size: Callable[[int, int], int], most: int) -> list[Span]:
    """Spans whose `size` is at most `most`, and which leave out only the space between them.

    No block that fits is cut, and no sentence. Only a clause that is too long by itself is left too long.
    """
    cutter = _Cutter(text)
    ways = [
        cutter.between_blocks,
        cutter.between_items,
        cutter.between_sentences,
        cutter.between_paragraphs_of_code,
        cutter.between_lines,
        cutter.between_clauses,
    ]

    def fitting(start: int, end: int, way: int) -> Iterator[Span]:
        if way == len(ways) or size(start, end) <= most:
            yield start, end
        else:
            for part in _parts(start, end, ways[way](start, end)):
                yield from fitting(*part, way + 1)

    groups: list[list[Span]] = []
    for start, end in fitting(0, len(text), 0):
        if not groups or size(groups[-1][0][0], end) > most:
            groups.append([])
        groups[-1].append((start, end))
    # A scrap takes parts from the passage before it.
    for before, group in pairwise(groups):
        while len(before) > 1 and size(group[0][0], group[-1][1]) < most // 4:
            if size(before[-1][0], group[-1][1]) > most or size(before[0][0], before[-2][1]) < most // 4:
                break
            group.insert(0, before.pop())
    return [(group[0][0], group[-1][1]) for group in groups]


def segments(text: str, size: int, layout: bool) -> Iterator[str]:
    """A long text in parts of about `size` characters, cut as passages are or, without `layout`, at spaces."""
    spans = [(0, len(text))]
    if layout and len(text) > 2 * size:
        spans = passages(text, lambda start, end: end - start, size)
    for first, stop in spans:
        start = first - (text[first - 1 : first] == " ")  # a word's token has the space before it
        while stop - start > 2 * size:
            space = text.rfind(" ", start + size // 2, start + size)
            end = start + size if space < 0 else space
            yield text[start:end]
            start = end
        yield text[start:stop]


def _parts(start: int, end: int, gaps: Sequence[Span]) -> Iterator[Span]:
    for gap_start, gap_end in [*gaps, (end, end)]:
        if start < gap_start:
            yield start, gap_start
        start = gap_end


class _Cutter:
    """Each method gives the gaps of one kind between two places in the text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.code, self.headings, self.links = (
            [found.span() for found in pattern.finditer(text)] for pattern in (FENCED, HEADING, LINK_OR_CODE)
        )

    def between_blocks(self, start: int, end: int) -> list[Span]:
        return self._outside(self._find(BLANK_LINE, start, end), self.code, self.headings)

    def between_items(self, start: int, end: int) -> list[Span]:
        gaps = self._outside(self._find(BEFORE_ITEM, start, end), self.code, self.headings)
        return [gap for gap in gaps if not self._after_title(gap)]

    def between_sentences(self, start: int, end: int) -> list[Span]:
        found = (each.span(each.lastgroup or 0) for each in AFTER_SENTENCE.finditer(self.text, start, end))
        gaps = self._outside(list(found), self.code, self.headings, self.links)
        return [gap for gap in gaps if not self._after_title(gap)]

    def between_paragraphs_of_code(self, start: int, end: int) -> list[Span]:
        return self._outside(self._find(BLANK_LINE, start, end), self.headings)

    def between_lines(self, start: int, end: int) -> list[Span]:
        return self._outside(self._find(LINE_END, start, end), self.headings)

    def between_clauses(self, start: int, end: int) -> list[Span]:
        return self._outside(self._find(AFTER_CLAUSE, start, end), self.links)

    def _find(self, pattern: re.Pattern[str], start: int, end: int) -> list[Span]:
        return [found.span() for found in pattern.finditer(self.text, start, end)]

    def _after_title(self, gap: Span) -> bool:
        """As in "Dr. Watson", or after the number of a list's item."""
        before = self.text[max(0, gap[0] - 12) : gap[0]]
        return bool(TITLE.search(before) or re.search(r"(?:^|\n)[ \t>]*\d{1,3}\.\Z", before))

    @staticmethod
    def _outside(gaps: list[Span], *wholes: Sequence[Span]) -> list[Span]:
        for spans in filter(None, wholes):
            latest = (bisect_right(spans, (start, -1)) - 1 for start, _ in gaps)
            gaps = [gap for gap, at in zip(gaps, latest, strict=True) if at < 0 or spans[at][1] <= gap[0]]
        return gaps
