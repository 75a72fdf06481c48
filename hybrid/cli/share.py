"""`hybrid push` and `serve`."""

from typing import Annotated

import typer

import hybrid
from hybrid.cli.options import Access, Models
from hybrid.cli.streams import show
from hybrid.requests.models import Placement
from hybrid.settings import option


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


class Serving(Access):
    host: str = option("127.0.0.1", "The address to listen on; 0.0.0.0 lets other machines in.", "Server")
    port: int = option(8000, "0 is any free one.", "Server", ge=0, le=65535)
    allowed_origins: tuple[str, ...] = option(
        (),
        "Let a browser call it from pages of this site, as in https://example.com.",
        "Server",
        flags=("--allow-origin",),
    )


def serve(
    models: Models,
    server: Serving,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="HYBRID_API_KEY", help="Ask for this as a Bearer token.", rich_help_panel="Server"),
    ] = None,
) -> None:
    """Serve models over HTTP: plain JSON routes, OpenAI's completions and embeddings, and llama.cpp's /infill."""
    from hybrid.serve import build_app, listen, run

    # A port that is taken is refused before a model is loaded.
    with listen(server.host, server.port, api_key, server.public) as socket:
        hosts, placement = [server.host, *server.allowed_hosts], dict(Placement.taken_from(models))
        app = build_app(
            models.models, api_key, allowed_hosts=hosts, allowed_origins=server.allowed_origins, **placement
        )
        run(app, socket)
