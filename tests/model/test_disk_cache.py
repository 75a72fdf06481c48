"""The folder of converted models: private, never locked, and never trusted when it is damaged."""

import errno
import gc
import os
import stat
import subprocess
import sys
import threading
import weakref

import onnx
import pytest
import torch
import xxhash

import hybrid
from hybrid.runtime import disk_cache
from hybrid.runtime.engine import graph, sessions

TEXTS = ["The", "A class is an object that"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE", str(tmp_path))
    monkeypatch.setattr(disk_cache, "_in_use", weakref.WeakKeyDictionary())
    return tmp_path / "converted"


@pytest.fixture
def written(monkeypatch):
    """Has an entry for each graph that is converted."""
    real, calls = sessions.LazySession._write, []
    monkeypatch.setattr(sessions.LazySession, "_write", lambda *given: calls.append(1) or real(*given))
    return calls


def graphs_in(root):
    return sorted(file.parent for file in root.glob(f"*/{sessions.WEIGHTS}"))


def test_a_graph_is_converted_once_and_again_for_other_weights(open_tiny, root, written):
    expected = open_tiny("bert").embed(TEXTS)
    assert torch.equal(open_tiny("bert").embed(TEXTS), expected) and len(written) == 1
    changed = open_tiny("bert")
    changed.network.encoder.blocks[1].mlp.up.weight.data[3, 5] += 1
    assert not torch.equal(changed.embed(TEXTS), expected) and len(graphs_in(root)) == 2


def test_zeros_inside_any_cached_file_are_noticed(open_tiny, root):
    expected = open_tiny("bert+llama").fill("The ___ is bound.", max_tokens=2)
    files = {file: file.read_bytes() for file in root.glob("*/*") if file.name != disk_cache.CHECKSUM}
    for file, content in files.items():
        damaged = bytearray(content)
        damaged[20:40] = bytes(20)
        file.write_bytes(damaged)
    assert open_tiny("bert+llama").fill("The ___ is bound.", max_tokens=2) == expected
    assert all(file.read_bytes() == content for file, content in files.items() if file.parent in graphs_in(root))


def test_what_the_converter_writes_changes_only_with_the_format(open_tiny, root):
    """If this fails, raise `sessions.FORMAT`, and note the new digest beside it."""
    for name in "bart", "llama", "modernbert", "t5":
        for precision in "float32", "int8":
            model = open_tiny(name)
            model.bundle.precision = precision
            model.embed("a") if name == "modernbert" else model.generate("a", max_tokens=1)
    nodes = (onnx.load(each / sessions.GRAPH, load_external_data=False).graph.node for each in graphs_in(root))
    layouts = sorted(repr([(node.op_type, [*node.input], [*node.output]) for node in each]) for each in nodes)
    assert (sessions.FORMAT, xxhash.xxh3_64_hexdigest("".join(layouts).encode())) == (4, "3ccb050340f6716e")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_only_its_owner_can_read_a_converted_model(open_tiny, root):
    root.mkdir(0o755)
    before = os.umask(0)
    try:
        open_tiny("bert+llama").fill("The ___ is bound.", max_tokens=2)
    finally:
        os.umask(before)
    assert graphs_in(root)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [root, *root.rglob("*")]} == {0o700, 0o600}


def test_a_read_only_cache_is_used(open_tiny, monkeypatch, written, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = open_tiny("bert").embed(TEXTS)
    for change in "utime", "mkdir", "chmod", "rename":  # root may write whatever the modes say
        monkeypatch.setattr(os, change, refuse)
    assert torch.equal(open_tiny("bert").embed(TEXTS), expected)
    assert len(written) == 1 and not caplog.text


def test_a_paused_writer_holds_nobody_up(root):
    begun, go_on, found = threading.Event(), threading.Event(), []

    def paused():
        begun.set()
        go_on.wait(60)
        return "late"

    writer = threading.Thread(target=lambda: found.append(disk_cache.cached_json("key", paused)))
    writer.start()
    begun.wait(60)
    assert [disk_cache.cached_json(key, lambda: "early") for key in ("other", "key")] == ["early"] * 2
    go_on.set()
    writer.join()
    assert found == ["early"] and len(list(root.iterdir())) == 2


def test_a_models_entries_never_evict_one_another(open_tiny, root, monkeypatch, written):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 1)
    open_tiny("bert+llama").fill("The ___ is bound.", max_tokens=2)
    open_tiny("bert+llama").fill("The ___ is bound.", max_tokens=2)
    assert len(written) == len(graphs_in(root)) == 3


def test_the_graph_that_was_used_longest_ago_makes_room(open_tiny, root, monkeypatch):
    open_tiny("bert").embed("a")
    [oldest] = graphs_in(root)
    os.utime(oldest, (0, 0))
    open_tiny("roberta").embed("a")
    (abandoned := root / f"{disk_cache.PARTIAL}killed").mkdir()
    os.utime(abandoned, (0, 0))
    gc.collect()
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 1.9 * sum(file.stat().st_size for file in oldest.iterdir()))
    open_tiny("distilbert").embed("a")
    assert len(graphs_in(root)) == 2 and not oldest.exists() and not abandoned.exists()


def test_a_full_disk_gets_a_message_and_leaves_nothing(open_tiny, root, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = open_tiny("bert")
    before = set(root.iterdir())
    monkeypatch.setattr(graph.Graph, "weight", full)
    with pytest.raises(hybrid.HybridError, match=r"No space left.*HYBRID_CACHE"):
        model.embed("a")
    assert set(root.iterdir()) == before


def test_it_runs_without_a_cache_folder_and_says_so(open_tiny, tmp_path, monkeypatch, caplog):
    expected = open_tiny("bert").embed(TEXTS)
    (tmp_path / "file").touch()
    monkeypatch.setenv("HYBRID_CACHE", str(tmp_path / "file"))
    assert torch.equal(open_tiny("bert").embed(TEXTS), expected)
    assert "Set HYBRID_CACHE" in caplog.text


def test_a_slow_conversion_is_announced_once(open_tiny, monkeypatch, caplog):
    monkeypatch.setattr(sessions, "SLOW", 0)
    for _ in range(2):
        open_tiny("bert").embed("a")
    assert caplog.text.count("Converting the 2 layers of an encoder to float32") == 1


FORKING = """
import multiprocessing, sys, torch, hybrid

torch.set_num_threads(2)
torch.ones(2**20).sum()  # starts OpenMP's threads
model = hybrid.load(sys.argv[1], "cpu")

def fill(anew):
    torch.ones(2**20).sum()
    return (hybrid.load(sys.argv[1], "cpu") if anew else model).fill("The ___ is bound.", max_tokens=2)[0].text

expected = fill(False)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(fill, [False, True]).get(100) == [expected] * 2
worker = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 100}
loader = torch.utils.data.DataLoader([False], None, collate_fn=fill, **worker)
assert list(loader) == [expected] == [fill(False)]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_worker_fills_after_its_parent_has(tiny):
    result = subprocess.run([sys.executable, "-c", FORKING, tiny("t5")], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
