"""Install the wheel, the sdist and the last commit, each in a new environment, and use each from an empty folder.

The stated dependencies, and nothing else, are installed once in build/dependencies, which each environment sees.
"""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import urllib.request
from pathlib import Path

from environments import ROOT, Environment

# What only an installed copy can get wrong: where it was found, and the files that aren't code.
PACKAGED = """
import importlib.metadata, pathlib, sys, hybrid, hybrid_kernels
assert importlib.metadata.version("hybrid-lm") == hybrid.__version__
for package in hybrid, hybrid_kernels:
    folder = pathlib.Path(package.__file__).parent
    assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").exists(), folder
"""
COMMANDS = [
    ["--version"],
    ["fill", "She poured ___ and sat down."],
    ["pretrain", "--preset", "t5-tiny", "--steps", "2", "--eval-tokens", "0", "--quiet", "--out", "run"],
    ["bench", "spans", "--batch", "4", "--rounds", "1"],
]


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    shared, stamp = ROOT / "build" / "dependencies", "\n".join(project["dependencies"])
    stamp_file = shared / "dependencies.txt"
    if stamp_file.exists() and stamp_file.read_text(encoding="utf-8") != stamp:
        shutil.rmtree(shared)  # or a dependency that is no longer stated would still be there
    Environment(shared).install("--quiet", "--no-compile", *project["dependencies"])
    stamp_file.write_text(stamp, encoding="utf-8")

    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    tools = Environment(ROOT / "build" / "tools")
    subprocess.run([tools.python, "-m", "pip", "install", "--quiet", "build"], check=True)
    subprocess.run([tools.python, "-m", "build", "--outdir", ROOT / "dist", ROOT], check=True)
    for source in [*map(str, sorted((ROOT / "dist").iterdir())), f"git+{ROOT.as_uri()}"]:
        print(f"\n== {source}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            check(source, Path(scratch).resolve(), shared)
    print("\nThe wheel, the sdist and the last commit all work.")


def check(source: str, scratch: Path, shared: Path) -> None:
    environment = Environment(scratch / "environment")
    (site_packages(scratch / "environment") / "shared.pth").write_text(str(site_packages(shared)), encoding="utf-8")
    environment.install("--quiet", source)

    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"HYBRID_CACHE": str(scratch / "cache"), "PYTHONUNBUFFERED": "1"}
    hybrid = environment.bin / "hybrid"
    subprocess.run([environment.python, "-c", PACKAGED], cwd=scratch, env=variables, check=True)
    for command in COMMANDS:
        print("$ hybrid", *command, flush=True)
        subprocess.run([hybrid, *command], cwd=scratch, env=variables, check=True)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    print("$ hybrid demo", flush=True)
    demo = [str(hybrid), "demo", "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(demo, cwd=scratch, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any(f":{port}" in line for line in server.stdout or ()):
                sys.exit("The demo ended before it was ready.")
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/config", timeout=120) as page:
                if b"hy-editor-tab" not in page.read():
                    sys.exit("The demo's page lacks its first tab.")
        finally:
            server.terminate()


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


if __name__ == "__main__":
    main()
