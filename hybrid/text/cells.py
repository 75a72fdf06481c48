"""The values in a table's row. CSV has only strings, so a list or a mapping may be spelled as one."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hybrid.text.tables import Broken


def unpacked(value: Any) -> Any:
    """A list or dict that a CSV cell spells, as JSON or as Python does. Any other value is left as it is."""
    if isinstance(value, str) and re.match(r"""\s*(\[\s*["'{\]]|\{\s*["'}])""", value):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value.strip())
    return value.tolist() if hasattr(value, "tolist") else value


def text_in(row: Mapping[str, Any], column: str, needed: bool = False) -> str:
    """With its spaces. One that is `needed` must have a word."""
    value = "" if row[column] is None else row[column]
    if not isinstance(value, str):
        raise Broken(f"has a {type(value).__name__} as its {column}, where text should be")
    if needed and not re.search(r"\w", value):
        raise Broken(f"has no {column}")
    return value


def texts_in(row: Mapping[str, Any], column: str, needed: bool = False) -> list[str]:
    """A list of texts, one text, or nothing. Each is without the spaces at its ends."""
    value = unpacked(row[column])
    values = value if isinstance(value, list) else [] if value is None or value == "" else [value]
    if needed and not values:
        raise Broken(f"has no {column}")
    return [text_in({column: each}, column, needed=True).strip() for each in values]
