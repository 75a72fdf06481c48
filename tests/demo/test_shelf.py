"""Models load once, with progress, and only those that were given."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from hybrid import HybridError, api
from hybrid.demo import Shelf, shelf


@pytest.fixture
def slow_load(monkeypatch):
    """Loading waits for `go`, and gives a new object each time."""
    go = threading.Event()
    monkeypatch.setattr(api, "load", lambda name: go.wait() and Mock())
    yield go
    go.set()


def test_visitors_who_ask_together_share_one_load(pairing, slow_load):
    models = Shelf([pairing])
    visitors = [models.loading(pairing) for _ in range(3)]
    assert all(next(statuses).startswith("Loading") for statuses in visitors)
    with ThreadPoolExecutor(4) as pool:
        loaded = pool.map(models.__getitem__, [pairing] * 4)
        slow_load.set()
        assert len(set(loaded)) == 1
    assert not list(models.loading(pairing))


def test_an_adapters_encoder_is_downloaded_with_progress(tmp_path, slow_load, monkeypatch):
    (tmp_path / "hybrid.json").write_text(json.dumps({"encoder": {"name": "some/encoder", "revision": "abc"}}))
    blobs = tmp_path / "cache/models--some--encoder/blobs"
    blobs.mkdir(parents=True)
    monkeypatch.setattr(shelf.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shelf, "download_size", lambda *source: {("some/encoder", "abc"): 5_000_000}[source])
    statuses = Shelf([tmp_path]).loading(str(tmp_path))
    assert "some/encoder, once: 0 of 5 MB" in next(statuses)
    (blobs / "weights.incomplete").write_bytes(bytes(2_000_000))
    assert "2 of 5 MB" in next(statuses)


def test_a_failed_load_is_reported_and_tried_again(tmp_path, open_tiny):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{")
    name = str(tmp_path / "model")
    models = Shelf([name])
    with pytest.raises(HybridError, match="damaged"):
        list(models.loading(name))
    (tmp_path / "model/config.json").unlink()
    open_tiny("bert").save(name)
    assert models[name].bundle.kind == "encoder"


def test_only_the_given_models_are_opened(pairing, tiny):
    models = Shelf([pairing], "")
    for name in (str(tiny("t5")), ""):
        with pytest.raises(HybridError, match="isn't served here"):
            models[name]


def test_a_wrong_path_is_refused_at_the_start(tmp_path):
    with pytest.raises(HybridError, match="There is no folder"):
        Shelf([tmp_path / "absent"])


def test_the_bare_encoder_is_the_original_on_the_pairings_weights(pairing, open_tiny):
    models = Shelf([pairing], device="cpu")
    before = models[pairing].fill("A ___ is ___.")
    bare = models.bare_encoder(pairing)
    found, expected = (model.fill("A ___ is ___.")[0] for model in (bare, open_tiny("modernbert")))
    assert (found.blanks, found.logprob) == (expected.blanks, pytest.approx(expected.logprob, abs=1e-4))
    assert set(bare.network.parameters()) < set(models[pairing].network.parameters())
    assert models[pairing].fill("A ___ is ___.")[0].blanks == before[0].blanks
