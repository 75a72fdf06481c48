"""Requests that wait share a batch, and each gets its own answer."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from hybrid.hosting import limits
from hybrid.serve import operations
from hybrid.serve.batching import Job


@pytest.fixture
def gate(monkeypatch, served):
    """Holds the worker until `gate.open()`, and notes the size of each later batch of generation in `gate.batches`."""

    class Gate:
        def __init__(self):
            self.batches, self.held, self.opened = [], threading.Event(), threading.Event()
            self.open = self.opened.set

        def wait_for(self, waiting):
            while served.http.get("/health").json()["waiting"] != waiting:
                time.sleep(0.01)

    gate, generate = Gate(), operations.Generate.__call__
    monkeypatch.setattr(operations.Embed, "__call__", lambda *_: gate.held.set() or [[gate.opened.wait()]])
    monkeypatch.setattr(
        operations.Generate, "__call__", lambda *given: gate.batches.append(len(given[1])) or generate(*given)
    )
    with ThreadPoolExecutor(limits.WAITING + 1) as gate.pool:
        gate.pool.submit(served.http.post, "/embed", json={"text": "hold"})
        gate.held.wait()
        yield gate
        gate.open()


def test_a_full_queue_refuses_at_once_and_then_runs_as_one_batch(served, gate, pairing):
    bodies = [{"text": f"The name {n} is", "seed": n, "max_tokens": 4} for n in range(limits.WAITING)]
    answers = [gate.pool.submit(served.http.post, "/generate", json=body) for body in bodies]
    gate.wait_for(limits.WAITING)
    refused = served.http.post("/generate", json=bodies[0])
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    gate.open()
    assert [answer.result().json()["text"] for answer in answers] == [pairing.generate(**body) for body in bodies]
    assert gate.batches == [limits.WAITING]


def test_one_bad_text_fails_alone_and_other_settings_run_apart(served, gate, pairing):
    greedy = {"temperature": 0, "max_tokens": 4}
    bodies = [{"text": text} | greedy for text in ("A name", "word " * 700, "A class")]
    bodies.append(bodies[0] | {"max_tokens": 2})
    answers = [gate.pool.submit(served.http.post, "/generate", json=body) for body in bodies]
    gate.wait_for(4)
    gate.open()
    assert "reads at most" in answers.pop(1).result().json()["error"]["message"] and bodies.pop(1)
    assert [answer.result().json()["text"] for answer in answers] == [pairing.generate(**body) for body in bodies]
    assert sorted(gate.batches) == [1, 1, 1, 1, 3]


def send(served, route, body):
    connection = HTTPConnection(urlsplit(served.address).netloc)
    connection.request("POST", route, body, dict(served.http.headers) | {"content-type": "application/json"})
    return closing(connection)


def test_a_client_that_hangs_up_leaves_the_queue(served, gate):
    with send(served, "/generate", '{"text": "A"}'):
        gate.wait_for(1)
    gate.wait_for(0)
    gate.open()
    served.http.post("/score", json={"text": "A"}).raise_for_status()
    assert gate.batches == []


def test_a_stream_that_is_closed_stops_its_model(served, monkeypatch):
    told, tell = [], Job.tell

    def tell_and_wait(job, event):
        told.append(event)
        tell(job, event)
        while job.streamed and not job.abandoned:
            time.sleep(0.01)

    monkeypatch.setattr(Job, "tell", tell_and_wait)
    with served.openai.completions.create(
        model=served.names.pairing, prompt="A", max_tokens=200, stream=True
    ) as stream:
        next(stream)
    served.http.post("/score", json={"text": "A"}).raise_for_status()
    assert [type(event).__name__ for event in told] == ["Piece", "Abandoned", "list"]


@pytest.mark.parametrize("requests", [5, pytest.param(500, marks=pytest.mark.slow)])
def test_twenty_clients_each_get_their_own_answers_and_memory_stays_flat(served, pairing, requests):
    def client(number):
        texts = [f"Client {number} sends the name {turn}" for turn in range(requests)]
        return texts, [served.http.post("/embed", json={"text": text}).json()["embedding"][0] for text in texts]

    def load():
        with ThreadPoolExecutor(20) as pool:
            return list(pool.map(client, range(20)))

    for texts, firsts in load():
        assert firsts == pytest.approx(pairing.embed(texts)[:, 0].tolist(), abs=1e-5)
    before = psutil.Process().memory_info().rss
    load()
    assert psutil.Process().memory_info().rss - before < 20e6
    if requests > 5:
        gc.collect()
        assert sum(type(each) is Job for each in gc.get_objects()) <= 20
