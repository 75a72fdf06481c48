"""The endpoints, what the server refuses, and how it holds up under load."""

import gc
import html
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import psutil
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError, ValidationError
from gradio_client.utils import QueueError

from hybrid import HybridError
from hybrid.demo import Shelf, build_page, serve, snippets
from hybrid.demo.markup import ASSETS
from hybrid.serve import limits

PATIENT = {"timeout": 120}


def connect(site, **options):
    return closing(Client(site.url, verbose=False, analytics_enabled=False, httpx_kwargs=PATIENT, **options))


@pytest.fixture(scope="module")
def client(site):
    with connect(site) as client:
        yield client


@pytest.fixture(scope="module")
def web(site):
    with httpx.Client(base_url=site.url, **PATIENT) as web:
        yield web


def test_three_endpoints_need_only_a_text(client, site, pairing):
    model = site.shelf[pairing]
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {"/fill", "/generate", "/score"}
    assert client.predict("It is ___.", api_name="/fill") == [asdict(each) for each in model.fill("It is ___.")]
    assert client.predict("It is", api_name="/generate").strip()
    score = client.predict("It is so.", api_name="/score")
    assert score["logprob"] == pytest.approx(model.score("It is so.", whole_words=True).logprob)
    assert "".join(word["text"] for word in score["words"]) == "It is so."


def test_the_servers_own_routes_answer_beside_the_page(client, web, site, pairing):
    fills = web.post("fill", json={"text": "It {is|was}.", "markers": True}).json()["fills"]
    assert len(fills) == 2 and fills == client.predict("It {is|was}.", api_name="/fill")
    [choice] = web.post("v1/completions", json={"prompt": "It is", "max_tokens": 6, "seed": 1}).json()["choices"]
    assert choice["text"] == site.shelf[pairing].generate("It is", max_tokens=6, seed=1)


def test_an_endpoints_fill_stops_when_its_client_hangs_up(web, pairing, gate, until):
    gate.holds = lambda request: True
    event = web.post("gradio_api/call/fill", json={"data": ["It is ___.", pairing, 1, 2]}).json()["event_id"]
    with web.stream("GET", f"gradio_api/call/fill/{event}"):
        until(lambda: gate.calls)
    until(lambda: gate.ended)


def test_health_follows_the_first_models_load(serving, slow_download, until):
    with serving(slow_download.shelf) as site:
        health = httpx.get(f"{site.url}health", **PATIENT)
        assert (health.status_code, health.json()["status"]) == (503, "loading")
        slow_download.outcomes.put("broke off")
        until(lambda: httpx.get(f"{site.url}health", **PATIENT).json()["status"] == "failed")
        slow_download.outcomes.put(None)
        assert httpx.post(f"{site.url}embed", json={"text": "A"}, **PATIENT).is_success
        assert httpx.get(f"{site.url}health", **PATIENT).json()["status"] == "ok"


@pytest.mark.parametrize("prefix", ["", "writer/"], ids=["stripped", "kept"])
def test_it_works_under_a_proxys_path(serving, site, monkeypatch, prefix):
    monkeypatch.setenv("GRADIO_ROOT_PATH", "/writer")
    with serving(site.shelf, logins=[("ada", "secret")]) as behind, httpx.Client(base_url=behind.url + prefix) as web:
        assert web.get("", **PATIENT).is_success and web.get("hybrid/assets/page.js").is_success
        assert web.get("v1/models").status_code == 401
        web.post("login", data={"username": "ada", "password": "secret"})
        assert web.get("v1/models").is_success and web.get("config").json()["root"].endswith("/writer")


def test_a_share_link_leads_to_this_server(serving, site, monkeypatch):
    tunnels = []
    monkeypatch.setenv("GRADIO_SHARE", "True")
    monkeypatch.setattr("hybrid.demo.server.setup_tunnel", lambda host, port, *_: tunnels.append((host, port)))
    with serving(site.shelf) as shared:
        assert httpx.get(f"{shared.url}config", headers={"host": "a.gradio.live"}, **PATIENT).is_success
    assert tunnels == [("127.0.0.1", httpx.URL(shared.url).port)]


