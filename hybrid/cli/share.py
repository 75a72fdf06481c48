"""`hybrid push` and `serve`."""

from typing import Annotated

import typer

import hybrid
from hybrid.cli.options import AllowHost, Backend, Device, Dtype, Quantize, option
from hybrid.cli.streams import show
from hybrid.extras import imported


def push(
    model: Annotated[str, typer.Argument(help="A saved model or a run.", show_default=False)],
    repo_id: Annotated[str, typer.Argument(help="Its name on the hub, as in me/my-model.", show_default=False)],
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it. It is private by default.")] = False,
    standalone: Annotated[bool, typer.Option("--standalone", help="Upload a pairing's encoder too.")] = False,
    message: Annotated[str | None, typer.Option(help="The commit's message.", show_default=False)] = None,
) -> None:
    """Upload a model and its card to the Hugging Face hub. Log in first with `hf auth login`, or set HF_TOKEN."""
    from hybrid.storage.folders import CARD, is_users_card
    from hybrid.storage.hub import local_folder
    from hybrid.storage.pushing import push_bundle

    folder = local_folder(model)
    card = folder / CARD if folder and is_users_card(folder / CARD) else None
    bundle = hybrid.load(model, device="cpu").bundle
    show(push_bundle(bundle, repo_id, not public, standalone, commit_message=message, card=card))


def serve(
    model: Annotated[
        list[str] | None,
        option("Model", "A hub name, a saved model or a run; the shipped pairing by default. May be repeated."),
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
    host: Annotated[str, option("Server", "The address to listen on; 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free one.", rich_help_panel="Server")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="HYBRID_API_KEY", help="Ask for this as a Bearer token.", rich_help_panel="Server"),
    ] = None,
    public: Annotated[bool, option("Server", "Let other machines in with no key.", "--public")] = False,
    allow_host: AllowHost = None,
) -> None:
    """Serve models over HTTP: plain JSON routes, and OpenAI's completions and embeddings."""
    for package in "fastapi", "uvicorn":
        imported(package, "hybrid serve", "fastapi uvicorn")
    from hybrid.serve import build_app, listen, run

    options = {"device": device, "dtype": dtype, "backend": backend, "quantize": quantize}
    with listen(host, port, api_key, public) as socket:  # a port that is taken is refused before a model is loaded
        run(build_app(model or (), api_key, allowed_hosts=[host, *(allow_host or ())], **options), socket)
