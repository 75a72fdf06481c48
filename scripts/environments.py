"""Virtual environments for the other scripts. It runs on any Python 3, so that an old one gets a message."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONSTRAINTS = ROOT / "constraints.txt"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


class Environment:
    def __init__(self, folder: Path) -> None:
        self.bin = folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.bin / ("python.exe" if os.name == "nt" else "python")
        if not self.succeeds("-m", "pip", "--version", quiet=True):
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")

    def succeeds(self, *arguments: str, quiet: bool = False) -> bool:
        output = subprocess.DEVNULL if quiet else None
        command = [str(self.python), *arguments]
        return self.python.exists() and not subprocess.call(command, cwd=ROOT, stdout=output, stderr=output)

    def install(self, *arguments: str, constraints: Path = CONSTRAINTS) -> None:
        """With no NVIDIA GPU, PyTorch's CPU build is tried first: it saves gigabytes."""
        pip = ("-m", "pip", "install", "--disable-pip-version-check", "-c", str(constraints))
        if (
            sys.platform == "linux"
            and not shutil.which("nvidia-smi")
            and not self.succeeds("-m", "pip", "show", "torch", quiet=True)
        ):
            print("There is no NVIDIA GPU, so trying PyTorch's CPU build first.", flush=True)
            if not self.succeeds(*pip, "--no-deps", "-i", CPU_INDEX, "--retries", "1", "--timeout", "15", "torch"):
                print("PyTorch's CPU index gave nothing, so torch comes from the default index.", flush=True)
        if not self.succeeds(*pip, *arguments):
            sys.exit("The installation failed, and pip's message above says why. Mend that, and try again.")
