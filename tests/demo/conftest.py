"""A server on 127.0.0.1 with tiny models, and a Chromium to visit it."""

import json
import os
import queue
import re
import shutil
import socket
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from hybrid import inference
from hybrid.decoding.pausing import pause
from hybrid.inference.generating import Completion
from hybrid.requests.writing import FillRequest
from hybrid.writing import editing, pipeline
from hybrid.writing.request import Draft

PATIENCE = 120  # seconds; a test waits this long only when it is about to fail
WINDOWS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 640}}
QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def pairing(open_tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "pairing"
    open_tiny("modernbert+aligned").save(folder)
    return str(folder)


@pytest.fixture(scope="session")
def guided(open_tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "guided"
    open_tiny("modernbert+llama").save(folder)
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
            url = serve(page, **{"port": free_port(), "block": False, **options})
            yield SimpleNamespace(url=url, shelf=shelf, page=page)
        finally:
            page.close()

    return run


@pytest.fixture(scope="module")
def site(serving, pairing, tiny, tmp_path_factory):
    """It serves a pairing and a T5, with a BART as the peer, and has made-up benchmark records from a CPU and a GPU."""
    from hybrid.demo import Shelf, benchmarks
    from hybrid_kernels.bench.records import Record, Row

    records = tmp_path_factory.mktemp("records")
    cpu = {"date": "2026-01-02", "gpu": None, "cpu": "Abacus 9", "instructions": "AVX2", "threads": 1}
    cpu["versions"] = {"torch": "2"}
    rows = [Row("causal", 128, "forward", "hybrid", ms=1.0)]
    Record("attention", "length", {"dtype": "float32"}, cpu, rows).save(records / "a.json")
    rows = [
        Row("causal", 128, "forward", "hybrid", ms=1.0, graph_ms=0.5, tflops=300),
        Row("causal", 128, "forward", "SDPA", ms=2.0, graph_ms=0.4),
        Row("causal", 128, "forward", "eager", problem="ran out of <memory>"),
    ]
    Record("attention", "length", {"dtype": "bfloat16"}, cpu | {"gpu": "Loom 100"}, rows).save(records / "b.json")
    with ExitStack() as stack:
        with patch.object(benchmarks, "records_folder", return_value=records):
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

    real = inference.stream

    def stream(bundle, text, *rest):
        return forever(text) if bundle is site.shelf[pairing].bundle else real(bundle, text, *rest)

    def next_sentence(bundle, before, *_):
        with closing(forever(before)) as pieces:
            yield from map(editing.Insertion, pieces)

    def forever(text):
        streams.started.append(text)
        try:
            yield " on"
            while not streams.release.wait(0.2):
                yield " on"
        finally:
            streams.closed.append(text)

    def generate(bundle, request, inputs, on_piece):
        with closing(forever(inputs[0][0])) as pieces:
            for piece in pieces:
                on_piece(0, piece)
        streams.closed += [text for text, _ in inputs[1:]]
        return [Completion(" on", 1, 1, False)] * len(inputs)

    monkeypatch.setattr("hybrid.serve.operations._generate", generate)
    monkeypatch.setattr(inference, "stream", stream)
    monkeypatch.setattr(editing, "next_sentence", next_sentence)
    yield streams
    streams.release.set()


@pytest.fixture
def gate(site, pairing, monkeypatch):
    """The pairing's fills are noted in `calls`. Those that `holds` picks keep searching until `release` is set."""
    gate = SimpleNamespace(calls=[], ended=[], holds=lambda request: False, release=threading.Event())
    real, own = pipeline._fill_windows, site.shelf[pairing].bundle
    quick = FillRequest(beams=1, max_tokens=1, rescore=False)

    def fill_windows(bundle, drafts, request):
        if bundle is not own:
            return real(bundle, drafts, request)
        [draft] = drafts
        gate.calls.append(SimpleNamespace(text="___".join(draft.text.pieces), blanks=draft.blanks))
        try:
            while gate.holds(request) and not gate.release.wait(0.1):
                real(bundle, [Draft.split("It ___.")], quick)
            return real(bundle, drafts, request)
        finally:
            gate.ended.append(draft)

    monkeypatch.setattr(pipeline, "_fill_windows", fill_windows)
    yield gate
    gate.release.set()


@pytest.fixture
def script(monkeypatch):
    """The model's answers, as a test sets them. The page, its routes and the queue are the real ones.

    `asked` has each request as (operation, text). One for which `holds` is true is answered only when `release` is set.
    If it `pauses` meanwhile, the server can stop it, and it is then listed in `stopped`.
    """
    from hybrid.writing import completing, proofreading, rephrasing

    script = SimpleNamespace(suggestions={}, slips={}, rephrasings={}, sentences=[], asked=[], stopped=[])
    script.holds, script.pauses, script.release = lambda name, text: False, True, threading.Event()

    def wait(name, text):
        script.asked.append((name, text))
        try:
            while script.holds(name, text) and not script.release.wait(0.02):
                if script.pauses:
                    pause()
        except Exception:
            script.stopped.append((name, text))
            raise

    def answer(found):
        if isinstance(found, Exception):
            raise found
        return found

    def word_by_word(bundle, before, after, request):
        wait("complete", before)
        for ending, found in script.suggestions.items():
            if before.endswith(ending):
                yield completing.Completion(answer(found), 1.0) if isinstance(found, str | Exception) else found

    def proofread(bundle, text, request):
        wait("proofread", text)
        found = [match for wrong in script.slips for match in re.finditer(rf"\b{wrong}\b", text)]
        return [proofreading.Slip(*match.span(), answer(script.slips[match[0]]), 0.9) for match in found]

    def rephrase(bundle, text, place, request):
        words = text[slice(*place)]
        wait("rephrase", words)
        return [SimpleNamespace(blanks=[each]) for each in answer(script.rephrasings.get(words, []))]

    def next_sentence(bundle, before, after, request, characters, seen):
        wait("write", before)
        yield editing.Insertion(next(each for each in script.sentences if each not in seen and each not in before))

    monkeypatch.setattr(completing, "word_by_word", word_by_word)
    monkeypatch.setattr(proofreading, "proofread", proofread)
    monkeypatch.setattr(rephrasing, "rephrase", rephrase)
    monkeypatch.setattr(editing, "next_sentence", next_sentence)
    yield script
    script.release.set()


@pytest.fixture
def slow_download(pairing, tmp_path, monkeypatch):
    """A shelf whose model comes from a mock of the hub. Each try stalls at 2 of 5 MB until it is given an outcome."""
    from hybrid.demo import Shelf
    from hybrid.serve import models as shelf
    from hybrid.storage import hub

    download = SimpleNamespace(shelf=Shelf(["some/model"], ""), begun=threading.Event(), outcomes=queue.Queue())

    def download_commit(*_):
        blobs = tmp_path / "models--some--model/blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        (blobs / "weights.incomplete").write_bytes(bytes(2_000_000))
        download.begun.set()
        if failure := download.outcomes.get(timeout=PATIENCE):
            raise OSError(failure)
        return Path(pairing)

    monkeypatch.setattr(shelf.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "_listing", lambda *_: ("a" * 40, {"config.json": 0, "model.safetensors": 5_000_000}))
    monkeypatch.setattr(hub, "_download_commit", download_commit)
    return download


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
    def open_page(url, ready=".cm-content", stored=None, **device):
        """Unless something is `stored`, nothing is asked as one types, so a test's requests are its own."""
        stored = (
            {"hybrid-hy-switches": json.dumps({"suggest": False, "proofread": False})} if stored is None else stored
        )
        items = [{"name": name, "value": value} for name, value in stored.items()]
        storage = {"origins": [{"origin": url.rstrip("/"), "localStorage": items}]} if items else None
        context = browser.new_context(storage_state=storage, **{"viewport": WINDOWS["desktop"], **device})
        context.set_default_timeout(1000 * PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or faults.append(sent.url))
        try:
            page.goto(url)
            page.locator(ready).wait_for()
            yield page
        finally:
            context.close()
        assert not faults

    return open_page


@pytest.fixture(scope="module")
def page(visit, site):
    """A module's tests share one page, since loading it takes longer than most of them."""
    with visit(site.url) as page:
        yield page


@pytest.fixture(params=WINDOWS)
def each_window(request, page):
    page.set_viewport_size(WINDOWS[request.param])
    yield
    page.set_viewport_size(WINDOWS["desktop"])


@pytest.fixture(scope="session")
def editor_of():
    return Editor


@pytest.fixture
def editor(page):
    """Empty, and with no history."""
    editor = Editor(page)
    editor.tab.dispatch_event("click")
    page.locator("[data-action=delete]").dispatch_event("click")
    return editor


@pytest.fixture
def helping(editor, script):
    """The editor with suggestions and underlines on, and scripted answers."""
    with editor.settings("#hy-switches", suggest=True, proofread=True):
        editor.wait_until_ready()
        yield editor


class Editor:
    VIEW = """async () => {
        const { EditorView } = await import(new URL("hybrid/assets/vendor/codemirror.js", location.href));
        return EditorView.findFromDOM(document.querySelector(".cm-editor"));
    }"""

    def __init__(self, page):
        self.page, self.keys, self.tab = page, page.keyboard, page.locator("#hy-editor-tab")
        self.area, self.status = page.locator(".cm-content"), page.locator(".hy-toolbar .hy-status")
        self.popup, self.grey = page.locator(".hy-popup"), page.locator(".hy-suggestion")
        self.choices, self.slips = page.locator(".hy-choices span"), page.locator(".cm-lintRange")

    def view(self, function):
        return self.page.evaluate(f"async () => ({function})(await ({self.VIEW})())")

    @property
    def text(self):
        return self.view("view => view.state.doc.toString()")

    @property
    def selection(self):
        return tuple(self.view("view => [view.state.selection.main.from, view.state.selection.main.to]"))

    def select(self, start, end=None):
        self.view(f"view => (view.dispatch({{selection: {{anchor: {start}, head: {end or start}}}}}), view.focus())")

    def write(self, text):
        """As a paste over all that is there."""
        changes = f"{{from: 0, to: view.state.doc.length, insert: {json.dumps(text)}}}"
        caret = f"{{anchor: {json.dumps(text)}.length}}"
        paste = f"{{changes: {changes}, selection: {caret}, scrollIntoView: true, userEvent: 'input.paste'}}"
        self.view(f"view => (view.focus(), view.dispatch({paste}))")

    def button(self, name):
        return self.page.locator("#editor").locator(f"button:text-is('{name}'), button[aria-label='{name}']")

    def press(self, name):
        if self.button(name).evaluate("button => button.matches('#hy-menu:not(:popover-open) *')"):
            self.button("Menu").click()
        self.button(name).click()

    def option(self, name):
        return self.popup.get_by_role("option").filter(has=self.page.get_by_text(name, exact=True))

    def listed(self):
        """The choices, once they have come."""
        self.page.locator(".hy-popup[aria-busy=false]").wait_for()
        return self.choices.all_text_contents()

    def open(self, kind, index=0):
        self.area.locator(f".hy-{kind}").nth(index).click()
        return self.listed()

    def wait_until_ready(self):
        self.page.locator(".hy-toolbar .hy-status:not(.hy-working)").wait_for(state="attached")

    def log_in(self, user):
        self.page.get_by_label("username").fill(user)
        self.page.get_by_label("password").fill("secret")
        self.page.get_by_role("button", name="Login").click()
        self.area.wait_for()

    def settle(self):
        self.page.locator(".hy-editor[aria-busy=false]").wait_for()

    def run(self, name, text=None):
        if text is not None:
            self.write(text)
        self.press(name)
        self.settle()

    def marks(self, kind):
        return self.area.locator(f".hy-{kind}").all_text_contents()

    @contextmanager
    def settings(self, form="#hy-settings", **values):
        def put(values):
            script = """(form, values) => Object.fromEntries(Object.entries(values).map(([name, value]) => {
                const [control, key] = [form.elements[name], typeof value === "boolean" ? "checked" : "value"];
                const old = control[key];
                control[key] = value;
                control.dispatchEvent(new Event("input", { bubbles: true }));
                return [name, old];
            }))"""
            return self.page.locator(form).evaluate(script, values)

        old = put(values)
        try:
            yield
        finally:
            put(old)


@pytest.fixture
def late_answers(page):
    """A network that goes on delivering after the page has hung up, in whatever order the test says."""
    install = """(action) => {
        window.late = { real: fetch, waiting: [] };
        window.fetch = (url, options) => String(url).endsWith(action)
            ? new Promise((give) => late.waiting.push(give))
            : late.real.call(window, url, options);
    }"""
    # It returns once the page has read the answer's first part, and has had its turn to use it.
    give = """([index, text]) => new Promise((done) => {
        let reads = 0;
        const reader = { read: async () => (requestAnimationFrame(done), { value: text, done: reads++ > 0 }) };
        late.waiting[index]({ ok: true, body: { pipeThrough: () => ({ getReader: () => reader }) } });
    })"""

    def answer(index, **update):
        page.evaluate(give, [index, "".join(f"data: {json.dumps(each)}\n\n" for each in (update, {"done": True}))])

    @contextmanager
    def hold(action):
        page.evaluate(install, f"/{action}")
        try:
            yield SimpleNamespace(
                answer=answer, wait_for=lambda count: page.wait_for_function(f"late.waiting.length >= {count}")
            )
        finally:
            page.evaluate("() => { window.fetch = late.real }")

    return hold
