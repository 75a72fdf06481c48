"""Which commit a name opens, and what is said when the hub fails."""

import errno
import json
import socket

import huggingface_hub
import pytest
import torch
import transformers
from fastapi import Response

import hybrid
from hybrid import HybridError
from hybrid.nn.pooling import Normalise, Pooling

NAME = "base/encoder"


def logprob(model):
    return model.score(" the object", given="A name").logprob


def pushed(model):
    """Change the model and push it. Gives its score and its commit."""
    with torch.no_grad():
        model.network.decoder.query += 0.5
    return logprob(model), model.push_to_hub("me/mine").rpartition("/")[2]


def go_offline(monkeypatch, offline=True):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)


@pytest.mark.parametrize("revision", [None, "main"])
def test_each_load_gives_the_latest_push_and_a_commit_needs_no_request(hub, monkeypatch, revision):
    model = hybrid.pair(NAME, device="cpu")
    first, commit = pushed(model)
    assert logprob(hybrid.load("me/mine", "cpu", revision=revision)) == first
    second, _ = pushed(model)
    assert logprob(hybrid.load("me/mine", "cpu", revision=revision)) == second != first

    for repository in hub.values():
        repository.requests.clear()
    assert logprob(hybrid.load("me/mine", "cpu", revision=commit)) == first
    assert not hub["me/mine"].requests
    assert logprob(hybrid.load("me/mine", "cpu", revision=revision)) == second
    assert len(hub["me/mine"].requests) == 1 and not hub[NAME].requests
    go_offline(monkeypatch)
    assert logprob(hybrid.load("me/mine", "cpu", revision=revision)) == second


def test_the_cached_copy_opens_when_the_hub_is_down_and_not_when_it_refuses(hub, monkeypatch, caplog):
    expected = hybrid.load(NAME, "cpu").score("A name")
    hub[NAME].faults["/api/"] = Response(status_code=503)
    assert hybrid.load(NAME, "cpu").score("A name") == expected
    assert f"commit {hub[NAME].sha()[:7]}" in caplog.text and "HTTP 503" in caplog.text
    hub[NAME].faults["/api/"] = Response(status_code=401)
    with pytest.raises(HybridError, match=r"rejects your token.*set HF_HUB_OFFLINE=1"):
        hybrid.load(NAME)

    with socket.socket() as unanswered:  # bound, and not listening
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        assert hybrid.load(NAME, "cpu").score("A name") == expected
        with pytest.raises(HybridError, match=r"hasn't been downloaded yet.*can't be reached.*Check the connection"):
            hybrid.load("base/other")


def test_a_broken_update_leaves_the_earlier_commit_usable_offline(hub, monkeypatch):
    model = hybrid.pair(NAME, device="cpu")
    first, _ = pushed(model)
    hybrid.load("me/mine", "cpu")
    second, commit = pushed(model)
    hub["me/mine"].faults[f"GET /me/mine/resolve/{commit}/adapter"] = Response(b"cut short")
    with pytest.raises(HybridError, match=r"broke off.*the rest start over"):
        hybrid.load("me/mine")
    go_offline(monkeypatch)
    assert logprob(hybrid.load("me/mine", "cpu")) == first
    go_offline(monkeypatch, False)
    hub["me/mine"].faults.clear()
    assert logprob(hybrid.load("me/mine", "cpu")) == second


@pytest.mark.parametrize("revision", [None, "main"])
@pytest.mark.parametrize(
    ("request_part", "status", "code", "token", "message"),
    [
        ("/api/", 401, "", True, "rejects your token"),
        ("/api/", 401, "", False, "neither a folder nor a model"),
        ("/api/", 404, "RepoNotFound", True, "neither a folder nor a model"),
        ("/api/", 404, "RevisionNotFound", True, "no revision 'main'"),
        ("/api/", 403, "", True, "refuses to send.*token may read"),
        ("/api/", 429, "", True, "too many requests"),
        ("/api/", 503, "", True, r"out of order \(HTTP 503\)"),
        ("/resolve/", 401, "GatedRepo", False, r"is gated\. Accept its terms"),
        ("/resolve/", 403, "GatedRepo", True, r"is gated\. Accept its terms"),
        ("/resolve/", 401, "", True, "rejects your token"),
    ],
)
def test_a_failure_is_given_its_own_cause(hub, monkeypatch, revision, request_part, status, code, token, message):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", not token)
    hub[NAME].faults[request_part] = Response(status_code=status, headers={"X-Error-Code": code})
    with pytest.raises(HybridError, match=message):
        hybrid.load(NAME, revision=revision)


def test_a_full_disk_and_a_busy_hub_are_not_blamed_on_the_connection(hub, monkeypatch, open_tiny):
    def fill_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    open_tiny("bert").push_to_hub("me/mine")
    hub["me/mine"].faults["/api/models/"] = Response(status_code=429)
    with pytest.raises(HybridError, match=r"couldn't be uploaded.*too many requests"):
        open_tiny("bert").push_to_hub("me/mine")
    monkeypatch.setattr("huggingface_hub.file_download.http_get", fill_disk)
    with pytest.raises(HybridError, match=r"No space left on device\. Make room"):
        hybrid.load(NAME)


@pytest.mark.parametrize("stated_class", ["BertModel", "BertForMaskedLM"])
@pytest.mark.parametrize("is_sentence_model", [True, False])
def test_what_transformers_cached_is_never_pooled_by_a_guess(
    hub, tiny, open_tiny, tmp_path, monkeypatch, stated_class, is_sentence_model
):
    model, folder = open_tiny("bert"), tmp_path / "published"
    model.bundle.pooling = Pooling(32, ["cls"], [Normalise()]) if is_sentence_model else None
    model.save(folder)
    (folder / "hybrid.json").unlink()
    transformers.AutoModel.from_pretrained(tiny("bert")).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text()) | {"architectures": [stated_class]}
    (folder / "config.json").write_text(json.dumps(config))
    hub[NAME].commit({file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*.*")})
    for file in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        huggingface_hub.hf_hub_download(NAME, file)

    go_offline(monkeypatch)
    with pytest.raises(HybridError, match=r"may be a sentence model.*once while online"):
        hybrid.load(NAME)
    for offline in False, True:
        go_offline(monkeypatch, offline)
        assert torch.equal(hybrid.load(NAME, "cpu").embed("A name"), model.embed("A name"))
