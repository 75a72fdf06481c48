"""A progress bar for Jupyter and Colab. It is plain HTML that is updated in place, and so needs no widgets."""

import html
import time

REDRAW_SECONDS = 0.2


class NotebookBar:
    def __init__(self) -> None:
        from IPython.display import display

        self.handle = display({"text/plain": ""}, raw=True, display_id=True)
        self.drawn = 0.0

    def draw(self, text: str, done: int, total: int | None) -> None:
        if done != total and time.monotonic() - self.drawn < REDRAW_SECONDS:
            return
        self.drawn = time.monotonic()
        amount = f' value="{done}" max="{total}"' if total else ""
        markup = f"<progress{amount}></progress> {html.escape(text)}"
        self.handle.update({"text/plain": text, "text/html": markup}, raw=True)

    def close(self) -> None:
        self.handle.update({"text/plain": "", "text/html": ""}, raw=True)
