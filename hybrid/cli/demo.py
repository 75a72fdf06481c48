"""`hybrid demo`."""

from typing import Annotated

import typer

from hybrid.cli.options import AllowHost, Backend, Device, Dtype, Quantize, option
from hybrid.errors import HybridError


def demo(
    model: Annotated[
        list[str] | None,
        option("Model", "A hub name, a saved model or a run; the shipped pairing by default. May be repeated."),
    ] = None,
    peer: Annotated[
        str | None, option("Model", "The T5 or BART on the Compare tab; facebook/bart-base by default, '' for none.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
    host: Annotated[str | None, option("Server", "The address to listen on; 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, option("Server", "The port; by default the first free one from 7860.")] = None,
    open_browser: Annotated[bool, option("Server", "Open the page in a browser.", "--open")] = False,
    auth: Annotated[
        list[str] | None,
        typer.Option(
            envvar="HYBRID_AUTH", help="Ask for this USER:PASSWORD. May be repeated.", rich_help_panel="Server"
        ),
    ] = None,
    public: Annotated[bool, option("Server", "Let other machines in with no login.", "--public")] = False,
    allow_host: AllowHost = None,
) -> None:
    """Serve the demo: fill blanks, continue texts and compare models in a browser."""
    logins = [_login(each) for each in auth or ()]
    if port is not None and not 0 < port < 65536:
        raise HybridError(f"--port is {port}. Use a number from 1 to 65535.")

    from hybrid.demo import Shelf, build_page, serve

    shelf = Shelf(model or (), peer, device=device, dtype=dtype, backend=backend, quantize=quantize)
    serve(build_page(shelf), host, port, logins, open_browser, allowed_hosts=allow_host or (), public=public)


def _login(text: str) -> tuple[str, str]:
    user, _, password = text.partition(":")
    if not user or not password:
        raise HybridError("--auth needs a user and a password. Write them as USER:PASSWORD.")
    return user, password
