"""The one reader of texts and records, for every command."""

import difflib
import itertools
import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.text.charset import open_text
from hybrid.text.cutting import blocks
from hybrid.text.json_files import OBJECT, is_object, json_rows, start_of
from hybrid.text.paths import UNREAD, corpus_files, extension_of, format_of, markup_of
from hybrid.text.printed import PAGE_BREAK, Print
from hybrid.text.tables import (
    LONGEST_LINE,
    Broken,
    MissingColumnError,
    Rows,
    RowText,
    arrow_rows,
    csv_rows,
    is_frame,
    lines,
    plain,
    rows_of,
)
from hybrid.text.wrapping import SAMPLE, is_wrapped, joined

Corpus = str | Path | Iterable[Any]
Unit = Literal["auto", "line", "paragraph", "file"]
OnBroken = Callable[[str], None] | None
OnFile = Callable[[str], None]  # takes how a file is read, in words
Placed = Iterator[tuple[str, str]]  # each text after its place, as in "notes.txt, line 7"

TEXT_COLUMNS = ("text", "content", "body", "document", "passage", "paragraph", "sentence")
LOOKAHEAD = 1000  # records of a JSON file that are searched for such a column, before another is guessed


class Record(dict[str, Any]):
    """A row's values by column, and its `place` ("papers.csv, line 7") for messages about them."""

    def __init__(self, values: Mapping[str, Any], place: str) -> None:
        super().__init__(values)
        self.place = place


class NoColumn(Broken):
    def __init__(self, record: Mapping[str, Any], column: str) -> None:
        near = difflib.get_close_matches(plain(column), map(plain, record), n=1, cutoff=0.8)
        hint = f" (did you mean '{near[0]}'?)" if near else ""
        super().__init__(f"has no column '{column}', only {', '.join(map(repr, record)) or 'an empty record'}{hint}")


def read_texts(
    corpus: Corpus,
    *,
    column: str | None = None,
    encoding: str | None = None,
    unit: Unit = "auto",
    layout: bool = True,
    on_broken: OnBroken = None,
) -> Iterator[str]:
    """Stream the texts of a corpus. An empty cell gives an empty text, so that texts stay in step with rows.

    Args:
        corpus: A file, folder or pattern, a list of them, a DataFrame, or an iterable of texts or records.
        column: The column that holds a table's text. By default it is one with a usual name, such as "text".
        encoding: The files' encoding. By default it is detected.
        unit: What makes one text in a plain file: a "line", a "paragraph" or the whole "file". By default it
            is a line, a paragraph in a file of hard-wrapped prose, or a whole page of Markdown, HTML or subtitles.
        layout: Parse Markdown, HTML and subtitles, and mend text from a PDF. Lines are always read as they stand.
        on_broken: Takes the message about each broken row, which is then skipped. Without it, the row is an error.
    """
    placed = placed_texts(corpus, column=column, encoding=encoding, unit=unit, layout=layout, on_broken=on_broken)
    return (text for _, text in placed)


def texts_in(texts: Iterable[str]) -> Iterable[str]:
    """For what takes many texts, and no path: of a DataFrame, those of its text column."""
    if not is_frame(texts):
        return texts
    return (text for _, text in _texts(in_memory(texts, "Row"), None, None, "Pass the one that holds the text."))


