"""The tutorial's commands run in order, on a tiny encoder, the stand-in hub and a real server."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hybrid.cli import app
from hybrid.serve.server import in_background
from hybrid.training.corpus import python_docs

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
SMALLER = {
    "answerdotai/ModernBERT-base": "base/encoder",
    "--minutes 10": "--steps 2 --batch-tokens 64",
    "hybrid serve": "hybrid serve --port 0",
}


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_from_a_folder_of_text_to_a_served_model(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-texts").mkdir()
    Path("my-texts/a.txt").write_text("\n".join(python_docs()[:100]), encoding="utf-8")
    replaced, printed = dict(SMALLER), []
    with ExitStack() as stack:

        def run_in_background(served, listener):
            replaced["http://127.0.0.1:8000"] = stack.enter_context(in_background(served))

        monkeypatch.setattr("hybrid.serve.run", run_in_background)
        for line in "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)).splitlines():
            if line.startswith("hybrid eval"):
                assert line in printed[-1]
            for old, new in replaced.items():
                line = line.replace(old, new)
            program, *arguments = shlex.split(line)
            if program == "hybrid":
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                printed.append(result.output)
            else:
                assert ":8000" not in line.replace(replaced["http://127.0.0.1:8000"], "")
                printed.append(subprocess.check_output([program, "--fail", "--noproxy", "*", *arguments], text=True))

    _, compared, filled, _, _, _, health, served_fills, completed = printed
    assert "B against A" in compared and hub["me/my-model"].private and json.loads(health)["status"] == "ok"
    assert all(fill["text"] in filled for fill in json.loads(served_fills)["fills"])
    assert json.loads(completed)["choices"][0]["text"]
