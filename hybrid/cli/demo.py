"""`hybrid demo`."""

from typing import Annotated

import typer

from hybrid.cli.options import Access, Models
from hybrid.errors import HybridError
from hybrid.requests.models import Placement
from hybrid.settings import option


class Demo(Access):
    peer: str | None = option(None, "The T5 or BART to compare with; '' for none.", "Model", shown="facebook/bart-base")
    host: str | None = option(None, "The address to listen on.", "Server", shown="127.0.0.1")
    port: int | None = option(None, "The port.", "Server", shown="the first free one from 7860", ge=1, le=65535)
    open: bool = option(False, "Open the page in a browser.", "Server")


def demo(
    models: Models,
    asked: Demo,
    auth: Annotated[
        list[str] | None,
        typer.Option(
            envvar="HYBRID_AUTH", help="Ask for this USER:PASSWORD. May be repeated.", rich_help_panel="Server"
        ),
    ] = None,
) -> None:
    """Serve the demo: fill blanks, continue texts and compare models in a browser."""
    logins = [_login(each) for each in auth or ()]

    from hybrid.demo import Shelf, build_page, serve

    page = build_page(Shelf(models.models, asked.peer, **dict(Placement.taken_from(models))))
    serve(page, asked.host, asked.port, logins, asked.open, allowed_hosts=asked.allowed_hosts, public=asked.public)


def _login(text: str) -> tuple[str, str]:
    user, _, password = text.partition(":")
    if not user or not password:
        raise HybridError("--auth needs a user and a password. Write them as USER:PASSWORD.")
    return user, password
