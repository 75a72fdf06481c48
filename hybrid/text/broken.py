"""What happens to a row that can't be used: it stops the job or, on request, is named and counted."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hybrid.errors import HybridError
from hybrid.flags import setting

NAMED = 10  # skipped rows that are named; the rest are only counted

log = logging.getLogger(__name__)


def refuse(message: str) -> None:
    raise HybridError(
        f"{message} Mend it, or give {setting('skip_broken', True)} to count such rows and go on."
    ) from None


@contextmanager
def skipping(skip_broken: bool) -> Iterator[Callable[[str], None]]:
    """Gives a reader's `on_broken`, and reports the count at the end."""
    count = 0

    def skip(message: str) -> None:
        nonlocal count
        count += 1
        if count <= NAMED:
            log.warning("Skipped %s", message)

    yield skip if skip_broken else refuse
    if count:
        log.warning("Skipped %s %s in all.", f"{count:,}", "row" if count == 1 else "rows")
