"""CoNLL files: a token a line, in columns, with an empty line after each sentence."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.text.files import Record, read_lines
from hybrid.text.paths import format_of
from hybrid.text.tables import HEADER_WITHIN, plain

COMMENT = re.compile(r'"?-DOCSTART-|# \S+ = |# new(doc|par)', re.IGNORECASE)


def holds(file: Path, tokens: str, encoding: str | None) -> bool:
    """Any file but a table. A .tsv is a table only if it has a header."""
    if ".tsv" in file.name.lower():
        top = itertools.islice(read_lines(file, encoding=encoding), HEADER_WITHIN)
        return tokens.isdecimal() or not any(plain(tokens) in _header(line) for _, line in top)
    return format_of(file) in ("text", None)


def read(file: Path, tokens: str, tags: str, encoding: str | None) -> Iterator[Record]:
    """The first column is the token and the last the tag, unless `tokens` or `tags` is a column's number, from 1."""
    picks = {name: int(name) - 1 if name.isdecimal() else usual for name, usual in ((tokens, 0), (tags, -1))}
    lines, width = (each for each in read_lines(file, encoding=encoding) if not COMMENT.match(each[1])), 0
    for filled, group in itertools.groupby(lines, lambda each: bool(each[1].strip())):
        sentence = [(number, _cells(line)) for number, line in group] if filled else []
        for number, cells in sentence:
            width = width or max(len(cells), 2, *(pick + 1 for pick in picks.values()))
            if len(cells) != width:
                raise HybridError(
                    f"{file}, line {number} has {len(cells)} of {width} columns. Each line of a CoNLL file needs a "
                    "token first and a tag last, and as many columns as the rest."
                )
        if sentence:
            values = {name: [cells[pick] for _, cells in sentence] for name, pick in picks.items()}
            yield Record(values, f"{file}, line {sentence[0][0]}")


def _cells(line: str) -> list[str]:
    """A quotation mark is a token like any other, unless every cell is quoted, as R writes them."""
    cells = line.strip().split("\t") if "\t" in line.strip() else re.split(" +", line.strip())
    quoted = all(re.fullmatch('".+"', cell) for cell in cells)
    return [re.sub(r'["\\]"', '"', cell[1:-1]) for cell in cells] if quoted else cells


def _header(line: str) -> list[str]:
    return [plain(cell.strip('"')) for cell in line.split("\t")]
