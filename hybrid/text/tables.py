"""The rows of a table: a CSV, Parquet or Arrow file, or a DataFrame."""

import csv
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TextIO

from hybrid.errors import HybridError, imported
from hybrid.text.charset import FENCE
from hybrid.text.quoting import is_quoted

LONGEST_LINE = 16_000_000  # characters
HEADER_WITHIN = 50  # lines
SEPARATORS = ",;\t|"

# A row comes with its place ("papers.csv, line 7"). One that can't be parsed is a Broken.
Rows = Iterator[tuple[str, Any]]


class Broken(Exception):
    """What is wrong with one row, as the end of a sentence that starts with its place."""


class MissingColumnError(HybridError):
    """A table, or one of its rows, lacks a column that was asked for."""


class RowText(str):
    """A text that remembers its row's other `columns`, for output that repeats them."""

    columns: dict[str, Any]

    @classmethod
    def of(cls, text: str, row: Mapping[str, Any], *apart_from: str) -> Self:
        made, read = cls(text), {plain(name) for name in apart_from}
        made.columns = {name: value for name, value in row.items() if plain(name) not in read}
        return made


def plain(name: object) -> str:
    """A column's name without the case and spacing that people don't mean."""
    return " ".join(str(name).split()).casefold()


def lines(file: TextIO, path: Path | str) -> Iterator[str]:
    """A file's lines with their ends. Unlike `str.splitlines`, it splits at no form feed or U+2028."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise HybridError(f"{path}, line {number} has over {LONGEST_LINE:,} characters. Break it into lines.")
        # Files joined by `cat` carry their byte-order marks with them.
        yield line.removeprefix("\ufeff")


def csv_rows(file: TextIO, path: Path, is_header: Callable[[Collection[str]], bool], advice: str, trim: bool) -> Rows:
    """The rows below the header, which is the first row whose plain names satisfy `is_header`.

    Spaces after a separator are dropped with `trim`, or if the header has them too. Otherwise they are text.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    rest = lines(file, path)
    top = list(itertools.islice(rest, HEADER_WITHIN))
    if not any(line.strip() for line in top):
        return
    found = _find_header(top, is_header, "\t" + SEPARATORS if ".tsv" in path.name.lower() else SEPARATORS)
    if found is None:
        shown = [repr(line.strip()[:80]) for line in top if line.strip(SEPARATORS + " \n")][:3]  # a title may be first
        start = ", then ".join(shown) or "empty cells"
        raise MissingColumnError(f"{path} starts with {start}. No row near its top {advice}")
    separator, above, header = found
    closing = ["```"] if any(map(FENCE.match, top[:above])) else None
    trim = trim or f"{separator} " in top[above - 1]
    body: Iterator[str] = itertools.chain(top[above:], rest)
    quoted = True
    if separator == "\t" and '"' not in top[above - 1] and file.seekable():
        quoted = is_quoted(body, len(header), path, above)
        file.seek(0)
        body = itertools.islice(lines(file, path), above, None)
    reader = csv.reader(
        body, delimiter=separator, quotechar='"' if quoted else None, skipinitialspace=trim, strict=True
    )
    while True:
        place = f"{path}, line {above + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield place, Broken(f"has a quotation mark out of place ({error})")
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            yield place, Broken(f"has {len(cells)} cells under a header of {len(header)}")
        elif any(cell.strip() for cell in cells) and cells != closing:
            # Spreadsheets may leave out a row's last cells when they are empty.
            yield place, dict(zip(header, itertools.chain(cells, itertools.repeat("")), strict=False))


def _find_header(
    top: list[str], is_header: Callable[[Collection[str]], bool], separators: str
) -> tuple[str, int, list[str]] | None:
    """The separator, the number of lines down to the header's last, and the header.

    Sniffing a dialect fails on prose, which is full of commas. The wanted column's name is surer. Of `separators` that
    fit equally well, the first is taken.
    """
    best = None
    for separator in separators:
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        try:
            header = next((row for row in reader if is_header([plain(cell) for cell in row])), None)
            above = reader.line_num
            # A header of one column shows no separator: the rows below it decide.
            misfits = sum(len(row) > len(header) for row in reader) if header else 0
        except csv.Error:
            continue
        if header and (best is None or (above, -len(header), misfits) < best[0]):
            best = (above, -len(header), misfits), (separator, above, _distinct(header))
    return best[1] if best else None


def _distinct(header: list[str]) -> list[str]:
    """Pad a repeated name with spaces: it stays a key of its own, and is found ambiguous if it is asked for."""
    return [name + " " * header[:index].count(name) for index, name in enumerate(header)]


def arrow_rows(path: Path, parquet: bool, pick: Callable[[list[str]], list[str]]) -> Rows:
    """The rows of a Parquet file or an Arrow one, with only the columns that `pick` chooses from its names."""
    pyarrow = imported("pyarrow", f"Reading {path}", "pyarrow")
    try:
        with pyarrow.OSFile(str(path)) as source:
            if parquet:
                file = imported("pyarrow.parquet", f"Reading {path}", "pyarrow").ParquetFile(source)
                batches = file.iter_batches(batch_size=1024, columns=pick(file.schema_arrow.names))
            else:
                # `datasets` writes Arrow's stream format, and pandas and Polars its file format, which is Feather.
                is_feather = source.read(6) == b"ARROW1"
                source.seek(0)
                reader = (pyarrow.ipc.open_file if is_feather else pyarrow.ipc.open_stream)(source)
                whole = map(reader.get_batch, range(reader.num_record_batches)) if is_feather else reader
                batches = (batch.select(pick(reader.schema.names)) for batch in whole)
            for number, row in enumerate(itertools.chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield f"{path}, row {number}", row
    except (pyarrow.ArrowException, OSError) as error:
        raise HybridError(f"Can't read {path} as {'Parquet' if parquet else 'an Arrow stream'}: {error}") from None


def is_frame(data: Any) -> bool:
    """Whether it is a table of pandas, Polars or Arrow."""
    library = type(data).__module__.partition(".")[0]
    return hasattr(data, "columns") and (library in ("polars", "pyarrow") or hasattr(data, "itertuples"))


def rows_of(data: Any) -> Any:
    """A DataFrame's rows as dicts, since iterating over one gives its columns. Anything else is left as it is."""
    if not is_frame(data):
        return data
    if hasattr(data, "itertuples"):
        return data.astype(object).where(data.notna(), None).to_dict("records")
    return data.to_dicts() if hasattr(data, "to_dicts") else data.to_pylist()
