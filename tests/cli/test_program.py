"""`hybrid` as a program on someone's machine."""

import os
import subprocess
import sys

import pytest
import torch

import hybrid
from hybrid.cli import diagnosis

# Importing these fails, as it does on macOS and Windows. The last two are hidden from Hybrid alone.
WITHOUT_TRITON = """
import builtins, importlib, pkgutil, sys
sys.modules["triton"] = None
real = builtins.__import__
def portable(name, globals=None, *rest, **named):
    if name in ("fcntl", "resource") and (globals or {}).get("__name__", "").startswith("hybrid"):
        raise ImportError(name)
    return real(name, globals, *rest, **named)
builtins.__import__ = portable

import hybrid.cli
for module in pkgutil.walk_packages(hybrid.__path__, "hybrid."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
for line in sys.stdin.read().splitlines():
    sys.argv = ["hybrid", *line.split("|")]
    try:
        hybrid.cli.main()
    except SystemExit as exit:
        print("status", exit.code)
"""


def python(*arguments, variables=None, **options):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | (variables or {})
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", **options)


def test_help_imports_nothing_heavy():
    heavy = {"torch", "transformers", "gradio", "numpy"}
    code = f"import sys, hybrid.cli\ntry: hybrid.cli.main()\nfinally: assert not {heavy} & sys.modules.keys()"
    done = python("-c", code, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert "pretrain" in done.stdout


@pytest.mark.parametrize(
    ("slip", "named"),
    [
        (["fill", "a ___", "--top", "0"], "top"),
        (["fill", "a ___", "--length", "long"], "length"),
        (["fill", "a ___", "--quantize", "int4"], "quantize"),
        (["generate", "a", "--temperature", "-1"], "temperature"),
    ],
)
def test_a_slip_is_reported_before_torch_is_imported(slip, named):
    code = "import sys, hybrid.cli\ntry: hybrid.cli.main()\nfinally: assert 'torch' not in sys.modules"
    done = python("-c", code, *slip)
    assert done.returncode == 2 and done.stderr.startswith(f"Error: --{named} ")


def test_a_switch_is_listed_with_no_value(command):
    for name in [], ["fill"], ["eval"], ["eval", "cloze"]:
        assert "--help" in (listed := command(*name, "--help")[1]) and "bool" not in listed.lower()


def test_version_and_completion():
    assert python("-m", "hybrid", "--version").stdout == f"hybrid {hybrid.__version__}\n"
    asking = {"_HYBRID_COMPLETE": "complete_bash", "COMP_WORDS": "hybrid fill --sk", "COMP_CWORD": "2"}
    assert python("-m", "hybrid", variables=asking).stdout.split() == ["--skip-broken"]


def test_output_is_utf8_in_any_locale_and_a_closed_pipe_is_quiet(tmp_path):
    (tmp_path / "a.txt").write_text("猫 sat on the mat.\n" * 100_000, encoding="utf-8")
    command = [sys.executable, "-m", "hybrid", "corrupt", "--json", "--file", tmp_path / "a.txt"]
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with subprocess.Popen(command, env=legacy, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert "猫" in job.stdout.readline().decode()
        job.stdout.close()
        assert job.stderr.read() == b""


def test_everything_works_without_triton_and_prints_no_warning(tiny, tmp_path):
    (tmp_path / "a.txt").write_text("The name is bound to an object in the block.\n" * 20)
    working = [
        f"pretrain|a.txt|--encoder|{tiny('modernbert')}|--steps|1|--eval-tokens|0|--quiet|--out|run",
        *(f"{name}|The ___ is bound.|--model|run" for name in ("fill", "generate", "score", "embed")),
        f"fill|The ___ is bound.|--model|{tiny('t5')}",
        "bench|spans|--batch|2|--rounds|1|--only|hybrid",
        "doctor",
    ]
    refused = "fill|A ___|--model|run|--backend|triton"
    done = python("-c", WITHOUT_TRITON, input="\n".join([*working, refused]), cwd=tmp_path)
    statuses = [line.split()[-1] for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["0"] * len(working) + ["2"], done.stderr
    assert "not needed: triton isn't installed" in done.stdout
    assert "triton isn't installed" in done.stderr and "warn" not in done.stderr.lower()


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="describes Linux with no GPU")
def test_the_doctor_explains_its_choices_and_fails_on_a_fault(command, monkeypatch):
    def wrong(device):
        raise RuntimeError("off by 1")

    monkeypatch.setenv("CC", "absent-cc")
    monkeypatch.setattr(diagnosis, "CHECKS", {"spans": diagnosis.check_spans})
    status, out, _ = command("doctor", "--device", "cpu")
    assert status == 0 and "FAULT" not in out
    for expected in "as you asked", "float32 for inference", "sdpa", "absent-cc", "agrees with the reference":
        assert expected in out

    monkeypatch.setattr(diagnosis, "CHECKS", {"spans": wrong})
    status, out, _ = command("doctor", "--device", "cpu")
    assert status == 1 and "FAULT: in Triton's CPU interpreter, RuntimeError: off by 1" in out
