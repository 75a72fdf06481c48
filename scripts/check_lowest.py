"""Run the tests with the lowest version of each dependency that pyproject.toml allows. Arguments go to pytest."""

import re
import sys
import tomllib

from environments import ROOT, Environment


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    stated = project["dependencies"] + [each for extra in project["optional-dependencies"].values() for each in extra]
    bounds = filter(None, (re.match(r"([\w-]+)>=([\d.]+)", each) for each in stated))

    folder = ROOT / "build" / "lowest"
    environment = Environment(folder)
    pins = folder / "pins.txt"
    pins.write_text("".join(f"{bound[1]}=={bound[2]}\n" for bound in bounds), encoding="utf-8")
    environment.install("--no-compile", "--editable", ".[dev]", constraints=pins)
    sys.exit(not environment.succeeds("-m", "pytest", *sys.argv[1:]))


if __name__ == "__main__":
    main()
