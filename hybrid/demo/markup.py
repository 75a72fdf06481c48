"""HTML in which a visitor's text, or a model's, can only ever be text."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from html import escape
from pathlib import Path
from typing import ParamSpec

import gradio as gr

from hybrid.demo.draft import Draft
from hybrid.errors import HybridError

P = ParamSpec("P")

ASSETS = Path(__file__).parent / "assets"


class Html(str):
    """Markup that `tag` made. Any other string is escaped."""


def tag(name: str, classes: str = "", *children: str, **attributes: str) -> Html:
    spelled = "".join(f' {key}="{escape(value)}"' for key, value in {"class": classes, **attributes}.items() if value)
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{spelled}>" + ("" if name == "img" else f"{inner}</{name}>"))


def note(text: str) -> Html:
    return tag("p", "hy-note", text)


def working(text: str) -> Html:
    return tag("p", "hy-note hy-working", text, role="status")


def problem(error: HybridError) -> Html:
    return tag("p", "hy-error", str(error), role="alert")


def passage(draft: Draft) -> Html:
    parts = (piece.text if piece.kind == "typed" else tag("mark", f"hy-{piece.kind}", piece.text) for piece in draft)
    return tag("p", "hy-passage", *parts)


def panel(content: str = "", elem_id: str | None = None) -> gr.HTML:
    return gr.HTML(content, elem_id=elem_id, apply_default_css=False, js_on_load=None)


def showing_problems(handler: Callable[P, Iterable[Html]]) -> Callable[P, Iterator[Html]]:
    """Show a visitor's mistake where the result would have been."""

    @wraps(handler)
    def shown(*args: P.args, **kwargs: P.kwargs) -> Iterator[Html]:
        try:
            yield from handler(*args, **kwargs)
        except HybridError as error:
            yield problem(error)

    return shown
