"""The HTTP API: plain JSON routes, and OpenAI's. `build_app` gives a FastAPI app."""

from hybrid.serve.app import build_app
from hybrid.serve.server import listen, run

__all__ = ["build_app", "listen", "run"]
