"""The rows of a corpus: texts, or the `input_ids` of texts that are already tokenised."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hybrid.errors import HybridError
from hybrid.text.files import TEXT_COLUMNS, Corpus, OnFile, in_memory, placed_texts, read_records, read_texts
from hybrid.text.paths import corpus_files, format_of
from hybrid.text.tables import plain
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.settings import Settings

IDS, MASK = "input_ids", "attention_mask"

Row = str | np.ndarray
OnBroken = Callable[[str], None]


def files_of(corpus: Corpus, settings: Settings) -> list[Path] | None:
    return corpus_files(corpus, settings.layout and settings.unit != "line")


def is_prose(file: Path) -> bool:
    """Whether it may be one page or book. A table's file is only a shard, of rows that have little in common."""
    return format_of(file) in ("text", None)


def read_rows(
    corpus: Corpus, tokenizer: Tokenizer, settings: Settings, on_broken: OnBroken, on_file: OnFile = lambda _: None
) -> Iterator[Row]:
    """The first row of a file or an iterable says whether it holds texts or ids."""
    reading: dict[str, Any] = {"encoding": settings.encoding, "on_broken": on_broken}
    column = settings.column or IDS
    if (files := files_of(corpus, settings)) is not None:
        for file in files:
            if _can_hold_lists(file) and _holds_ids(_first_record(file, settings), settings.column):
                on_file("token ids, by the row")
                records = read_records([file], [column], optional=[MASK], **reading)
                yield from _ids(((record.place, record) for record in records), column, tokenizer, on_broken)
            else:
                unit = "auto" if _can_hold_lists(file) else settings.unit
                how: dict[str, Any] = {"column": settings.column, "unit": unit, "layout": settings.layout}
                yield from (text for _, text in placed_texts([file], on_file=on_file, **how, **reading))
        return

    rows = in_memory(corpus, "The corpus's item")
    first = list(itertools.islice(rows, 1))
    rows = itertools.chain(first, rows)
    if first and _holds_ids(first[0][1], settings.column):
        yield from _ids(rows, column, tokenizer, on_broken)
    else:
        yield from read_texts((row for _, row in rows), column=settings.column, **reading)


def between_specials(ids: np.ndarray, tokenizer: Tokenizer) -> list[list[int]]:
    """The texts in a row of ids. Special tokens are dropped, and part the texts of a row that was packed."""
    separators = tokenizer.special - {tokenizer.unk} | set(tokenizer.closing)
    if tokenizer.raw.eos_token_id is not None:  # which is GPT-2's unknown token too
        separators |= {tokenizer.raw.eos_token_id}
    runs = itertools.groupby(ids.tolist(), separators.__contains__)
    return [list(run) for is_separator, run in runs if not is_separator] or [[]]


def _can_hold_lists(file: Path) -> bool:
    return format_of(file) not in ("text", "csv", None) and file.is_file()  # a pipe's first row can't be read twice


def _first_record(file: Path, settings: Settings) -> Mapping[str, Any] | None:
    with suppress(HybridError):  # the file is then read as text, which reports the fault
        columns = [settings.column or IDS]
        return next(read_records(file, columns, optional=TEXT_COLUMNS, encoding=settings.encoding), None)
    return None


def _holds_ids(row: Any, column: str | None) -> bool:
    """A row that has both is read by its text, which suits any tokenizer, unless `column` names the ids."""
    if isinstance(row, Mapping):
        if column is None and any(plain(name) in TEXT_COLUMNS for name in row):
            return False
        row = row.get(column or IDS)
    return _as_ids(row) is not None


def _as_ids(value: Any) -> np.ndarray | None:
    """A list, an array or a tensor of whole numbers, as an array."""
    if isinstance(value, str | bytes | Mapping):
        return None
    with suppress(ValueError, TypeError):  # ragged lists
        ids = np.asarray(value)
        if ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size):
            return ids.astype(np.int64)
    return None


def _ids(placed: Iterable[tuple[str, Any]], column: str, tokenizer: Tokenizer, on_broken: OnBroken) -> Iterator[Row]:
    for place, row in placed:
        ids = _as_ids(row.get(column) if isinstance(row, Mapping) else row)
        if ids is None:
            on_broken(f"{place} has no flat list of whole numbers as its '{column}', as the first row has.")
            continue
        if (strangers := ids[(ids < 0) | (ids >= tokenizer.size)]).size:
            raise HybridError(
                f"{place} has the token id {strangers[0]:,}, and this model's ids are 0 to {tokenizer.size - 1:,}. "
                "Tokenise the corpus with this model's tokenizer, or give its text."
            )
        mask = _as_ids(row.get(MASK)) if isinstance(row, Mapping) else None
        yield ids[mask != 0] if mask is not None and mask.shape == ids.shape else ids
