"""The tutorial's commands run in order, on a tiny guided pairing and made-up pages."""

import json
import shlex
import textwrap
import urllib.request
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hybrid.api
import hybrid.serve
from hybrid.cli import app
from hybrid.serve.server import in_background
from hybrid.training.corpus import python_docs

SMALLER = {
    "--minutes 30": "--steps 2 --batch-tokens 128",
    "eval text": "eval text --passages 2",
    "serve": "serve --port 0",
}


@pytest.mark.pages("^# Tutorial")
def test_the_tutorial_leads_from_a_folder_to_an_editors_request(page, open_tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-docs").mkdir()
    for number, text in enumerate(python_docs()[:80]):
        Path(f"my-docs/{number}.md").write_text(f"---\nid: {number}\n---\n{textwrap.fill(text[:200])}\n", "utf-8")
    open_tiny("modernbert+llama").save("default")
    real_load, answers = hybrid.api.load, []
    monkeypatch.setattr(hybrid.api, "load", lambda name, *rest, **more: real_load(name or "default", *rest, **more))
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)
    *commands, curl = (block.replace("\\\n", "").replace("shipped:base", "default") for block in page.blocks("sh"))

    def answer_the_request(server, listener):
        _, url, _, header, _, body = shlex.split(curl)
        with in_background(server, listener) as address:
            url = url.replace("http://127.0.0.1:8000", address)
            with urllib.request.urlopen(
                urllib.request.Request(url, body.encode(), dict([header.split(": ")]))
            ) as reply:
                answers.append(json.load(reply))

    monkeypatch.setattr(hybrid.serve, "run", answer_the_request)
    printed = {}
    for command in commands:
        for usual, smaller in SMALLER.items():
            command = command.replace(usual, smaller)
        _, *words = shlex.split(command)
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed[words[0]] = result.output

    assert "passage 5" in printed["prepare"] and "id: " not in printed["prepare"]
    assert "of 80 files, whole" in printed["pretrain"]
    assert next(command for command in commands if " eval " in command) in printed["pretrain"]
    assert "words completed" in printed["eval"] and Path("my-model/model.safetensors").exists()
    assert isinstance(answers[0]["choices"][0]["text"], str)