def placed_texts(
    corpus: Corpus,
    *,
    column: str | None = None,
    encoding: str | None = None,
    unit: Unit | None = None,
    layout: bool = True,
    on_broken: OnBroken = None,
    on_file: OnFile = lambda _: None,
    other_columns: bool = False,
) -> Placed:
    """The texts of `read_texts`, each after its place. With no `unit`, lines are never joined.

    With `other_columns`, a table's texts are `RowText`s.
    """
    layout = layout and unit not in (None, "line")
    files, which = corpus_files(corpus, layout), f"Say which holds the text with {setting('column')}."
    if files is None:
        yield from _texts(in_memory(corpus, "The corpus's item"), column, on_broken, which)
        return
    wanted = [plain(column)] if column else TEXT_COLUMNS
    advice = f"names a column {' or '.join(map(repr, wanted))}. Name the text's column with {setting('column')}."
    for path in files:
        if layout and (kind := UNREAD.get(extension_of(path))):
            raise HybridError(f"{path} is {kind}, and name that file.")
        format = format_of(path) or "text"
        if column or unit != "line":  # asking for lines is the way to read JSON as it stands
            format = "text" if layout and markup_of(path) else sniffed_format(path, encoding)
        if format != "text":
            on_file("records, by the row")
            needed = None if other_columns else wanted
            rows = _rows(path, format, encoding, needed, lambda names: any(name in names for name in wanted), advice)
            chosen, rows = _usual_column(rows, which) if format == "json" and not column else (column, rows)
            yield from _texts(rows, chosen, on_broken, which, other_columns)
            continue
        if layout and (markup := markup_of(path)):
            on_file(f"{markup}, by the {'block' if unit == 'paragraph' else 'file'}")
            text = _parsed(path, markup, encoding)
            parts = blocks(text) if unit == "paragraph" else [text]
            yield from ((str(path), part) for part in parts if part)
            continue
        with open_text(path, encoding) as file:
            texts = plain_texts(file, path, unit or "line", layout, on_file)
            first = list(itertools.islice(texts, 1))
            if first and unit == "auto" and not path.is_file() and is_object(first[0][1]):
                raise HybridError(
                    f"{path} holds JSON, which is read only from a file. Save it as one or, to read each line as it "
                    f"stands, give {setting('unit', 'line')}."
                )
            yield from itertools.chain(first, texts)


def _parsed(path: Path, markup: str, encoding: str | None) -> str:
    from hybrid.text import html_pages, markdown, subtitles  # their parsers are slow to import

    with open_text(path, encoding) as file:
        source = file.read(LONGEST_LINE + 1).removeprefix("\ufeff")
    as_lines = f"To read its lines as they stand, give {setting('unit', 'line')}."
    if len(source) > LONGEST_LINE:
        raise HybridError(f"{path} has over {LONGEST_LINE:,} characters, which is too many for one page. {as_lines}")
    if markup == "subtitles" and source.strip() not in ("", "WEBVTT") and not subtitles.TIMING.search(source):
        raise HybridError(f"{path} is named as subtitles, but has no line such as 00:01,000 --> 00:04,000. {as_lines}")
    read = {"Markdown": markdown.markdown_text, "HTML": html_pages.html_text, "subtitles": subtitles.subtitle_text}
    try:
        return read[markup](source)
    except RecursionError:
        raise HybridError(f"{path} is nested too deeply to be read as {markup}. {as_lines}") from None


def sniffed_format(path: Path, encoding: str | None) -> str:
    """A file of any name may hold JSON. A pipe can't be read twice, so only its name counts."""
    format = format_of(path)
    if format not in (None, "text") or not path.is_file():
        return format or "text"
    with open_text(path, encoding) as file:
        if not OBJECT.match(start_of(file)):
            return "text"
        # A .txt may well open with a brace, so there it takes a whole record on the first line.
        first = next(line for line in lines(file, path) if line.lstrip().startswith("{"))
        return "json" if format is None or is_object(first) else "text"


def _usual_column(rows: Rows, which: str) -> tuple[str | None, Rows]:
    """The text column of the first record that has one by a usual name, and all the rows again."""
    ahead = []
    for place, row in itertools.islice(rows, LOOKAHEAD):
        ahead.append((place, row))
        if isinstance(row, Mapping) and any(plain(key) in TEXT_COLUMNS for key in row):
            return _text_column(row, place, None, which), itertools.chain(ahead, rows)
    return None, itertools.chain(ahead, rows)


