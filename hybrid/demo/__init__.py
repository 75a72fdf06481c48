"""The browser demo: `serve(build_page(Shelf()))`. It is a page mounted on `hybrid.serve`'s app."""

from hybrid.demo.page import build_page
from hybrid.demo.server import serve
from hybrid.serve.models import ServedModels as Shelf

__all__ = ["Shelf", "build_page", "serve"]
