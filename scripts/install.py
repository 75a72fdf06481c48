"""Make .venv and install Hybrid in it, at the versions in constraints.txt. Arguments name extras, such as `dev`.

It runs on any Python 3, so that an old one gets a message and not a syntax error.
"""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def succeeds(*arguments: str, quiet: bool = False) -> bool:
    output = subprocess.DEVNULL if quiet else None
    return PYTHON.exists() and not subprocess.call([str(PYTHON), *arguments], cwd=ROOT, stdout=output, stderr=output)


def install(*arguments: str) -> bool:
    return succeeds("-m", "pip", "install", "--disable-pip-version-check", "-c", "constraints.txt", *arguments)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "Hybrid needs Python 3.11 or later, and this is " + platform.python_version() + ". "
            "Name a newer one, as in: make demo PYTHON=python3.12"
        )
    print(
        "Installing into .venv. This downloads PyTorch, transformers, Gradio and their dependencies: under 1 GB, or\n"
        "about 3 GB with CUDA. Models come from the Hugging Face hub at their first use: 600 MB for the demo's\n"
        "encoder, and 2.5 GB for all those that the tests open.",
        flush=True,
    )
    if not succeeds("-m", "pip", "--version", quiet=True):
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")

    if (
        sys.platform == "linux"
        and not shutil.which("nvidia-smi")
        and not succeeds("-m", "pip", "show", "torch", quiet=True)
    ):
        print("There is no NVIDIA GPU, so trying PyTorch's CPU build first.", flush=True)
        if not install("--no-deps", "--index-url", CPU_INDEX, "--retries", "1", "--timeout", "15", "torch"):
            print("PyTorch's CPU index gave nothing, so torch comes from the default index.", flush=True)

    extras = "[" + ",".join(sys.argv[1:]) + "]" if sys.argv[1:] else ""
    if not install("--editable", "." + extras):
        sys.exit(
            "The installation failed, and pip's message above says why. Mend that, and run the same command again."
        )


if __name__ == "__main__":
    main()
