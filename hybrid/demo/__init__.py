"""The browser demo: `serve(build_page(Shelf()))`."""

from hybrid.demo.page import build_page
from hybrid.demo.server import serve
from hybrid.hosting.shelf import Shelf

__all__ = ["Shelf", "build_page", "serve"]
