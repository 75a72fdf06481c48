"""Only one thread uses the device at a time, as two on MPS would kill the process."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
import torch

from hybrid.demo import Shelf
from hybrid.kinds.bundle import Bundle
from hybrid.runtime.turns import device_turn
from hybrid.serve import build_app
from hybrid.serve.server import in_background


@pytest.fixture
def device(monkeypatch):
    """A stand-in, which each module's pass and each move of a model occupies for a while. It notes any overlap."""
    device, busy, place = SimpleNamespace(users=set(), overlaps=[]), threading.Lock(), Bundle.place

    def occupy(name, seconds):
        device.users.add(threading.get_ident())
        if not busy.acquire(blocking=False):
            return device.overlaps.append(name)
        time.sleep(seconds)
        busy.release()

    monkeypatch.setattr(Bundle, "place", lambda *given: occupy("place", 0.5) or place(*given))
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: occupy(type(module), 0.002)):
        yield device


def test_the_page_its_endpoints_a_load_and_the_server_never_overlap(site, pairing, tiny, device, monkeypatch):
    t5 = str(tiny("t5"))
    monkeypatch.setattr(site.page, "models", Shelf([pairing, t5], "", device="cpu"))
    site.page.models[pairing]
    writing = {"before": "Go", "after": "", "temperature": 1, "seed": "1", "answer": False, "seen": []}
    damage = {"text": "A class is made.", "objective": "rtd", "density": 0.5, "mean_span": 3, "seed": 0}

    def page(action, model=pairing, **inputs):
        return '"done": true' in web.post(f"{site.url}hybrid/{action}", json={"model": model, **inputs}).text

    def endpoint(model):
        """With a model that isn't loaded, its job waits for a thread that needs the device."""
        event = web.post(f"{site.url}gradio_api/call/fill", json={"data": ["It is ___.", model, 1, 2]}).json()
        return "event: complete" in web.get(f"{site.url}gradio_api/call/fill/{event['event_id']}").text

    with (
        in_background(build_app([pairing], device="cpu")) as server,
        httpx.Client(timeout=120, trust_env=False) as web,
        ThreadPoolExecutor(8) as pool,
    ):
        answers = [
            pool.submit(endpoint, site.shelf.names[1]),
            pool.submit(page, "write", **writing),
            pool.submit(page, "fill", pieces=["It is ", "."], markers=["___(word)"]),
            pool.submit(page, "load", t5),
            pool.submit(lambda: web.post(f"{server}/generate", json={"text": "Go", "max_tokens": 20}).is_success),
            pool.submit(lambda: all(page("denoise", **damage) for _ in range(10))),
        ]
        assert all(answer.result() for answer in answers)
    assert len(device.users) >= 5 and device.overlaps == []


def test_a_thread_that_waits_gets_the_next_turn(until):
    from hybrid.runtime import turns

    order = []

    def take_turn(name):
        with device_turn():
            order.append(name)

    with ThreadPoolExecutor(1) as pool:
        with device_turn():
            take_turn("nested")
            pool.submit(take_turn, "other")
            until(turns._next_in_line.locked)
        take_turn("again")
    assert order == ["nested", "other", "again"]
