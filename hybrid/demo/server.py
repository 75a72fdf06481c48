"""Mount the page on the server's app, with everything that would reach outside this machine switched off."""

import os
import secrets
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gradio as gr
from fastapi import Depends, FastAPI
from gradio.networking import setup_tunnel

from hybrid.arguments import listed
from hybrid.demo.guard import PageGuard, call_checker
from hybrid.demo.markup import ASSETS
from hybrid.demo.page import Page
from hybrid.demo.routes import page_routes
from hybrid.errors import HybridError
from hybrid.serve import listen, run
from hybrid.serve.app import unguarded_app
from hybrid.serve.guard import is_loopback, trusted_hosts
from hybrid.serve.server import address_of, in_background

FIRST_PORT, PORTS = 7860, 100  # as Gradio tries them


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
    # A Space is reached only through Hugging Face's proxy, which says who may visit.
    in_space, shared = os.environ.get("SYSTEM") == "spaces", os.environ.get("GRADIO_SHARE", "").lower() == "true"
    if not (logins or in_space or public or is_loopback(host)):
        raise HybridError(
            f"At {host}, anyone who can reach this machine could use the models. Ask for a login with --auth "
            "USER:PASSWORD, or add --public to let everyone in. In Python, those are logins and public=True."
        )
    if not logins and (in_space or shared or public):  # a stranger mustn't fill the disk and the memory
        page.models.on_request = []
    proxy = urlsplit(os.environ.get("GRADIO_ROOT_PATH", "")).hostname
    names = [host, proxy, shared and "*.gradio.live", in_space and "*", *listed(allowed_hosts)]
    app = _mounted(page, logins, trusted_hosts([name for name in names if name]))

    listener = _listen(host.strip("[]"), port)
    page.models.start_loading(page.models.names[0])  # not sooner, or a taken port would cost a load
    address = f"{address_of(listener).replace('0.0.0.0', 'localhost')}/"
    print(f"The demo is at {address}", flush=True)
    if shared:
        link = setup_tunnel(host, listener.getsockname()[1], secrets.token_urlsafe(32), None, None)
        print(f"Anyone can reach it at {link}", flush=True)
    if open_browser:
        webbrowser.open(address)
    if "GRADIO_WATCH_DIRS" in os.environ:
        threading.Thread(target=_restart_on_edit, daemon=True).start()
    if block and not hasattr(sys, "ps1"):  # a notebook must go on
        run(app, listener)
    else:
        page.serving.enter_context(in_background(app, listener))
    return address


def _mounted(page: Page, logins: Sequence[tuple[str, str]], hosts: Sequence[str]) -> FastAPI:
    app = unguarded_app(page.models, page.jobs)
    app.root_path = urlsplit(os.environ.get("GRADIO_ROOT_PATH", "")).path.rstrip("/")
    app.include_router(page_routes(page))
    gr.mount_gradio_app(
        app,
        page,
        "/",
        auth=list(logins) or None,
        theme=_theme(),
        css_paths=ASSETS / "page.css",
        favicon_path=str(ASSETS / "icon.svg"),
        footer_links=[],
        app_kwargs={"dependencies": [Depends(call_checker(page.jobs))]},
        show_error=False,
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,  # it would answer some requests from another process, where the guard doesn't stand
    )
    mount: Any = app.routes[-1]
    keys = [f"{user}:{password}" for user, password in logins]
    app.add_middleware(PageGuard, keys=keys, hosts=hosts, is_logged_in=mount.app.is_authenticated)
    return app


def _listen(host: str, port: int | None) -> socket.socket:
    """At `port`, or else at the first that is free from GRADIO_SERVER_PORT on."""
    first = int(os.environ.get("GRADIO_SERVER_PORT", FIRST_PORT))
    *earlier, last = range(first, first + int(os.environ.get("GRADIO_NUM_PORTS", PORTS))) if port is None else [port]
    for each in earlier:
        with suppress(HybridError):
            return listen(host, each, public=True)
    return listen(host, last, public=True)


def _restart_on_edit() -> None:
    """For `gradio app.py`, which names the folders to watch. Gradio itself reloads only a page that it launched."""
    folders, started = tuple(os.environ["GRADIO_WATCH_DIRS"].split(",")), time.time()
    modules = (getattr(module, "__file__", None) or "" for module in list(sys.modules.values()))
    files = [Path(name) for name in modules if name.startswith(folders) and "site-packages" not in name]
    files += ASSETS.glob("page.*")
    while not any(file.exists() and started < file.stat().st_mtime <= time.time() for file in files):
        time.sleep(0.5)
    os.execv(sys.executable, sys.orig_argv)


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
