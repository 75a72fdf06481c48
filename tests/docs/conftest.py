"""The manual's pages. A test that takes `page` runs for each, so a new page needs no new test."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


class Page(NamedTuple):
    path: Path
    text: str

    def blocks(self, *languages):
        return [textwrap.dedent(code) for language, code in BLOCK.findall(self.text) if language in languages]

    @property
    def prose(self):
        return BLOCK.sub("", self.text)


def pytest_generate_tests(metafunc):
    """With the marker `pages(pattern)`, only the pages that match it."""
    if "page" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("pages")
        paths = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
        pages = [Page(path, path.read_text(encoding="utf-8")) for path in paths]
        pages = [page for page in pages if not marker or re.search(marker.args[0], page.text, re.MULTILINE)]
        metafunc.parametrize("page", pages, ids=lambda page: page.path.stem)