@pytest.mark.parametrize("login", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("client", snippets.CLIENTS)
def test_the_api_tabs_examples_run(serving, site, client, login, monkeypatch, capsys):
    monkeypatch.setenv(snippets.LOGIN, "ada:se:cret")
    with serving(site.shelf, logins=[("ada", "se:cret")]) if login else nullcontext(site) as served:
        [update] = snippets.snippets(client, served.url, login)
        examples = [html.unescape(code) for code in re.findall("<pre[^>]*>(.*?)</pre>", update["html"], re.DOTALL)]
        assert len(examples) >= 3
        for code in examples:
            capsys.readouterr()
            if client == "curl":
                printed = subprocess.run(["bash", "-c", code], capture_output=True, text=True, check=True).stdout
            else:
                exec(code, names := {})
                printed = capsys.readouterr().out
            if client == "gradio_client":
                names["client"].close()
                assert printed.partition("\n")[2].strip()  # its first line says that it has connected
            else:
                assert printed[2:].startswith("input"), printed


def test_a_server_that_strangers_can_reach_offers_no_download(serving, site, monkeypatch):
    for options, offered in ({}, True), ({"public": True}, False):
        monkeypatch.setattr(site.shelf, "on_request", ["shipped:large"])
        with serving(site.shelf, **options) as served:
            assert ("shipped:large" in httpx.post(f"{served.url}hybrid/models", json={}, **PATIENT).text) == offered


def test_ten_peoples_typing_does_not_keep_an_eleventh_from_a_fill(web, site, pairing, script, until):
    """No suggestion is ever finished, and no typist hangs up: only a newer keystroke ends an older one's work."""
    script.holds = lambda name, text: True

    def press(typist, key):
        inputs = {"model": pairing, "before": f"{typist} typed {key}", "after": "", "sender": f"typist {typist}"}
        return web.post("hybrid/complete", json=inputs).text

    jobs, keystrokes = site.page.jobs, []
    with ThreadPoolExecutor(50) as pool:
        try:
            for key in range(5):  # more in all than the queue has places
                older, keystrokes = keystrokes, [pool.submit(press, typist, key) for typist in range(10)]
                assert all("A newer request" in each.result() for each in older)
                until(lambda: jobs.waiting + jobs.running == 10)
            filling = {"model": pairing, "pieces": ["It ", "."], "markers": ["{is|was}"]}
            assert '"fill": ' in web.post("hybrid/fill", json=filling).text
            assert script.stopped and not any(each.done() for each in keystrokes)
        finally:
            script.release.set()
    assert all('"done": true' in each.result() for each in keystrokes)


@pytest.mark.parametrize(
    ("action", "inputs", "message"),
    [
        ("absent", {}, "Reload the page"),
        ("tiles", {"mask": "Causal", "length": 10**6, "size": 32}, "Reload the page"),
        ("score", {"model": "google-t5/t5-small", "text": "It is."}, "isn't served here"),
        ("fill", {"pieces": ["x" * limits.DRAFT, ""], "markers": ["___"]}, "the limit here is 20,000"),
        ("fill", {"pieces": ["It"], "markers": ["___"]}, "Reload the page"),
    ],
)
def test_the_pages_own_routes_check_what_they_are_sent(web, pairing, action, inputs, message):
    model = {"model": pairing} if action == "fill" else {}
    assert message in web.post(f"hybrid/{action}", json=model | inputs).text
    assert web.post(f"hybrid/{action}", content="{}", headers={"content-type": "text/plain"}).status_code == 400


def test_settings_reach_the_chosen_model(client, site):
    t5, settings = site.shelf.names[1], {"max_tokens": 6, "temperature": 1.5, "seed": 3}
    written = client.predict("It is", model=t5, **settings, api_name="/generate")
    assert written == site.shelf[t5].generate("It is", **settings)
    assert len(client.predict("It is ___.", top=3, api_name="/fill")) == 3


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("No blank.", {}, "has no blank"),
        ("It is ___very important___.", {}, "are emphasis"),
        ("A {<b>|}", {}, "{<b>|} has an empty choice"),
        (" ", {}, "is empty"),
        (None, {}, "Expected a text"),
        (["It is ___.", "So ___."], {}, "one string in each request"),
        ("___" + "x" * limits.REQUEST_BYTES, {}, "20,000 to fill"),
        ("It is ___.", {"top": limits.CHOICES + 1}, "the limit here is 10"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_explained(client, text, settings, message):
    with pytest.raises((AppError, ValidationError)) as raised:
        client.predict(text, **settings, api_name="/fill")
    assert message in str(raised.value)


def test_a_seed_of_minus_one_draws_afresh(client, web, pairing):
    drawing = {"max_tokens": 12, "temperature": 5}
    assert len({client.predict("It is", **drawing, seed=-1, api_name="/generate") for _ in range(2)}) == 2
    writing = {"model": pairing, "before": "It is", "after": "", "answer": False, "temperature": 5, "seen": []}
    first, second, refused = (
        web.post("hybrid/write", json=writing | {"seed": seed}).text for seed in ("-1", "-1", "-2")
    )
    assert re.findall('"written": .*', first) != re.findall('"written": .*', second) and "from 0 up" in refused


def test_a_visitor_cannot_name_a_model(client, tiny):
    with pytest.raises(AppError, match="isn't served here"):
        client.predict("It is ___.", model=str(tiny("bert")), api_name="/fill")


def test_no_file_is_stored_and_no_address_is_fetched(web):
    visits = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as other:
        Thread(target=other.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{other.server_port}/a.txt"
        as_file = {"path": address, "meta": {"_type": "gradio.FileData"}}
        answers = [
            web.post("gradio_api/upload", files={"files": ("a.txt", b"a")}),
            web.get(f"gradio_api/file={address}"),
            web.get(f"gradio_api/proxy={address}"),
            web.get("gradio_api/deep_link?session_hash=a"),
            web.post("gradio_api/call/fill", json={"data": ["It is ___.", as_file, 1, None]}),
        ]
        other.shutdown()
    assert [answer.status_code for answer in answers] == [404, 404, 404, 404, 422]
    assert not visits


def test_only_the_assets_folder_is_served(web):
    assert web.get("hybrid/assets/vendor/codemirror.js").is_success
    for path in "%2e%2e/routes.py", str(ASSETS.parent / "routes.py"), "vendor", "%00":
        assert web.get(f"hybrid/assets/{path}").status_code == 404


def test_nothing_is_shared_or_reported(site):
    assert site.url.startswith("http://127.0.0.1:")
    assert not (site.page.share or site.page.analytics_enabled or site.page.enable_monitoring)


def test_another_sites_name_or_page_is_refused(web, pairing):
    def answers(**headers):
        return [
            web.get("config", headers=headers),
            web.post("hybrid/load", json={"model": pairing}, headers=headers),
            web.post("gradio_api/call/fill", json={"data": ["It is ___.", pairing, 1, 1]}, headers=headers),
        ]

    for refused in answers(host="other.example:7860"):
        assert refused.status_code == 400 and "--allow-host other.example," in refused.text
    # Gradio lets any site read its answers at an address that it doesn't know as this machine's.
    assert {each.status_code for each in answers(host="[::1]:7860", origin="https://other.example")} == {403}
    assert all(each.is_success for each in answers(host="[::1]:7860", origin="http://[::1]:7860"))


@pytest.mark.parametrize(
    ("options", "variables", "others"),
    [
        ({"allowed_hosts": ["demo.example"]}, {}, 400),
        ({}, {"GRADIO_ROOT_PATH": "https://demo.example/writer"}, 400),
        ({"logins": [("ada", "secret")]}, {}, 200),
        ({}, {"SYSTEM": "spaces", "SPACE_ID": "ada/demo"}, 200),
    ],
    ids=["allowed", "root path", "login", "space"],
)
def test_a_proxys_name_is_answered(serving, site, monkeypatch, options, variables, others):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with serving(site.shelf, **options) as behind:
        ours, other = (
            httpx.get(f"{behind.url}hybrid/assets/page.js", headers={"host": host}, **PATIENT)
            for host in ("demo.example", "other.example")
        )
    assert (ours.status_code, other.status_code) == (200, others)


def test_other_machines_are_not_let_in_by_accident(site, monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    for host in None, "::":
        with pytest.raises(HybridError, match=r"--auth.*--public"):
            serve(site.page, host, block=False)


def test_it_listens_on_ipv6(serving, site):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("This machine has no IPv6.")
    with serving(site.shelf, host="::1") as served:
        assert httpx.get(f"{served.url}config", trust_env=False, **PATIENT).is_success


def test_a_login_is_asked_for_and_a_taken_port_is_explained(serving, pairing):
    with serving(Shelf([pairing], ""), logins=[("ada", "se:cret")]) as site:
        refused = httpx.post(f"{site.url}gradio_api/call/fill", json={"data": ["It is ___."]}, **PATIENT)
        assert refused.status_code == 401 and pairing not in httpx.get(site.url, **PATIENT).text
        assert httpx.post(f"{site.url}hybrid/load", json={"model": pairing}, **PATIENT).status_code == 401
        with httpx.Client(base_url=site.url, **PATIENT) as stranger:
            for path in "health", "openapi.json", "v1/models", "gradio_api/info", "gradio_api/heartbeat/a", "config":
                assert stranger.get(path).status_code == 401
            for path in "fill", "generate", "score", "embed", "predict", "v1/completions", "gradio_api/cancel":
                assert stranger.post(path, json={"text": "It is ___."}).status_code == 401
            assert stranger.get("v1/models", headers={"authorization": "Bearer ada:wrong"}).status_code == 401
            assert stranger.get("v1/models", headers={"authorization": "Bearer ada:se:cret"}).is_success
            stranger.post("login", data={"username": "ada", "password": "se:cret"})
            assert stranger.post("fill", json={"text": "It is ___."}).json()["fills"]
        with connect(site, auth=("ada", "se:cret")) as client:
            assert client.predict("It is ___.", api_name="/fill")
        with pytest.raises(HybridError, match="Choose another --port"):
            serve(build_page(site.shelf), port=httpx.URL(site.url).port, block=False)


def test_twenty_clients_each_get_what_they_would_alone(site, pairing):
    def ask(index):
        with connect(site) as client:
            return client.predict(f"Client {index} is", max_tokens=8, seed=index, api_name="/generate")

    alone = [site.shelf[pairing].generate(f"Client {index} is", max_tokens=8, seed=index) for index in range(20)]
    assert len(set(alone)) == 20
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(ask, range(20))) == alone


def test_a_busy_server_refuses_long_texts_at_once_and_says_when_it_is_full(client, web, site, pairing, endless, until):
    def join(tokens=5):
        return web.post("gradio_api/call/generate", json={"data": ["Go", pairing, tokens, None, None]})

    try:
        assert all(join(1 + index).is_success for index in range(limits.RUNNING))  # like ones would share a batch
        until(lambda: len(endless.started) == limits.RUNNING)
        with pytest.raises(AppError, match="4,001 characters, and the limit here is 4,000"):
            client.predict("x" * 4001, api_name="/generate")
        assert all(join().is_success for _ in range(limits.WAITING))
        until(lambda: site.page.jobs.full)
        with pytest.raises(QueueError):
            client.predict("Go", api_name="/generate")
        assert len(endless.started) == limits.RUNNING
    finally:
        endless.release.set()
    until(lambda: len(endless.closed) == limits.RUNNING + limits.WAITING)


def test_a_burst_does_not_pass_the_limit(web, pairing, endless, until):
    """Half of the requests are the page's and half an endpoint's, as they share one queue."""
    room, outcomes = limits.RUNNING + limits.WAITING, []
    writing = {"before": "Go", "after": "", "temperature": 0, "seed": "", "answer": False, "seen": []}

    def ask(index):
        call = {"data": ["Go", pairing, 1 + index, None, None]}
        if index % 2:
            answer = web.post("hybrid/write", json={"model": pairing, **writing})
        elif (answer := web.post("gradio_api/call/generate", json=call)).is_success:
            answer = web.get(f"gradio_api/call/generate/{answer.json()['event_id']}")
        outcomes.append(answer.text)

    with ThreadPoolExecutor(80) as pool:
        try:
            pool.map(ask, range(limits.RUNNING))
            until(lambda: len(endless.started) == limits.RUNNING)
            pool.map(ask, range(limits.RUNNING, 80))
            until(lambda: len(outcomes) == 80 - room)
            assert all("queue is full" in outcome for outcome in outcomes)
        finally:
            endless.release.set()
    assert len(endless.closed) == room


@pytest.mark.slow
def test_memory_is_flat_over_500_requests(web, site, pairing):
    """Each request comes from a new session, as each new visitor's would."""
    arguments = {"fill": ["It is ___.", pairing, 2, 3], "generate": ["It is", pairing, 5, None, None]}
    arguments["score"] = ["It is so.", pairing]

    def memory_after(requests):
        for index in range(requests):
            name = list(arguments)[index % 3]
            event = web.post(f"gradio_api/call/{name}", json={"data": arguments[name]}).json()["event_id"]
            assert "event: complete" in web.get(f"gradio_api/call/{name}/{event}").text
        gc.collect()
        return psutil.Process().memory_info().rss

    warm = memory_after(150)
    grown = memory_after(500) - warm
    assert grown < 10e6
