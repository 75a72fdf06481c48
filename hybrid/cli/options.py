"""Flags that several commands share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

import hybrid
from hybrid.requests.models import LoadRequest, Placement, Quantize
from hybrid.requests.recipe import CORPUS
from hybrid.settings import Request, option

if TYPE_CHECKING:
    from hybrid.kinds.bundle import Bundle

Json = Annotated[bool, typer.Option("--json", help="Print a line of JSON for each result.")]
Corpus = Annotated[list[str] | None, typer.Argument(help=CORPUS, show_default=False)]

NAMES = "A hub name, a saved model, a run, shipped:small or shipped:large."


class OneModel(LoadRequest):
    model: str | None = option(None, NAMES, "Model", shown="the shipped pairing")

    def load(self) -> "Bundle":
        return hybrid.load(
            self.model, self.device, self.dtype, self.backend, self.quantize, revision=self.revision
        ).bundle


class Models(Placement):
    models: tuple[str, ...] = option((), NAMES, "Model", shown="the shipped pairing", flags=("--model",))

    def load(self) -> Iterator["Bundle"]:
        """One at a time, so that each can be let go before the next is opened."""
        for name in self.models or (None,):
            yield hybrid.load(name, self.device, self.dtype, self.backend, self.quantize).bundle


class Unquantized(Placement):
    """For the commands that print log-probabilities, which int8 would move."""

    quantize: Quantize = option("none", "int8 is quicker on a CPU. auto is int8 for a pairing's writing.", "Hardware")


class Access(Request):
    """Who may reach a server."""

    public: bool = option(False, "Let other machines in with no key or login.", "Server")
    allowed_hosts: tuple[str, ...] = option(
        (), "Also answer to this name, such as a proxy's, or to *.example.com.", "Server", flags=("--allow-host",)
    )
