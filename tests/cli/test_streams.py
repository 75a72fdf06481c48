"""What every command that takes texts shares: its input, its progress and its output."""

import itertools
import json
import sys

import pytest
import typer

from hybrid.cli import app, jobs, streams
from hybrid.cli.streams import Texts
from hybrid.errors import HybridError

ROWS = '{"text": "One ___"}\n\n{"text": "No blank"}\n{"text": "cut\n{"text": "Two\\nlines ___"}\n'


@pytest.fixture(scope="module")
def folder(open_tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("pairing")
    open_tiny("modernbert+aligned").save(path)
    return path


@pytest.fixture
def fill(command, folder):
    return lambda *arguments, **streams: command("fill", *arguments, "--model", folder, "--max-tokens", 1, **streams)


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Call it inside a test: the captured streams are made anew for each phase."""
    return lambda: monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True, raising=False)


def test_commands_that_read_files_share_their_flags():
    group = typer.main.get_command(app)
    commands = {**group.commands, **{f"eval {name}": each for name, each in group.commands["eval"].commands.items()}}
    flags = {name: {flag for param in each.params for flag in param.opts} for name, each in commands.items()}
    readers = {name for name in flags if flags[name] & {"--file", "--encoding", "file", "corpus", "data"}}
    assert {"fill", "pretrain", "eval cloze"} <= readers
    assert {name for name in readers if not {"--encoding", "--skip-broken"} <= flags[name]} == set()
    assert {name for name in readers if "--file" in flags[name] and "--column" not in flags[name]} == set()


def test_a_broken_row_is_named_by_its_line(fill, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(ROWS)
    status, _, error = fill("--file", path)
    assert status == 2 and f"{path}, line 4 is not valid JSON" in error and "--skip-broken" in error

    path.write_text(ROWS.replace('"cut', '"cut ___"}'))
    status, out, error = fill("--file", path)
    assert (status, out.count("\n")) == (2, 1)
    assert error.startswith(f"Error: {path}, line 3: The text has no blank") and "--skip-broken" in error


def test_broken_rows_are_skipped_on_request_and_counted(fill, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(ROWS)
    status, out, error = fill("--file", path, "--skip-broken")
    assert status == 0 and [line.split()[0] for line in out.splitlines()] == ["One", "Two\\nlines"]
    assert "line 3: The text has no blank" in error and "line 4 is not valid JSON" in error
    assert error.endswith("Skipped 2 rows in all.\n")


def test_an_evaluation_skips_rows_in_the_same_way(command, folder, tmp_path):
    (path := tmp_path / "a.csv").write_text("before,answer,after\nIt ,,.\nIt ,is,.\n")
    assert "line 2 has an empty answer" in command("eval", "cloze", path, "--model", folder)[2]
    _, out, error = command("eval", "cloze", path, "--model", folder, "--skip-broken", "--json")
    assert json.loads(out)["groups"][0]["blanks"] == 1 and "Skipped 1 row in all" in error


def test_a_wrong_setting_is_no_broken_row(fill):
    status, _, error = fill("--top", 999, stdin="A ___\n")
    assert status == 2 and "top is 999" in error and "--skip-broken" not in error
    status, _, error = fill("--top", 999, "--skip-broken", stdin="A ___\n" * 30)
    assert status == 2 and error.count("top is 999") == 1 and "rows" not in error
    status, _, error = fill("--choices", "a|b", "--choices", "c|d", "--skip-broken", stdin="A ___\n" * 30)
    assert status == 2 and error.count("2 list(s)") == 10 and "30 rows" in error and "no usable text" in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_standard_input_is_decoded_as_a_file_is(fill, encoding):
    out = fill("--json", stdin="Zoë’s café ___\r\rA ___".encode(encoding))[1]
    assert [json.loads(line)["input"] for line in out.splitlines()] == ["Zoë’s café ___", "A ___"]


def test_a_wrong_file_is_refused_before_a_model_is_opened(command, tmp_path):
    (tmp_path / "a.dat").write_text("id,text\n1,A ___\n")
    assert "no file or folder" in command("fill", "--file", tmp_path / "absent.txt", "--model", "./absent")[2]
    assert "is for a table" in command("fill", "--file", tmp_path / "a.dat", "--column", "text", "--model", "./no")[2]


def test_a_job_reads_only_a_chunk_ahead(monkeypatch, tmp_path):
    read = itertools.count()
    monkeypatch.setattr(streams, "placed_texts", lambda *_, **__: (("here", str(number)) for number in read))
    (tmp_path / "a.txt").touch()
    results = Texts(file=tmp_path / "a.txt").run(lambda chunk: [*map(int, chunk)])
    assert list(itertools.islice(results, 1000)) == [(str(number), number) for number in range(1000)]
    assert next(read) <= 1000 + jobs.CHUNK


def test_a_terminal_gets_a_bar_with_a_total_and_each_warning_once(command, terminal, tmp_path):
    (tmp_path / "a.txt").write_text("The café opened.\n" * 3, encoding="cp1252")
    assert "3/3" not in command("corrupt", "--file", tmp_path / "a.txt")[2]
    terminal()
    error = command("corrupt", "--file", tmp_path / "a.txt")[2]
    assert "3/3" in error and error.count("as Windows-1252") == 1


def test_no_text_reaches_a_terminal_as_an_escape_sequence(fill, terminal):
    text = "\x1b[2J\x9b\x07 ___"
    assert fill(text)[1].startswith(text[:-3])
    terminal()
    assert fill(text)[1].startswith(r"\x1b[2J\x9b\x07")
    line = fill(text, "--json")[1]
    assert json.loads(line)["input"] == text and not {"\x1b", "\x9b"} & set(line)
    assert r"\x1b[2J" in fill("--file", "\x1b[2J.txt")[2]


@pytest.mark.parametrize("text", ["___", "a\0b ___", "הוא הלך אל ___ אתמול", "<s></s><pad> ___ <unk>", "a ___ " * 50])
def test_odd_texts_keep_all_but_their_blanks(fill, tmp_path, text):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    [best] = json.loads(fill("--file", tmp_path / "a.jsonl", "--json", "--beams", 1)[1])["fills"]
    assert best["text"] == text.replace("___", "{}").format(*best["blanks"])


@pytest.mark.parametrize("name", ["fill", "generate", "score", "embed"])
def test_a_lone_surrogate_is_refused(command, folder, name):
    status, _, error = command(name, "a \udce9 ___", "--model", folder)
    assert status == 2 and "lone surrogate" in error


def test_no_text_at_all_is_an_error(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n")
    with pytest.raises(HybridError, match=r"no usable text in .*a\.csv"):
        list(Texts(file=tmp_path / "a.csv").run(list))
