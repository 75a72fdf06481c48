"""Read the TOML files of recipes, presets and objectives, and explain the usual slips in them."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.settings import suggest
from hybrid.text.charset import open_text, unfenced

LONGEST_TOML = 1_000_000  # characters
_PASTED_SPACE = re.compile(r"^[\w\xa0 \t-]+=[\xa0 \t]*", re.MULTILINE)  # web pages put no-break spaces round a key
_SLIPS = {
    "“”‘’": "\nUse straight quotation marks.",
    "\\": "\nPut a Windows path in 'single quotes', or write it with /.",
    "\xa0": "\nIt holds a no-break space. Type that again.",
}


def presets() -> dict[str, Path]:
    """The packaged TOML files, by name."""
    package = Path(__file__).parents[1]
    folder = package / "presets"
    if not folder.is_dir():  # a checkout or an editable install
        folder = package.parent / "configs"
    return {path.stem: path for path in sorted(folder.rglob("*.toml"))}


def read_toml(name_or_path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file, or the preset of that name."""
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises when a name is too long)
        known = presets()
        if str(name_or_path) not in known:
            raise HybridError(f"'{name_or_path}' is neither a file nor a preset. {suggest(path.stem, known)}")
        path = known[str(name_or_path)]
    with open_text(path) as file:
        text = file.read(LONGEST_TOML + 1)
    if len(text) > LONGEST_TOML:
        raise HybridError(f"{path} has over {LONGEST_TOML:,} characters, too many for a settings file. Check the name.")
    text = _PASTED_SPACE.sub(lambda found: found[0].replace("\xa0", " "), unfenced(text))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise HybridError(f"{path} is not valid TOML: {error}.{_cure(text, str(error))}") from None
    except (RecursionError, ValueError):
        raise HybridError(f"{path} is nested too deeply, or has too long a number, to be a settings file.") from None


def _cure(text: str, error: str) -> str:
    """The line that the parser names, and what to do about the slips that its words don't explain."""
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    cure = next((cure for marks, cure in _SLIPS.items() if set(marks) & set(line)), "")
    return f" The line is: {line.strip()[:120]}{cure}" if line.strip() else ""
