"""Make .venv and install Hybrid in it, at the versions in constraints.txt. Arguments name extras, such as `dev`.

It runs on any Python 3, so that an old one gets a message and not a syntax error.
"""

import platform
import sys
import sysconfig

from environments import ROOT, Environment

# Where PyTorch and ONNX Runtime both have wheels.
PYTHONS = "3.11", "3.12", "3.13", "3.14"
OLDEST_GLIBC, OLDEST_MACOS = "2.28", "14.0"
UNSUPPORTED_SYSTEM = """\
Hybrid needs PyTorch and ONNX Runtime, which don't both exist for {system}. It installs on:
  Linux on x86-64 or 64-bit Arm, with glibc {glibc} or later
  macOS {macos} or later on Apple silicon, with an arm64 Python
  Windows, with an x86-64 Python
Elsewhere, use a Linux container such as python:3.13-slim."""


def main() -> None:
    python = ".".join(platform.python_version_tuple()[:2])
    if python not in PYTHONS:
        sys.exit(
            "Hybrid needs Python " + PYTHONS[0] + " to " + PYTHONS[-1] + ", and this is " + python + ". "
            "Name another, as in: make demo PYTHON=python3.13"
        )
    if not system_is_supported():
        sys.exit(UNSUPPORTED_SYSTEM.format(system=platform.platform(), glibc=OLDEST_GLIBC, macos=OLDEST_MACOS))
    print(
        "Installing into .venv. This downloads PyTorch, transformers, Gradio and their dependencies: under 1 GB, or\n"
        "about 3 GB with CUDA. Models come from the Hugging Face hub at their first use: 1.3 GB for the demo's,\n"
        "and 2.5 GB for all those that the tests open.",
        flush=True,
    )
    extras = "[" + ",".join(sys.argv[1:]) + "]" if sys.argv[1:] else ""
    Environment(ROOT / ".venv").install("--editable", "." + extras)


def system_is_supported() -> bool:
    if platform.system() == "Darwin":
        release, _, machine = platform.mac_ver()
        return machine == "arm64" and at_least(release, OLDEST_MACOS)
    built_for = sysconfig.get_platform()  # Python's own processor, which may be emulated
    if built_for in ("linux-x86_64", "linux-aarch64"):
        library, version = platform.libc_ver()
        return library == "glibc" and at_least(version, OLDEST_GLIBC)
    return built_for == "win-amd64"


def at_least(version: str, oldest: str) -> bool:
    return list(map(int, version.split(".")[:2])) >= list(map(int, oldest.split(".")))


if __name__ == "__main__":
    main()
