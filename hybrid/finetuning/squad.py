"""SQuAD's JSON: articles, their paragraphs, and each one's questions."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.text.files import Record, read_lines
from hybrid.text.json_files import read_json
from hybrid.text.paths import format_of


def document(file: Path, encoding: str | None) -> dict[str, Any] | None:
    """The file's content, unless it is a table."""
    if format_of(file) != "json":
        return None
    first = next((line.strip() for _, line in read_lines(file, encoding=encoding) if line.strip()), "")
    if first == "{":  # spread over lines, and so not JSON Lines
        return dict(read_json(file, encoding=encoding))
    with suppress(HybridError):  # the table's reader says what is wrong
        if first.startswith("{") and "data" in (content := read_json(file, encoding=encoding)):
            return dict(content)
    return None


def read(file: Path, content: dict[str, Any]) -> Iterator[Record]:
    number = 0
    try:
        for paragraph in (paragraph for article in content["data"] for paragraph in article["paragraphs"]):
            for asked in paragraph["qas"]:
                number += 1
                place = f"{file}, question {number}" + (f" ({asked['id']})" if "id" in asked else "")
                yield Record({"context": paragraph["context"], **asked}, place)
    except (KeyError, TypeError) as error:
        raise HybridError(
            f"{file} is not SQuAD's JSON after {number} questions ({error!r}). It needs data, then paragraphs, each "
            "with a context and qas. Or use JSON Lines of question, context and answers."
        ) from None
