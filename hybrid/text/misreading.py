"""Warn of a plain file whose lines look like something other than texts."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from hybrid.flags import setting
from hybrid.text.json_files import OBJECT
from hybrid.text.paths import format_of
from hybrid.text.sentences import ends_sentence

log = logging.getLogger(__name__)

SAMPLE = 200  # lines
WIDTHS = range(50, 121)  # at which people wrap
LONGEST_WORD = 20  # so a wrapped line may fall this far short of the width


def warn_if_json(first_line: str, path: Path) -> None:
    if OBJECT.match(first_line) and first_line.rstrip().endswith("}"):
        flag = "" if format_of(path) else f", or name the text's column with {setting('column')}"
        log.warning("%s looks like JSON Lines, and is read as plain text. End its name with .jsonl%s.", path, flag)


def warn_if_wrapped(lines: Sequence[str], path: Path) -> bool:
    """Wrapped prose has many lines of nearly one width, which stop mid-sentence and go on in lower case."""
    width = sorted(map(len, lines))[len(lines) * 9 // 10] if lines else 0  # a few, such as links, may be longer
    broken = sum(
        width - LONGEST_WORD <= len(line) <= width + LONGEST_WORD
        and not ends_sentence(line)
        and following.lstrip()[:1].islower()
        for line, following in pairwise(lines)
    )
    # A list of texts that are all in lower case, with no full stops, isn't prose.
    prose = any(". " in line or ends_sentence(line) for line in lines)
    wrapped = width in WIDTHS and prose and broken >= max(3, 0.4 * len(lines))
    if wrapped:
        log.warning(
            "%s looks like prose wrapped at about %d columns, and each line is read as a text of its own. To join "
            "each paragraph's lines, give %s.",
            path,
            width,
            setting("unit", "paragraph"),
        )
    return wrapped
