import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hybrid.storage.atomic import settled, whole_file, whole_folder, write_whole
from hybrid.storage.caches import cache_entry

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes, links and renames")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def save(folder, text):
    partial = folder.with_name("partial")
    with whole_folder(folder, partial):
        partial.mkdir()
        for name in "a", "b":
            (partial / name).write_text(text)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_whole(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), whole_file(tmp_path / "a", tmp_path / "partial") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "old"}


def test_a_write_takes_over_what_a_kill_left(tmp_path):
    (tmp_path / "run.json.partial").write_text("half of a longer text")
    write_whole(tmp_path / "run.json", "new")
    assert contents(tmp_path) == {"run.json": "new"}


@posix
def test_modes_follow_the_umask_except_in_a_cache(tmp_path):
    before = os.umask(0o002)
    try:
        write_whole(tmp_path / "shared", "")
        entry = cache_entry(tmp_path, "key", lambda folder: (folder / "private").touch())
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "shared", entry, entry / "private")]
    assert modes == [0o664, 0o700, 0o600]


@posix
def test_one_writer_makes_a_cached_entry_for_all_and_clears_what_a_kill_left(tmp_path):
    texts, written = [letter * 100_000 for letter in "abcdefgh"], []
    entry = cache_entry(tmp_path, "key", lambda _: None)
    entry.rename(tmp_path / f".partial-{entry.name}killed")

    def write_and_read(text):
        folder = cache_entry(tmp_path, "key", lambda new: written.append((new / "a").write_text(text)))
        return (folder / "a").read_text()

    with ThreadPoolExecutor(4) as pool:
        [read] = set(pool.map(write_and_read, texts))
    assert read in texts and len(written) == 1
    assert list(filter(os.path.isdir, tmp_path.iterdir())) == [entry]


@posix
def test_every_file_is_on_the_disk_before_it_takes_its_place(tmp_path, monkeypatch):
    flushed = {}
    monkeypatch.setattr(os, "fsync", lambda file: flushed.update({os.fstat(file).st_ino: names(tmp_path)}))
    save(tmp_path / "folder", "new")
    write_whole(tmp_path / "file", "new")
    assert flushed == {
        (tmp_path / "folder/a").stat().st_ino: ["partial"],
        (tmp_path / "folder/b").stat().st_ino: ["partial"],
        (tmp_path / "file").stat().st_ino: ["file.partial", "folder"],
    }


@posix
def test_a_folder_may_hold_links_and_read_only_files(tmp_path):
    partial = tmp_path / "partial"
    with whole_folder(tmp_path / "folder", partial):
        partial.mkdir()
        (partial / "notes").touch(0o444)
        (partial / "link").symlink_to(tmp_path / "gone")
    assert names(tmp_path) == ["folder"] and names(tmp_path / "folder") == ["link", "notes"]


def test_a_kill_at_any_moment_leaves_the_old_folder_or_the_new(tmp_path, monkeypatch):
    live, copies = tmp_path / "live", []
    live.mkdir()
    save(live / "model", "old")

    def copying_first(real):
        def call(*arguments, **keywords):
            copies.append(shutil.copytree(live, tmp_path / f"killed-{len(copies)}"))
            return real(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        for name in "rename", "fsync", "unlink", "rmdir":
            patch.setattr(os, name, copying_first(getattr(os, name)))
        save(live / "model", "new")

    assert [".model.old", "partial"] in map(names, copies)
    for copy in copies:
        assert contents(settled(copy / "model")) in ({"a": "old", "b": "old"}, {"a": "new", "b": "new"})
        save(copy / "model", "newer")
        assert names(copy) == ["model"] and contents(copy / "model") == {"a": "newer", "b": "newer"}
