"""Tables in memory. Iterating over one gives its columns, where a reader wants its rows."""

from typing import Any


def is_frame(data: Any) -> bool:
    """Whether it is a table of pandas, Polars or Arrow."""
    library = type(data).__module__.partition(".")[0]
    return hasattr(data, "columns") and (library in ("polars", "pyarrow") or hasattr(data, "itertuples"))


def rows_of(data: Any) -> Any:
    """A table's rows, as dicts. Anything else is left as it is."""
    if not is_frame(data):
        return data
    if hasattr(data, "itertuples"):
        return data.astype(object).where(data.notna(), None).to_dict("records")
    return data.to_dicts() if hasattr(data, "to_dicts") else data.to_pylist()
