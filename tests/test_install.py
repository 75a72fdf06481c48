"""Hybrid installs wherever it says it does. uv resolves the pins for each system from the wheels' metadata alone."""

import os
import platform
import re
import subprocess
import sys
import sysconfig
import tomllib

import install
import pytest
from environments import CONSTRAINTS, ROOT
from install import OLDEST_GLIBC, OLDEST_MACOS, PYTHONS
from packaging.specifiers import SpecifierSet

MANYLINUX = "manylinux_" + OLDEST_GLIBC.replace(".", "_")
LINUX, LINUX_ARM = f"x86_64-{MANYLINUX}", f"aarch64-{MANYLINUX}"
MAC, WINDOWS = "aarch64-apple-darwin", "x86_64-pc-windows-msvc"
SDISTS = "rouge-score", "seqeval"  # pure Python, and built anew for each resolution. All else must have a wheel
BETWEEN = [pytest.param(python, marks=pytest.mark.slow) for python in PYTHONS[1:-1]]


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    cache, left_out = tmp_path_factory.mktemp("uv"), tmp_path_factory.mktemp("pins") / "excludes.txt"
    left_out.write_text("\n".join(SDISTS))

    def run(system, python, *options, constraints=CONSTRAINTS):
        command = [sys.executable, "-m", "uv", "pip", "compile", ROOT / "pyproject.toml", "--constraints", constraints]
        command += ["--python-platform", system, "--python-version", python, "--python", sys.executable]
        command += ["--only-binary", ":all:", "--excludes", left_out]
        command += ["--cache-dir", cache, "--no-python-downloads", "--no-header", "--no-annotate", *options]
        variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    return run


@pytest.mark.hub
@pytest.mark.parametrize("python", [PYTHONS[0], *BETWEEN, PYTHONS[-1]])
@pytest.mark.parametrize("system", [LINUX, LINUX_ARM, MAC, WINDOWS])
def test_the_pins_resolve(resolve, system, python):
    result = resolve(system, python, "--extra", "dev")
    assert result.returncode == 0, result.stderr
    names = re.findall(r"^([\w.-]+)==", result.stdout, re.MULTILINE)
    assert {"torch", "onnxruntime"} <= set(names)
    with_cuda = any(name.startswith("nvidia-") for name in names)
    assert with_cuda == ("triton" in names) == (system in (LINUX, LINUX_ARM))


@pytest.mark.hub
def test_a_triton_that_is_not_torchs_own_does_not_resolve(resolve, tmp_path):
    pins = tmp_path / "constraints.txt"
    pins.write_text(CONSTRAINTS.read_text().replace("\ntriton==", "\ntriton<"))
    result = resolve(LINUX, PYTHONS[0], constraints=pins)
    assert result.returncode and "depends on triton" in result.stderr


def test_the_metadata_and_the_readme_name_the_same_pythons():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    allowed = SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    classified = re.findall(r"Python :: ([\d.]+)", "\n".join(project["classifiers"]))
    assert tuple(allowed) == tuple(classified) == PYTHONS
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert f"Python {PYTHONS[0]} to {PYTHONS[-1]}" in readme
    assert f"glibc {OLDEST_GLIBC}" in readme and f"macOS {OLDEST_MACOS.removesuffix('.0')}" in readme


@pytest.mark.parametrize(
    ("python", "built_for", "details", "refusal"),
    [
        ("3.11.7", "linux-x86_64", ("glibc", "2.28"), None),
        ("3.14.0", "linux-aarch64", ("glibc", "2.41"), None),
        ("3.12.1", "macosx-10.9-universal2", ("14.0", (), "arm64"), None),
        ("3.13.2", "macosx-15.0-arm64", ("26.1.2", (), "arm64"), None),
        ("3.12.1", "win-amd64", None, None),
        ("3.9.6", "linux-x86_64", ("glibc", "2.36"), "Python 3.11 to 3.14, and this is 3.9"),
        ("3.15.0", "win-amd64", None, "Python 3.11 to 3.14, and this is 3.15"),
        ("3.12.1", "macosx-13.0-arm64", ("13.7.1", (), "arm64"), "macOS 14"),
        ("3.12.1", "macosx-10.9-universal2", ("15.1", (), "x86_64"), "Apple silicon"),
        ("3.12.1", "linux-x86_64", ("glibc", "2.5"), "glibc 2.28"),
        ("3.12.1", "linux-x86_64", ("", ""), "glibc 2.28"),  # Alpine
        ("3.12.1", "linux-armv7l", ("glibc", "2.36"), "64-bit Arm"),
        ("3.12.1", "win-arm64", None, "x86-64 Python"),
    ],
)
def test_the_installer_refuses_before_pip_would(monkeypatch, python, built_for, details, refusal):
    installed = []
    monkeypatch.setattr(install.Environment, "__init__", lambda self, folder: None)
    monkeypatch.setattr(install.Environment, "install", lambda self, *arguments: installed.append(arguments))
    monkeypatch.setattr(sys, "argv", ["install.py", "dev"])
    monkeypatch.setattr(sysconfig, "get_platform", lambda: built_for)
    monkeypatch.setattr(platform, "python_version_tuple", lambda: python.split("."))
    monkeypatch.setattr(platform, "system", lambda: {"lin": "Linux", "mac": "Darwin", "win": "Windows"}[built_for[:3]])
    monkeypatch.setattr(platform, "platform", lambda: built_for)
    monkeypatch.setattr(platform, "libc_ver", lambda: details)
    monkeypatch.setattr(platform, "mac_ver", lambda: details)
    if refusal:
        with pytest.raises(SystemExit, match=refusal):
            install.main()
    else:
        install.main()
    assert installed == ([] if refusal else [("--editable", ".[dev]")])
