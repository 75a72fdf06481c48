"""Serve the page, with everything that would reach outside this machine switched off."""

import os
import sys
from collections.abc import Sequence
from urllib.parse import urlsplit

import gradio as gr
from gradio.utils import get_space
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse

from hybrid.arguments import listed
from hybrid.demo.guard import Guard
from hybrid.demo.markup import ASSETS
from hybrid.demo.page import Page
from hybrid.demo.routes import routes
from hybrid.errors import HybridError
from hybrid.hosting.access import OtherSitesRefused, is_loopback, trusted_hosts

SESSIONS = 64  # Gradio keeps a copy of the page's layout for each, and the page needs none of them


def serve(
    page: Page,
    host: str | None = None,
    port: int | None = None,
    logins: Sequence[tuple[str, str]] = (),
    open_browser: bool = False,
    block: bool = True,
    *,
    allowed_hosts: Sequence[str] = (),
    public: bool = False,
) -> str:
    """Serve until Ctrl-C or, without `block`, until `page.close()`. Gives the page's address.

    The first model starts loading at once. Gradio's environment variables choose the host and port that are left out.

    With no `logins`, it listens where other machines can reach it only if it is `public`, and answers only to IP
    addresses, this machine's names and `allowed_hosts`.
    """
    host = host or os.environ.get("GRADIO_SERVER_NAME") or "127.0.0.1"
    hosts = trusted_hosts([host, *_gradios_hosts(), *listed(allowed_hosts)])
    middleware = [Middleware(Guard)]
    # Another site's page has no login. A Space is reached only through Hugging Face's proxy, which says who may visit.
    if not (logins or get_space()):
        if not (public or is_loopback(host)):
            raise HybridError(
                f"At {host}, anyone who can reach this machine could use the models. Ask for a login with --auth "
                "USER:PASSWORD, or add --public to let everyone in. In Python, those are logins and public=True."
            )
        middleware.insert(0, Middleware(OtherSitesRefused, hosts=hosts, refusal=PlainTextResponse))
    try:
        _, address, _ = page.launch(
            server_name=f"[{host.strip('[]')}]" if ":" in host else host,  # Gradio puts it in an address as it is
            server_port=port,
            auth=list(logins) or None,
            inbrowser=open_browser,
            prevent_thread_lock=True,
            theme=_theme(),
            css_paths=ASSETS / "page.css",
            favicon_path=ASSETS / "icon.svg",
            footer_links=["api"],
            app_kwargs={"middleware": middleware, "routes": routes()},
            state_session_capacity=SESSIONS,
            share=None if "GRADIO_SHARE" in os.environ else False,
            run_history=False,
            enable_monitoring=False,
            mcp_server=False,
            # These two would answer some requests from other processes, where the guard doesn't stand.
            ssr_mode=False,
            num_workers=0,
            _frontend=False,  # or Gradio gives up when a busy machine takes 3 seconds to serve its first page
        )
    except OSError as error:
        where = f"port {port}" if port else "a port"
        raise HybridError(
            f"Can't listen on {where} at {host}: it is taken, or the address isn't this "
            "machine's. Choose another --port or --host."
        ) from error
    page.shelf.start_loading(page.shelf.names[0])  # not sooner, or a taken port would cost a load
    if block and address and not hasattr(sys, "ps1"):  # a reload has no address, and a notebook must go on
        page.block_thread()
    return address


def _gradios_hosts() -> list[str]:
    """The names under which Gradio's environment variables ask for the page to be served."""
    proxy = urlsplit(os.environ.get("GRADIO_ROOT_PATH", "")).hostname
    return [*([proxy] if proxy else []), *(["*.gradio.live"] if "GRADIO_SHARE" in os.environ else [])]


def _theme() -> gr.Theme:
    """The font comes with Gradio, so the page works offline. Its semibold file lacks most letters."""
    fonts: list[gr.themes.Font | str] = [
        gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)),
        "system-ui",
        "sans-serif",
    ]
    return gr.themes.Base(primary_hue="indigo", secondary_hue="indigo", neutral_hue="stone", font=fonts).set(
        body_background_fill="*neutral_50",
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_400",
        block_background_fill_dark="*neutral_900",
        block_radius="0.75rem",
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_500",
        button_large_text_size="*text_md",
        input_background_fill_dark="*neutral_800",
        color_accent="*primary_500",
    )