def in_memory(data: Any, name: str) -> Rows:
    """The items of an iterable or the rows of a DataFrame, each after its place: `name` and its number."""
    items = rows_of(data)
    if not isinstance(items, Iterable) or isinstance(items, Mapping | bytes):
        cure = "Call it, and pass its result" if callable(data) else "Of a data set with splits, pass one split"
        raise HybridError(
            f"Give a path, a list of paths, a DataFrame or an iterable of rows, not a {type(data).__name__}. {cure}."
        )
    return ((f"{name} {number}", item) for number, item in enumerate(items, 1))


def read_records(
    path: Corpus,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    encoding: str | None = None,
    on_broken: OnBroken = None,
) -> Iterator[Record]:
    """Stream a table's rows, keyed by their columns. Values from CSV are strings; JSON and Parquet keep their types.

    Args:
        path: A .jsonl, .json, .csv, .tsv, .parquet or .arrow file, a folder or pattern of them, or rows in memory.
        columns: The columns that every row must have. Case and spacing in a name don't count.
        optional: Columns that are read from the rows that have them.
        encoding: The files' encoding. By default it is detected.
        on_broken: Takes the message about each broken row, which is then skipped. Without it, the row is an error.
    """
    files = corpus_files(path, layout=False)
    tables = (
        [in_memory(path, "Row")] if files is None else (_table(each, columns, optional, encoding) for each in files)
    )
    for place, row in itertools.chain.from_iterable(tables):
        try:
            row = _as_record(row)
            names = {plain(key) for key in row}
            present = [*columns, *(column for column in optional if plain(column) in names)]
            yield Record({column: row[_key(row, column)] for column in present}, place)
        except Broken as fault:
            report_broken(place, fault, on_broken)


def _table(file: Path, columns: Sequence[str], optional: Sequence[str], encoding: str | None) -> Rows:
    if (format := sniffed_format(file, encoding)) == "text":
        raise HybridError(f"{file} should be a .jsonl, .json, .csv, .tsv or .parquet table of {', '.join(columns)}.")
    advice = f"names the columns {', '.join(columns)}. Check its header."
    wanted = [plain(column) for column in (*columns, *optional)]
    return _rows(file, format, encoding, wanted, set(wanted[: len(columns)]).issubset, advice, trim=False)


