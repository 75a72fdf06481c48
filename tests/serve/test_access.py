"""With no key, the server answers this machine's programs, and no other site's page."""

import socket
from contextlib import contextmanager

import httpx
import pytest
from typer.testing import CliRunner

from hybrid import HybridError
from hybrid.cli import app
from hybrid.serve import build_app, listen
from hybrid.serve.server import in_background


@contextmanager
def client_of(served):
    with in_background(served) as address, httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def keyless(tiny):
    allowed = {"allowed_hosts": ["api.example", "*.mine.example"], "allowed_origins": ["https://Notes.example:443/"]}
    with client_of(build_app([tiny("bert")], device="cpu", **allowed)) as client:
        yield client


def embed(client, **headers):
    return client.post("/embed", json={"text": "a"}, headers=headers)


@pytest.mark.parametrize(
    "host",
    ["localhost:8000", "127.0.0.1", "[::1]:8000", "192.0.2.7:80", "[2001:db8::7]", "api.example", "a.mine.example:443"],
)
def test_addresses_and_its_own_names_are_answered(keyless, host):
    assert embed(keyless, host=host).is_success and embed(keyless, host=host, origin=f"http://{host}").is_success


def test_it_answers_to_the_machines_name(keyless):
    assert embed(keyless, host=socket.gethostname()).is_success


@pytest.mark.parametrize(
    "name",
    ["other.example", "localhost.other.example", "127.0.0.1.other.example", "notmine.example", "www.api.example"],
)
def test_another_name_is_refused_with_the_cure(keyless, name):
    rebound = {"host": f"{name}:8000", "origin": f"http://{name}:8000", "sec-fetch-site": "same-origin"}
    for response in embed(keyless, **rebound), keyless.get("/v1/models", headers={"host": name}):
        assert response.status_code == 400 and f"--allow-host {name}," in response.json()["error"]["message"]


@pytest.mark.parametrize("origin", ["https://other.example", "http://192.0.2.7", "null"])
def test_another_sites_page_is_refused(keyless, origin):
    assert embed(keyless, origin=origin).status_code == 403
    assert keyless.post("/embed", content='{"text": "a"}', headers={"origin": origin}).status_code == 403


def test_a_page_of_this_machine_or_behind_its_proxy_is_answered(keyless):
    for origin in "http://localhost:3000", "http://[::1]:3000", "https://api.example":
        assert embed(keyless, origin=origin).is_success
    assert embed(keyless, origin="https://proxy.example", **{"sec-fetch-site": "same-origin"}).is_success


def preflight(client, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    return client.options("/embed", headers={"origin": origin, "authorization": ""} | asked)


def test_only_a_named_origin_may_read_an_answer_and_the_host_and_the_key_still_hold(keyless, served):
    notes, header = "https://notes.example", "access-control-allow-origin"
    for client in keyless, served.http:
        for response in preflight(client, notes), embed(client, origin=notes):
            assert response.is_success and response.headers[header] == notes
        for other in "http://notes.example", "https://notes.example:8443", "https://notes.example.other.example":
            assert not preflight(client, other).is_success and header not in embed(client, origin=other).headers
            assert embed(keyless, origin=other).status_code == 403
    assert embed(keyless, origin=notes, host="notes.example").status_code == 400
    refused = embed(served.http, origin=notes, authorization="")
    assert (refused.status_code, refused.headers[header]) == (401, notes)


@pytest.mark.parametrize("origin", ["notes.example", "https://notes.example/page", "https://*.example", "null", "*"])
def test_an_origin_that_could_never_match_or_lets_every_page_in_is_refused(origin):
    with pytest.raises(HybridError, match="any page" if origin == "*" else "isn't an origin"):
        build_app(allowed_origins=[origin])


def test_with_a_key_any_name_is_answered(served):
    assert embed(served.http, host="proxy.example").is_success
    assert embed(served.http, host="proxy.example", authorization="").status_code == 401


@pytest.mark.parametrize("name", ["https://api.example", "api.example:443", "api.*", ""])
def test_an_allowed_host_that_could_never_match_is_refused(name):
    with pytest.raises(HybridError, match="no scheme or port"):
        build_app(allowed_hosts=[name])


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_other_machines_are_not_let_in_by_accident(host):
    with pytest.raises(HybridError, match=r"HYBRID_API_KEY.*--public"):
        listen(host)


@pytest.mark.parametrize("flags", [["--public"], ["--api-key", "sesame"]])
def test_the_commands_flags_let_others_in(tiny, monkeypatch, flags):
    answers = []

    def run(served, listener):
        with client_of(served) as client:
            health = client.get("/health", headers={"host": "api.example"})
            page = preflight(client, "app://notes")
        answers.extend([listener.getsockname()[0], health.is_success, page.is_success])

    monkeypatch.setattr("hybrid.serve.run", run)
    command = ["serve", "--model", str(tiny("bert")), "--host", "0.0.0.0", "--port", "0", "--allow-host", "api.example"]
    CliRunner().invoke(app, [*command, "--allow-origin", "app://notes", *flags], catch_exceptions=False)
    assert answers == ["0.0.0.0", True, True]
