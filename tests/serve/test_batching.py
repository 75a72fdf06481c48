"""Requests that wait share a batch, and each gets its own answer."""

import gc
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from hybrid.serve import app, limits, operations
from hybrid.serve.queue import Job, Queue


@pytest.fixture
def gate(monkeypatch, served):
    """Holds the device until `gate.open()`, and notes the size of each later batch of generation in `gate.batches`."""

    class Gate:
        def __init__(self):
            self.batches, self.held, self.opened = [], threading.Event(), threading.Event()
            self.open = self.opened.set

        def wait_for(self, waiting):
            while served.http.get("/health").json()["waiting"] != waiting:
                time.sleep(0.01)

    gate, generate = Gate(), operations._generate
    monkeypatch.setattr(operations, "_embed", lambda *_: gate.held.set() or [[gate.opened.wait()]])
    monkeypatch.setattr(operations, "_generate", lambda *given: gate.batches.append(len(given[2])) or generate(*given))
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
    health = served.http.get("/health")
    assert (health.status_code, health.json()["status"], health.json()["running"]) == (503, "full", 1)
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


def test_health_says_when_a_step_never_ends(served, gate, monkeypatch):
    assert served.http.get("/health").json()["status"] == "ok"
    monkeypatch.setattr(app, "STUCK_SECONDS", 0)
    health = served.http.get("/health")
    assert (health.status_code, health.json()["status"]) == (503, "stuck")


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


@pytest.fixture
def endless(monkeypatch):
    """A request whose first text starts with "Endless" is run over and over. Gives the errors that ended those."""
    ended, run = [], Queue._run

    class Repeated:
        def __init__(self, operation):
            self.operation = operation

        def __eq__(self, other):
            return self.operation == other

        def __call__(self, inputs, on_piece):
            try:
                while "Endless" in str(inputs[0]):
                    self.operation(inputs, on_piece)
            except Exception as error:
                ended.append(type(error).__name__)
                raise
            return self.operation(inputs, on_piece)

    def run_repeated(queue, jobs):
        jobs[0].operation = Repeated(jobs[0].operation)
        run(queue, jobs)

    monkeypatch.setattr(Queue, "_run", run_repeated)
    return ended


def wait_until(served, running, waiting=0):
    for _ in range(6000):
        health = served.http.get("/health").json()
        if (health["running"], health["waiting"]) == (running, waiting):
            return
        time.sleep(0.02)
    pytest.fail(f"The queue stayed at {health}.")


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/fill", {"text": "Endless ___."}),
        ("/generate", {"text": "Endless", "beams": 2}),
        ("/score", {"text": "Endless"}),
        ("/embed", {"text": "Endless"}),
        ("/v1/completions", {"prompt": "Endless", "stream": True}),
        ("/v1/completions", {"prompt": "Endless", "suffix": " it"}),
        ("/infill", {"prompt": "Endless", "input_suffix": " it"}),
        ("/complete", {"text": "Endless"}),
        ("/rephrase", {"text": "Endless name", "words": "name"}),
        ("/proofread", {"text": "Endless is the nmae."}),
    ],
)
def test_running_work_lets_others_in_and_stops_when_its_client_hangs_up(served, pairing, endless, route, body):
    short = {"text": "A name", "seed": 1, "max_tokens": 3}
    with send(served, route, json.dumps(body)):
        wait_until(served, running=1)
        assert served.http.post("/generate", json=short).json()["text"] == pairing.generate(**short)
        assert endless == []
    wait_until(served, running=0)
    assert endless == ["Abandoned"]


def test_a_newer_request_with_the_same_id_ends_the_older_one(served, endless):
    def ask(route, text, client):
        return served.http.post(route, json={"text": text}, headers={"X-Client-Id": client})

    with ThreadPoolExecutor(1) as pool:
        older = pool.submit(ask, "/complete", "Endless", "ann")
        wait_until(served, running=1)
        assert ask("/complete", "A na", "bob").is_success and ask("/embed", "A", "ann").is_success
        assert not older.done() and ask("/complete", "A na", "ann").is_success
        assert (older.result().status_code, older.result().json()["error"]["code"]) == (409, "superseded")
    wait_until(served, running=0)


def test_the_row_of_a_client_that_hangs_up_is_dropped_and_the_others_go_on(served, gate, pairing, monkeypatch):
    generate, begun, left, written = operations._generate, threading.Event(), threading.Event(), []

    def held(*given):
        begun.set()
        left.wait()
        written.extend(generate(*given))
        return written

    monkeypatch.setattr(operations, "_generate", held)
    body = {"text": "A name", "seed": 1, "min_tokens": 12, "max_tokens": 12}
    staying = gate.pool.submit(served.http.post, "/generate", json=body)
    gate.wait_for(1)
    with send(served, "/generate", json.dumps(body)):
        gate.wait_for(2)
        gate.open()
        begun.wait()
        [leaving] = served.queue._batches[-1].jobs[1:]
    while not leaving.abandoned:
        time.sleep(0.01)
    left.set()
    assert staying.result().json()["text"] == pairing.generate(**body)
    assert [each.tokens for each in written] == [12, 1]


def test_long_requests_run_one_at_a_time_and_leave_room_for_a_short_one_like_them(served, pairing, endless):
    settings = {"top": 2, "max_tokens": 2}
    long = json.dumps({"text": ["Endless ___ and ___."] * 64} | settings)
    with ExitStack() as clients:
        for _ in range(limits.RUNNING):
            clients.enter_context(send(served, "/fill", long))
        wait_until(served, running=1, waiting=limits.RUNNING - 1)
        fills = served.http.post("/fill", json={"text": "It ___."} | settings).json()["fills"]
        assert [fill["text"] for fill in fills] == [fill.text for fill in pairing.fill("It ___.", **settings)]
    wait_until(served, running=0)


def test_a_request_does_not_wait_for_ever_to_share_a_batch(served, endless, monkeypatch):
    with send(served, "/embed", '{"text": "Endless"}'), ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr("hybrid.serve.queue.PATIENCE_SECONDS", 1e9)
        wait_until(served, running=1)
        answer = pool.submit(served.http.post, "/embed", json={"text": "A"})
        wait_until(served, running=1, waiting=1)
        monkeypatch.setattr("hybrid.serve.queue.PATIENCE_SECONDS", 0)
        assert answer.result().is_success
    wait_until(served, running=0)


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
