"""A text that remembers the row of the table that it came from."""

from collections.abc import Mapping
from typing import Any, Self

from hybrid.text.tables import plain


class RowText(str):
    """`columns` has the row's other columns, for output that repeats them."""

    columns: dict[str, Any]

    @classmethod
    def of(cls, text: str, row: Mapping[str, Any], *apart_from: str) -> Self:
        made, read = cls(text), {plain(name) for name in apart_from}
        made.columns = {name: value for name, value in row.items() if plain(name) not in read}
        return made
