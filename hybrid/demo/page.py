"""The page: its markup, its endpoints and what they share."""

import json
import os

import gradio as gr
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hybrid.demo import compare, denoise, editor, kernels, score
from hybrid.demo.benchmarks import load_records
from hybrid.demo.endpoints import add_endpoints
from hybrid.demo.jobs import JobQueue
from hybrid.demo.markup import ASSETS
from hybrid.hosting import limits
from hybrid.hosting.shelf import Shelf
from hybrid.storage.pairing import SAMPLING
from hybrid.writing.request import MARKER

START = "import(`${window.gradio_config.root}/hybrid/assets/page.js`).then((page) => page.start(element));"


class Page(gr.Blocks):
    """Gradio gives the theme, the login and the endpoints. The tabs are page.html, run by the scripts beside it."""

    def __init__(self, shelf: Shelf) -> None:
        super().__init__(title="Hybrid", analytics_enabled=None if "GRADIO_ANALYTICS_ENABLED" in os.environ else False)
        self.shelf, self.records = shelf, load_records()
        self.model_jobs = JobQueue(on_device=True)
        self.quick_jobs = JobQueue()  # a picture that runs no model needn't wait for others' writing


def build_page(shelf: Shelf) -> Page:
    """It loads no model: `serve` starts the first."""
    # Even with analytics off, Gradio logs the last 10,000 requests and summarises them all after each one.
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "100")
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", "1000000")
    page = Page(shelf)
    with page:
        gr.HTML(_markup(page), apply_default_css=False, js_on_load=START)
        add_endpoints(shelf, page.model_jobs)
    page.queue(max_size=limits.WAITING)
    return page


def _markup(page: Page) -> str:
    settings = {"marker": MARKER.pattern, "limit": limits.DRAFT, "window": limits.WINDOW, "blanks": limits.BLANKS}
    templates = Environment(loader=FileSystemLoader(ASSETS), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(
        shelf=page.shelf,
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
    )
