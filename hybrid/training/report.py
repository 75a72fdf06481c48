"""What a run shows: messages and a progress bar on stderr, a loss plot, and TensorBoard."""

import html
import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from hybrid.errors import imported
from hybrid.flags import setting
from hybrid.training.checkpoint import State
from hybrid.training.folder import PLOT, read_losses, writing

LOG_SECONDS = 30  # between lines of progress, where there is no terminal to draw a bar in
REDRAW_SECONDS = 0.2  # in a notebook


class NotebookBar:
    """For Jupyter and Colab. It is plain HTML that is updated in place, and so needs no widgets."""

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


class Report:
    def __init__(self, quiet: bool, rank: int = 0) -> None:
        self.speaks = rank == 0
        quiet = quiet or not self.speaks
        self.in_notebook = Console().is_jupyter
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
        if self.in_notebook:  # where standard error looks like a fault, and no terminal's codes work
            plain |= {"force_jupyter": False, "force_terminal": False}
        self.console = Console(stderr=not self.in_notebook, quiet=quiet, **plain)
        self.notebook_bar: NotebookBar | None = None
        self.bar = Progress(BarColumn(20), TextColumn("{task.description}"), console=self.console, transient=True)
        self.task = self.bar.add_task("", total=None)
        self.board: Any = None
        self.logged = time.monotonic()

    def say(self, message: str) -> None:
        self.console.print(message)

    def warn(self, message: str) -> None:
        """Unlike progress, a warning is shown in a quiet run too."""
        if self.speaks:
            logging.getLogger(__name__).warning(message)

    @contextmanager
    def showing(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.console.is_terminal:
                stack.enter_context(self.bar)
            elif self.in_notebook and not self.console.quiet:
                self.notebook_bar = stack.enter_context(closing(NotebookBar()))
            stack.callback(lambda: self.board and self.board.close())
            yield

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        self.bar.update(self.task, description=text, completed=done, total=total)
        if self.notebook_bar:
            self.notebook_bar.draw(text, done, total)
        elif not self.console.is_terminal and (time.monotonic() - self.logged > LOG_SECONDS or done in (1, total)):
            self.logged = time.monotonic()
            self.say(text)

    def step(self, state: State, line: Mapping[str, Any]) -> None:
        rate = f"loss {line['loss']:.3f}, {line['tokens'] / line['seconds']:,.0f} tokens/s"
        if state.steps is None:
            self.progress(f"step {state.step:,}: {rate}, timing the run", state.step)
        else:
            left = timedelta(seconds=math.ceil((state.steps - state.step) * state.seconds / state.step))
            self.progress(f"step {state.step:,} of {state.steps:,}: {rate}, {left} left", state.step, state.steps)
        if self.board:
            for name in line.keys() - {"step"}:
                if line[name] is not None:
                    self.board.add_scalar(name, line[name], state.step)

    def open_board(self, folder: Path, step: int) -> None:
        tensorboard = imported("torch.utils.tensorboard", setting("tensorboard", True), "tensorboard")
        self.board = tensorboard.SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)


def plot(folder: Path, state: State) -> None:
    from matplotlib.figure import Figure

    losses = read_losses(folder, state.step)
    figure = Figure(figsize=(7, 4), layout="tight")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.8, label="training")
    if state.held_out:
        steps, held_out, shuffled = zip(*state.held_out, strict=True)
        axes.plot(steps, held_out, "o-", label="held out")
        if shuffled[0] is not None:
            axes.plot(steps, shuffled, "o:", label="held out, sources shuffled")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    with writing(folder):
        figure.savefig(folder / PLOT, dpi=110)
