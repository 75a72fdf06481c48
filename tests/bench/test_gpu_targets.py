"""gpu.mk can't run without a GPU, but what it would run can be read."""

import argparse
import shlex
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def make(*arguments):
    command = ["make", "--no-print-directory", "--file=gpu.mk", "--assume-old=gpu-present", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def python_commands(*steps):
    """The words after `python -m` in each step."""
    lines = make("--dry-run", "PYTHON=python", *steps).replace("\\\n", " ").splitlines()
    return [shlex.split(line.partition(" python -m ")[2].partition(" || ")[0]) for line in lines]


def test_every_steps_command_parses_and_names_files_that_exist():
    steps = make("--eval=steps: ; @echo $(GPU_STEPS)", "steps").split()
    commands = python_commands(*steps)
    assert len(commands) == len(steps) > 10
    for program, *words in commands:
        if program == "pytest":
            paths = [word for word in words if word.startswith("tests/")]
            assert paths and all((ROOT / path).exists() for path in paths), words
            continue
        package, (name, *flags) = ("hybrid.bench", words[1:]) if program == "hybrid" else (program, words)
        command = getattr(import_module(f"{package}.{name}"), name.capitalize())
        command.add_options(argparse.ArgumentParser()).parse_args(flags)


def test_the_model_tests_count_the_hosts_waits():
    assert all("tests/model/test_waits.py" in words for words in python_commands("gpu-test", "gpu-test-model"))