def read_lines(path: Path, *, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Stream a file's lines with their numbers, from 1. Empty lines are kept, and line ends are not."""
    with open_text(path, encoding) as file:
        yield from enumerate((line.removesuffix("\n") for line in lines(file, path)), 1)


def _rows(
    path: Path,
    format: str,
    encoding: str | None,
    wanted: Collection[str] | None,
    is_header: Callable[[Collection[str]], bool],
    advice: str,
    trim: bool = True,
) -> Rows:
    if format in ("parquet", "arrow"):
        # With the wanted columns missing, read them all, so that the message can list them.
        yield from arrow_rows(
            path,
            format == "parquet",
            lambda names: (
                [n for n in names if plain(n) in wanted] if wanted and is_header([*map(plain, names)]) else names
            ),
        )
        return
    with open_text(path, encoding) as file:
        yield from (
            json_rows(file, path, is_header) if format == "json" else csv_rows(file, path, is_header, advice, trim)
        )


def plain_texts(
    file: TextIO, name: Path | str, unit: Unit = "line", layout: bool = False, on_file: OnFile = lambda _: None
) -> Placed:
    rest = lines(file, name)
    top = [] if unit == "line" else _first_lines(rest)
    paged = layout and any(PAGE_BREAK in line for line in top)
    if unit == "auto":
        unit = "paragraph" if is_wrapped(top, paged) else "line"
        if unit == "paragraph":
            logging.getLogger(__name__).info("In files of hard-wrapped prose, each paragraph is read as one text.")
    on_file(f"{'printed pages' if paged and unit != 'line' else 'plain text'}, by the {unit}")
    numbered: Iterator[tuple[int, str]] = enumerate(itertools.chain(top, rest), 1)
    if unit == "line":
        yield from ((f"{name}, line {number}", line.removesuffix("\n")) for number, line in numbered if line.strip())
        return
    printed = Print(top) if layout else None
    if printed and paged:
        numbered = printed.without_page_breaks(numbered)
    for _, group in itertools.groupby(numbered, lambda each: unit == "file" or not each[1].strip()):
        parts, size, first = [], 0, 0
        for number, line in group:
            parts.append(line)
            size, first = size + len(line), first or number
            if size > LONGEST_LINE:
                raise HybridError(
                    f"{name}, line {number} ends a {unit} of over {LONGEST_LINE:,} characters. "
                    f"Use {setting('unit', 'line')}."
                )
        text = printed.with_whole_words("".join(parts)) if printed else "".join(parts)
        if text := text.strip() if unit == "file" else joined(text.removesuffix("\n").split("\n"), lists=layout):
            yield f"{name}, line {first}", text


def _first_lines(rest: Iterator[str]) -> list[str]:
    top, size = [], 0
    while size < SAMPLE and (line := next(rest, None)) is not None:
        top.append(line)
        size += len(line)
    return top


def _texts(rows: Rows, column: str | None, on_broken: OnBroken, which: str, other_columns: bool = False) -> Placed:
    """`which` says what to do if it isn't plain which column holds the text."""
    named = column
    for place, row in rows:
        record: Mapping[str, Any] = {}
        try:
            if not _is_empty(row) and not isinstance(row, str):
                record = _as_record(row)
                column = named or _text_column(record, place, column, which)
                row = record[_key(record, column)]
            if isinstance(row, bool) or not isinstance(row, str | int | float | None):
                raise Broken(f"has a {type(row).__name__} in '{column}', where text should be")
            text = "" if _is_empty(row) else str(row)
            yield place, RowText.of(text, record, column or "") if other_columns else text
        except Broken as fault:
            report_broken(place, fault, on_broken)


def _is_empty(value: Any) -> bool:
    """pandas has NaN for nothing."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _text_column(record: Mapping[str, Any], place: str, earlier: str | None, which: str) -> str:
    """The first record decides, unless it had to guess and a later one has a likelier column."""
    likely = [key for key in record if plain(key) in TEXT_COLUMNS]
    if earlier and (plain(earlier) in TEXT_COLUMNS or not likely):
        return earlier
    likely = [earlier, *likely] if earlier else likely
    if not likely and (nested := [key for key, value in record.items() if _holds_text(value)]):
        raise HybridError(
            f"{place} has the columns {', '.join(map(repr, record))}, and more text nested under {nested[0]!r}. "
            f"{which} If it is the nested text, save that as records of its own."
        )
    likely = likely or [key for key, value in record.items() if isinstance(value, str | None)]
    if len(likely) != 1:
        names = ", ".join(repr(key) for key in likely or record)
        raise HybridError(f"{place} has the columns {names}. {which}")
    return likely[0]


def _holds_text(value: Any) -> bool:
    """Whether it is a list or a record with a string somewhere inside."""
    waiting = [] if isinstance(value, str) else [value]
    while waiting and not isinstance(waiting[-1], str):
        inner = waiting.pop()
        waiting += inner.values() if isinstance(inner, Mapping) else inner if isinstance(inner, list | tuple) else ()
    return bool(waiting)


def _as_record(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Broken):
        raise row
    if not isinstance(row, Mapping):
        raise Broken(f"is a {type(row).__name__}, not a record with named columns")
    return row


def _key(record: Mapping[str, Any], column: str) -> str:
    """The record's own spelling of `column`."""
    name = plain(column)
    keys = [key for key in record if plain(key) == name]
    if not keys:
        raise NoColumn(record, column)
    if len(keys) > 1:
        raise Broken(f"has {len(keys)} columns called '{column}'")
    return keys[0]


def report_broken(place: str, fault: Broken, on_broken: OnBroken) -> None:
    """Give `on_broken` the message, or raise it. A missing column that stops the reading is a MissingColumnError."""
    message = f"{place} {fault}."
    try:
        if on_broken is None:
            raise HybridError(message) from None
        on_broken(message)
    except HybridError as error:
        if isinstance(fault, NoColumn):
            raise MissingColumnError(*error.args) from None
        raise
