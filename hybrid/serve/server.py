"""Listen on a port, and run the app there."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from hybrid.errors import HybridError
from hybrid.hosting.access import is_loopback

log = logging.getLogger("hybrid")

SHUTDOWN_SECONDS = 20  # for the requests in hand to finish, after Ctrl-C or SIGTERM


def listen(host: str = "127.0.0.1", port: int = 0, api_key: str | None = None, public: bool = False) -> socket.socket:
    """An address that other machines can reach needs a key, unless the server is meant to be `public`."""
    if api_key is None and not (public or is_loopback(host)):
        raise HybridError(
            f"At {host}, anyone who can reach this machine could use the models. Set HYBRID_API_KEY to ask for a key, "
            "or add --public to let everyone in."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise HybridError(
            f"Can't listen on port {port} at {host}: it is taken, or the address isn't this machine's. Choose another "
            "--port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits for an ACK
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM. No request is logged, since texts may be private."""
    log.info("Serving at %s. Press Ctrl-C to stop.", _address(listener))
    _server(app).run([listener])


@contextmanager
def in_background(app: FastAPI) -> Iterator[str]:
    """Serve from a thread, on a free port of this machine. Gives the address."""
    with listen() as listener:
        server = _server(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        address = _address(listener)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def _server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    return uvicorn.Server(config)


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
