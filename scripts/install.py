"""Make .venv and install Hybrid in it, at the versions in constraints.txt. Arguments name extras, such as `dev`.

It runs on any Python 3, so that an old one gets a message and not a syntax error.
"""

import platform
import sys

from environments import ROOT, Environment


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "Hybrid needs Python 3.11 or later, and this is " + platform.python_version() + ". "
            "Name a newer one, as in: make demo PYTHON=python3.12"
        )
    print(
        "Installing into .venv. This downloads PyTorch, transformers, Gradio and their dependencies: under 1 GB, or\n"
        "about 3 GB with CUDA. Models come from the Hugging Face hub at their first use: 1.3 GB for the demo's,\n"
        "and 2.5 GB for all those that the tests open.",
        flush=True,
    )
    extras = "[" + ",".join(sys.argv[1:]) + "]" if sys.argv[1:] else ""
    Environment(ROOT / ".venv").install("--editable", "." + extras)


if __name__ == "__main__":
    main()
