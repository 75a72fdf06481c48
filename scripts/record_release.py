"""Record what a release promises, for tests/released/ to hold every later version to.

    python scripts/record_release.py CHECKOUT

runs the code in CHECKOUT, and archives its manual and the files that it stores in tests/released/VERSION/.
"""

import argparse
import contextlib
import json
import os
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

import release_files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the release's source")
    parser.add_argument("--name", help="the folder's name in tests/released, in place of the version")
    arguments = parser.parse_args()
    checkout = arguments.checkout.resolve()
    if not (checkout / "hybrid" / "__init__.py").is_file():
        sys.exit(f"{checkout} isn't a checkout of Hybrid. Make one with `git worktree add FOLDER TAG`.")
    sys.path[:0] = [str(checkout), str(checkout / "kernels")]
    sys.dont_write_bytecode = True

    releases = Path(__file__).resolve().parents[1] / "tests" / "released"
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache, contextlib.chdir(scratch):
        os.environ.update(HYBRID_CACHE=cache, HF_HUB_CACHE=release_files.HUB, HF_HUB_OFFLINE="1")
        import hybrid

        out = releases / (arguments.name or hybrid.__version__)
        out.mkdir(parents=True, exist_ok=True)
        Path("expected.json").write_text(json.dumps(release_files.write(), indent=1), encoding="utf-8")
        _archive(out / "files.tar.xz", Path().rglob("*"))
    with contextlib.chdir(checkout):
        _archive(out / "manual.tar.xz", [Path("README.md"), *Path("docs").glob("*.md")])
    print(f"Wrote {out}")


def _archive(path: Path, files: Iterable[Path]) -> None:
    """With no owners or times."""
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(filter(Path.is_file, files)):
            member = tarfile.TarInfo(file.as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as content:
                archive.addfile(member, content)


if __name__ == "__main__":
    main()
