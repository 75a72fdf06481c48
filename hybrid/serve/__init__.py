"""The one server: `build_app` gives the FastAPI app, and the demo mounts its page on the same one.

A request passes `guard.py`, is checked and made a job in `operations.py`, and waits its turn in `queue.py`.
"""

from hybrid.serve.app import build_app
from hybrid.serve.server import listen, run

__all__ = ["build_app", "listen", "run"]
