"""Models load once, with progress, and only those that were given."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from hybrid import HybridError, api
from hybrid.demo import Shelf, compare
from hybrid.serve import models as shelf


@pytest.fixture
def slow_load(monkeypatch):
    """Loading waits for `go`, and gives a new object each time."""
    go = threading.Event()
    monkeypatch.setattr(api, "load", lambda *_: go.wait() and Mock())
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


@pytest.mark.parametrize(("size", "progress"), [(5_000_000, "3 of 5 MB"), (0, "3 MB so far")])
def test_an_adapters_two_halves_are_downloaded_with_progress(tmp_path, slow_load, monkeypatch, until, size, progress):
    halves = {half: {"name": f"some/{half}", "revision": "abc"} for half in ("encoder", "causal")}
    (tmp_path / "hybrid.json").write_text(json.dumps(halves))
    monkeypatch.setattr(shelf.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shelf, "download_size", lambda name: size)
    statuses = Shelf([tmp_path]).loading(str(tmp_path))
    for half, arrived in zip(halves, (2_000_000, 1_000_000), strict=True):
        blobs = tmp_path / f"cache/models--some--{half}/blobs"
        blobs.mkdir(parents=True)
        (blobs / "weights.incomplete").write_bytes(bytes(arrived))
    until(lambda: next(statuses) == f"Downloading some/encoder, once: {progress}…")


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
    bare = models.stages(pairing)[0]
    found, expected = (model.fill("A ___ is ___.")[0] for model in (bare, open_tiny("modernbert")))
    assert (found.blanks, found.logprob) == (expected.blanks, pytest.approx(expected.logprob, abs=1e-4))
    assert set(bare.network.parameters()) < set(models[pairing].network.parameters())
    assert models[pairing].fill("A ___ is ___.")[0].blanks == before[0].blanks


def test_a_guided_pairing_is_compared_stage_by_stage(guided):
    models = Shelf([guided], "", device="cpu")
    assert [each.bundle.kind for each in models.stages(guided)] == ["encoder", "aligned", "guided"]
    *_, last = compare.compare(models, guided, "A class is ___.")
    parts = re.findall('</h2><p class="hy-note">(.*?)</p>', last["html"])
    assert parts[1:] == [f"{parts[0]} + an adapter", f"{parts[0]} + an adapter + the causal model of {guided}"]
    assert (last["html"].count("hy-fill"), last["html"].count("hy-written"), last["html"].count("hy-error")) == (
        3,
        2,
        0,
    )
