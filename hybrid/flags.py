"""A setting as its user would give it: as a keyword in Python, and as a flag on the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


@contextmanager
def command_line() -> Iterator[None]:
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def setting(name: str, value: str | bool | None = None) -> str:
    """For a message: `keep="end"` or `--keep end`, `skip_broken=True` or `--skip-broken`, `column=` or `--column`."""
    if not _ON_COMMAND_LINE.get():
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={'' if value is None else value}"
    flag = name.replace("_", "-")
    return f"--{flag} {value}" if isinstance(value, str) else f"--{'no-' * (value is False)}{flag}"


def train_further(folder: object) -> str:
    """For a message: how to start a new run from an earlier one's model."""
    start = f"give --model {folder}" if _ON_COMMAND_LINE.get() else f"give hybrid.load({str(folder)!r})"
    return f"{start} and another {setting('out')}"
