"""The page: its markup, its endpoints and what they share."""

import json
import os
from contextlib import ExitStack

import gradio as gr
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hybrid.demo import compare, denoise, editor, kernels, score, snippets
from hybrid.demo.benchmarks import load_records
from hybrid.demo.endpoints import add_endpoints
from hybrid.demo.markup import ASSETS
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.serve.queue import Queue
from hybrid.storage.pairing import SAMPLING
from hybrid.writing.request import MARKER

SESSIONS = 64  # Gradio keeps a copy of the page's layout for each, and the page needs none of them
START = "import(`${window.gradio_config.root}/hybrid/assets/page.js`).then((page) => page.start(element));"


class Page(gr.Blocks):
    """Gradio gives the theme, the login and the endpoints. The tabs are page.html, run by the scripts beside it."""

    def __init__(self, models: ServedModels) -> None:
        super().__init__(title="Hybrid", analytics_enabled=None if "GRADIO_ANALYTICS_ENABLED" in os.environ else False)
        self.models, self.jobs, self.records = models, Queue(), load_records()
        self.state_session_capacity = SESSIONS
        self.serving = ExitStack()

    def close(self, verbose: bool = True) -> None:
        """Stop a server that `serve` left running in the background."""
        self.serving.close()


def build_page(shelf: ServedModels) -> Page:
    """It loads no model: `serve` starts the first."""
    # Even with analytics off, Gradio logs the last 10,000 requests and summarises them all after each one.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "100")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", "1000000")
    page = Page(shelf)
    with page:
        gr.HTML(_markup(page), apply_default_css=False, js_on_load=START)
        add_endpoints(shelf, page.jobs)
    page.queue(max_size=limits.WAITING)
    return page


def _markup(page: Page) -> str:
    settings = {"marker": MARKER.pattern, "limit": limits.DRAFT, "blanks": limits.BLANKS}
    templates = Environment(loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(
        models=page.models,
        records=page.records,
        has_gpu_record=any(record.machine["gpu"] for record in page.records.values()),
        editor_settings=json.dumps(settings),
        temperature=SAMPLING["temperature"],
        limits=limits,
        editor=editor,
        compare=compare,
        score=score,
        denoise=denoise,
        kernels=kernels,
        snippets=snippets,
    )
