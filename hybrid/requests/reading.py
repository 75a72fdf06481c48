"""The settings of reading files."""

from pathlib import Path

from hybrid.settings import Request, UserPath, option
from hybrid.text.files import Unit


def as_paths(names: list[str]) -> list[Path]:
    """Paths can't be mistaken for texts, as a list of strings can."""
    return [Path(name) for name in names]


class FileReading(Request):
    encoding: str | None = option(None, "The files' encoding.", "Input", shown="detected")
    skip_broken: bool = option(False, "Count the rows that can't be used, and go on.", "Input")


class TextReading(FileReading):
    column: str | None = option(None, "The column that holds a table's text.", "Input", shown="text, or the like")


class CorpusReading(TextReading):
    unit: Unit = option("auto", "What one text of a plain file is. auto joins hard-wrapped lines.", "Input")
    cache: UserPath | None = option(None, "Where tokenised corpora are kept.", "Input", shown="~/.cache/hybrid/corpora")
