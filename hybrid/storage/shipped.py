"""The pairings whose adapters come with the package."""

import os
from pathlib import Path

from hybrid.errors import HybridError

SHIPPED = Path(__file__).parent.parent / "shipped"
PREFIX = "shipped:"
SMALL, DEFAULT, LARGE = NAMES = tuple(PREFIX + size for size in ("small", "base", "large"))


def shipped_folder(name: str | os.PathLike[str]) -> Path | None:
    if not (isinstance(name, str) and name.lower().startswith(PREFIX)):
        return None
    if name.lower() not in NAMES:
        raise HybridError(f"There is no {name}. Choose {SMALL}, {DEFAULT} (the default) or {LARGE}.")
    return SHIPPED / name.lower().removeprefix(PREFIX)


def shown_name(name: str | os.PathLike[str] | None) -> str:
    return "the shipped pairing" if name in (None, DEFAULT) else str(name)
