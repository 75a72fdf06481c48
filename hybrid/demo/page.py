"""The page: its tabs, its endpoints and its queue."""

import os

import gradio as gr

from hybrid.demo import limits
from hybrid.demo.compare import add_compare
from hybrid.demo.denoise import add_denoise
from hybrid.demo.endpoints import add_endpoints
from hybrid.demo.kernels import add_kernels
from hybrid.demo.markup import panel, tag
from hybrid.demo.score import add_score
from hybrid.demo.shelf import Shelf
from hybrid.demo.workspace import add_workspace

TAGLINE = "A masked language model that fills blanks of any length, and writes on."


def build_page(shelf: Shelf) -> gr.Blocks:
    """No model is loaded until a visitor uses it."""
    # Even with analytics off, Gradio logs the last 10,000 requests and summarises them all after each one.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "100")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", "1000000")
    analytics = None if "GRADIO_ANALYTICS_ENABLED" in os.environ else False
    with gr.Blocks(title="Hybrid", analytics_enabled=analytics) as page:
        panel(tag("header", "hy-masthead", tag("h1", "", "Hybrid"), tag("p", "", TAGLINE)))
        model = gr.Dropdown(shelf.names, label="Model", filterable=False, visible=len(shelf.names) > 1)
        with gr.Tab("Fill and generate"):
            add_workspace(shelf, model)
        with gr.Tab("Compare"):
            add_compare(shelf, model)
        with gr.Tab("Score"):
            add_score(shelf, model)
        with gr.Tab("Denoise") as tab:
            add_denoise(shelf, model, tab)
        with gr.Tab("Kernels") as tab:
            add_kernels(tab)
        add_endpoints(shelf)
    return page.queue(max_size=limits.WAITING)
