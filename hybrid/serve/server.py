"""Listen on a port, and run the app there."""

import asyncio
import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import uvicorn
from fastapi import FastAPI

from hybrid.errors import HybridError
from hybrid.serve.guard import is_loopback

log = logging.getLogger("hybrid")

SHUTDOWN_SECONDS = 20  # for the requests in hand to finish, after SIGTERM
CLOSING_SECONDS = 2  # then for their clients to be told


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
    log.info("Serving at %s. Press Ctrl-C to stop.", address_of(listener))
    with suppress(KeyboardInterrupt):  # uvicorn raises it again once it has stopped
        _Server(app).run([listener])


@contextmanager
def in_background(app: FastAPI, listener: socket.socket | None = None) -> Iterator[str]:
    """Serve from a thread, by default on a free port of this machine. Gives the address."""
    with listener or listen() as listener:
        server, address = _Server(app), address_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    """As it stops it ends the queue's jobs: at once or, after SIGTERM, when they have had time to finish."""

    def __init__(self, app: FastAPI) -> None:
        # With a `log_config`, uvicorn would close every log handler of the program that it runs in.
        super().__init__(uvicorn.Config(app, log_config=None, log_level="warning", access_log=False))
        self.queue, self.grace = getattr(app.state, "queue", None), 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.grace = SHUTDOWN_SECONDS if sig == signal.SIGTERM else 0
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.timeout_graceful_shutdown = self.grace + CLOSING_SECONDS
        if self.queue:
            asyncio.get_running_loop().call_later(self.grace, self.queue.refuse_all, "The server is stopping.")
        await super().shutdown(sockets)
