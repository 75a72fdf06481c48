"""The Compare tab: one text through the bare encoder, the pairing, and a T5 or a BART."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from hybrid.api import Model
from hybrid.demo import limits
from hybrid.demo.draft import Draft, Piece, continued, filled, has_blanks
from hybrid.demo.markup import Html, note, panel, passage, problem, tag, working
from hybrid.demo.shelf import Shelf, megabytes
from hybrid.demo.stopping import stoppable
from hybrid.errors import HybridError

EXAMPLE = "After the long climb, we sat down on ___ and looked out over ___."
NEW_TOKENS = 32


def add_compare(shelf: Shelf, model: gr.Dropdown) -> None:
    panel(note(f"Each model fills the blanks (yellow), then writes on (blue) for up to {NEW_TOKENS} tokens."))
    text = gr.Textbox(EXAMPLE, label="Text to compare", lines=2)
    button = gr.Button("Compare", variant="primary", elem_classes="hy-run")
    result = panel(elem_id="comparison")
    consent = gr.Button(visible=False)

    def compare(text: str, name: str) -> Iterator[tuple[Html, Any]]:
        """The peer isn't downloaded until the visitor has seen its size, and pressed the button that names it."""
        shown: list[Html] = []
        offer = gr.Button(visible=False)

        def add(entries: Iterator[Html]) -> Iterator[tuple[Html, Any]]:
            for entry in entries:
                yield tag("div", "hy-stack", *shown, entry), gr.skip()
            shown.append(entry)

        try:
            for status in shelf.loading(name):
                yield working(status), gr.skip()
            if shelf[name].bundle.paired and shelf[name].bundle.has_mlm_head:
                yield from add(_attempt(shelf.bare_encoder(name), text))
            yield from add(_attempt(shelf[name], text))
            if shelf.peer not in ("", name):
                if size := shelf.download_size(shelf.peer):
                    offer = gr.Button(f"Download {shelf.peer} ({megabytes(size)}) and compare it too", visible=True)
                else:
                    for status in shelf.loading(shelf.peer):
                        yield tag("div", "hy-stack", *shown, working(status)), gr.skip()
                    yield from add(_attempt(shelf[shelf.peer], text))
        except HybridError as error:
            shown.append(problem(error))
        yield tag("div", "hy-stack", *shown), offer

    def download() -> Iterator[Html]:
        try:
            yield from map(working, shelf.loading(shelf.peer))
        except HybridError as error:
            yield problem(error)
            raise gr.Error(visible=False, print_exception=False) from None  # so that no comparison replaces it

    comparing: dict[str, Any] = {
        "fn": compare,
        "inputs": [text, model],
        "outputs": [result, consent],
        "api_visibility": "private",
    }
    comparing |= limits.queued(limits.SHORT_TEXT)
    gr.on([button.click, text.submit], **comparing)
    # A download has a queue of its own, so that it holds up nobody's writing.
    consent.click(download, None, result, show_progress="hidden", api_visibility="private").success(**comparing)


def _attempt(model: Model, text: str) -> Iterator[Html]:
    """The model's entry, as it grows."""
    role, ability = model.bundle.title
    heading = tag("div", "", tag("h3", "", role), note(model.bundle.name), note(ability))

    def entry(draft: Draft, *remarks: Html) -> Html:
        return tag("section", "hy-card hy-padded hy-entry", heading, tag("div", "", passage(draft), *remarks))

    draft: Draft = [Piece(text)]
    try:
        if has_blanks(draft):
            draft = yield from stoppable(lambda: filled(model, [Piece(text)]), entry(draft, working("Filling…")))
        if not model.bundle.writes:
            yield entry(draft, note("It can't write on."))
            return
        yield entry(draft, working("Writing…"))
        for longer in continued(model, draft, mode="continue", max_tokens=NEW_TOKENS, seed=0):
            draft = longer
            yield entry(draft, working("Writing…"))
        yield entry(draft)
    except HybridError as error:
        yield entry(draft, problem(error))
