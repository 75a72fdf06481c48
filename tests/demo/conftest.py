"""A server on 127.0.0.1 with tiny models, and a Chromium to visit it."""

import os
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest

PATIENCE = 120  # seconds; a test waits this long only when it is about to fail
QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def pairing(open_tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "pairing"
    open_tiny("modernbert+aligned").save(folder)
    return str(folder)


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def serving(free_port):
    from hybrid.demo import build_page, serve

    @contextmanager
    def run(shelf, **options):
        page = build_page(shelf)
        try:
            yield SimpleNamespace(url=serve(page, port=free_port(), block=False, **options), shelf=shelf, page=page)
        finally:
            page.close()

    return run


@pytest.fixture(scope="module")
def site(serving, pairing, tiny, tmp_path_factory):
    """It serves a pairing and a T5, with a BART as the peer, and has one made-up benchmark record."""
    from hybrid.demo import Shelf, kernels
    from hybrid_kernels.bench.records import Record, Row

    records = tmp_path_factory.mktemp("records")
    machine = {"date": "2026-01-02", "gpu": None, "cpu": "Abacus 9", "instructions": "AVX2", "threads": 1}
    machine["versions"] = {"torch": "2"}
    rows = [Row("causal", 128, "forward", "hybrid", ms=1.0)]
    Record("attention", "length", {"dtype": "float32"}, machine, rows).save(records / "attention.json")
    with ExitStack() as stack:
        with patch.object(kernels, "records_folder", return_value=records):
            served = stack.enter_context(serving(Shelf([pairing, tiny("t5")], tiny("bart"), device="cpu")))
        yield served


@pytest.fixture(scope="session")
def until():
    def wait(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)

    return wait


@pytest.fixture
def endless(site, pairing, monkeypatch):
    """The pairing writes until it is stopped or `release` is set, so that no test races the end of a text."""
    streams = SimpleNamespace(started=[], closed=[], release=threading.Event())

    def stream(text, **settings):
        streams.started.append(text)
        try:
            yield " on"
            while not streams.release.wait(0.2):
                yield " on"
        finally:
            streams.closed.append(text)

    monkeypatch.setattr(site.shelf[pairing], "stream", stream)
    yield streams
    streams.release.set()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def visit(browser):
    """A page, open at `url`. It may raise no script error, open no dialog, and ask nothing of another address."""

    @contextmanager
    def open_page(url):
        context = browser.new_context(viewport={"width": 1100, "height": 900})
        context.set_default_timeout(1000 * PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or faults.append(sent.url))
        try:
            page.goto(url)
            page.locator(".hy-chip").first.wait_for()
            yield page
        finally:
            context.close()
        assert not faults

    return open_page
