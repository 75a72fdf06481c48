"""What the server sends to the page: HTML in which a visitor's text, or a model's, can only ever be text."""

from collections.abc import Generator, Sequence
from html import escape
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.text.blanks import Blanked

ASSETS = Path(__file__).parent / "assets"

# A request's replies. `status` is shown while it runs, and `html` is a tab's whole result so far.
Updates = Generator[dict[str, Any], None, None]


class Html(str):
    """Markup that `tag` made. Any other string is escaped."""


def tag(name: str, classes: str = "", /, *children: str, **attributes: str) -> Html:
    """An attribute such as `data_text` is spelled data-text."""
    given = {"class": classes, **attributes}
    spelled = "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in given.items() if value)
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{spelled}>{inner}</{name}>")


def note(text: str) -> Html:
    return tag("p", "hy-note", text)


def label(text: str) -> Html:
    return tag("h2", "hy-label", text)


def problem(error: HybridError) -> Html:
    return tag("p", "hy-error", str(error), role="alert")


def card(*children: str) -> Html:
    return tag("div", "hy-card hy-padded hy-stack", *children)


def passage(text: Blanked, fills: Sequence[str] = (), written: str = "") -> Html:
    """The text with its blanks filled, or still open if there are no `fills`, and then its continuation."""
    marks = [tag("mark", "hy-fill", fill) for fill in fills] or [tag("mark", "hy-open", "___")] * text.count
    parts = [part for pair in zip(text.pieces, [*marks, ""], strict=True) for part in pair]
    return tag("p", "hy-passage", *parts, tag("mark", "hy-written", written) if written else "")
