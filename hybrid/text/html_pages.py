"""What a reader sees of an HTML page, with its headings, lists, tables and code laid out as in Markdown."""

import re
import warnings

UNSEEN = "head, script, style, template, noscript, svg, iframe, button, select, [hidden], [aria-hidden=true]"
NAVIGATION = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], a.headerlink, "
    ".sidebar, .navbar, .navigation, .navheader, .navfooter, .breadcrumb, .breadcrumbs, .toc, #toc"
)
INLINE = ["a", "img", "video", "b", "strong", "i", "em", "del", "s", "hr"]  # of which only the words are kept


def html_text(source: str) -> str:
    """Blank lines part its blocks. Navigation, and the site's own header and footer, are left out."""
    from bs4 import BeautifulSoup, UnusualUsageWarning
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):  # as for XHTML
        page = BeautifulSoup(source, "lxml")
    content = page.select_one("main:not([hidden]), [role=main]") or page
    around = [tag for tag in content.select("header, footer, aside") if not tag.find_parent(["main", "article"])]
    for tag in [*content.select(f"{UNSEEN}, {NAVIGATION}"), *around]:
        # A theme may put such a class on what wraps the whole page.
        if tag.name not in ("html", "body") and not (tag.name == "div" and tag.find(["article", "h1"])):
            tag.extract()
    for tag in content.select("ul, ol"):
        if all(text.find_parent("a") for text in tag.find_all(string=re.compile(r"\w"))):
            tag.extract()
    for table in content.select("table:has(table, pre, h1, h2, h3)"):  # which lays a page out, and holds no data
        for tag in [*(own for own in table.select("tr, td, th") if own.find_parent("table") is table), table]:
            tag.name = "div"
    converter = MarkdownConverter(
        strip=INLINE,
        heading_style="atx",
        bullets="-",
        wrap=True,  # at no width, which joins a paragraph's lines
        wrap_width=None,
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return converter.convert_soup(content).strip()
