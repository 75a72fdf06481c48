import pytest
from api_reference import PAGE, reference, with_tables

import hybrid


def test_the_page_is_what_the_docstrings_give_and_has_every_public_name():
    page = PAGE.read_text(encoding="utf-8")
    assert page == reference(), "Run: python scripts/api_reference.py"
    assert [name for name in hybrid.__all__ if f"hybrid.{name}" not in page and f"# {name}\n" not in page] == []


@pytest.mark.pages("<!-- settings")
def test_the_tables_of_settings_are_what_the_requests_give(page):
    text = page.path.read_text(encoding="utf-8")
    assert text == with_tables(text), "Run: python scripts/api_reference.py"
    assert text.count("<!-- settings") == text.count("| setting | meaning | values | default |")
