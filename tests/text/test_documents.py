"""Markdown, HTML, subtitles and printed pages, and the places where a long text is cut."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hybrid.errors import HybridError
from hybrid.text.cutting import blocks, passages
from hybrid.text.files import read_records, read_texts
from hybrid.text.markdown import markdown_text

PAGE = """---
title: "Backups"
tags:
  - storage
---

[![build](badge.svg)](ci) [Home](/) | [Next](next.md)

Backups
=======

## Contents

- [Keeping](#keeping)
  - [Restoring](#restoring)

## Keeping

A backup is taken
every night. See [the
schedule](cron.md).

<!-- TODO: say more -->

- The first item runs
  over two lines.
  1. A nested one.
- The second.

> A quoted line
> and its end.

***

```yaml
keep: 7

# days
---
```

| key      | default |
| -------- | ------- |
| `keep`   | 7       |

<Steps>
  <Step title="Stop it">
    Stop the server
    first.

    ```sh
    stop
    ```
  </Step>
</Steps>

:::note
Mind the
disk.
:::

[schedule]: cron.md
"""
BLOCKS = [
    "# Backups\n\n## Keeping\n\nA backup is taken every night. See [the schedule](cron.md).",
    "- The first item runs over two lines.\n  1. A nested one.\n- The second.",
    "> A quoted line and its end.",
    "```yaml\nkeep: 7\n\n# days\n---\n```",
    "| key | default |\n| --- | --- |\n| `keep` | 7 |",
    "Stop the server first.",
    "```sh\nstop\n```",
    ":::note\nMind the disk.\n:::",
]
HTML = """<!DOCTYPE html><html><head><title>Site</title><style>p { color: red }</style></head><body class="sidebar">
<header>The site's name</header><nav><a href="/">Home</a></nav>
<ul><li><a href="#a">Keeping</a><li><a href="#b">Restoring</a></ul>
<h1>Backups<a class="headerlink" href="#">¶</a></h1>
<p>A <b>backup</b> is taken
   every <a href="cron.html">night</a> &amp; kept in my_dir.<script>track()</script>
<ul><li>The first<li>The second</ul>
<pre>keep: 7
  days: all</pre>
<footer>Copyright</footer></body></html>"""
SUBRIP = """1
00:00:01,000 --> 00:00:03,000
<i>We left at dawn,
and by</i>

2
00:00:03,500 --> 00:00:05,000
{\\an8}nine it was
42

3
00:00:05,100 --> 00:00:06,000
degrees.

4
00:00:20,000 --> 00:00:22,000
- Who drove?
- I did.
"""
ROLLING = """WEBVTT
Kind: captions

NOTE made by a machine

00:01.000 --> 00:03.000 align:start
<v Ann>we left<00:02.000><c> at dawn</c>

00:03.000 --> 00:05.000
we left at dawn
with Tom &amp; Jo
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return list(read_texts(tmp_path / name, **options))

    return read


@pytest.mark.parametrize("form", [PAGE, "\ufeff" + PAGE.replace("\n", "\r\n")])
def test_markdown_keeps_its_layout_and_loses_what_nobody_reads(read, form):
    assert read("page.md", form) == read("page.MDX", form, unit="file") == ["\n\n".join(BLOCKS)]
    assert read("page.md", form, unit="paragraph") == BLOCKS
    assert read("page.md", form, unit="line")[:2] == ["---", 'title: "Backups"']
    assert read("page.md", form, unit="file", layout=False) == [PAGE.strip()]


@pytest.mark.parametrize(
    "text",
    [
        "A line  \nthat was broken on purpose.",
        "$$\na = b\n$$",
        "```jsx\n<Note>\n  Hello\n</Note>\n```",
        "- [Install](a.md) it first.\n- [Run](b.md)",
        '{"json": "is only a word here"}',
    ],
)
def test_what_only_looks_like_something_to_change_stays(read, text):
    assert read("page.md", text) == [text]


def test_prose_between_two_rules_is_no_front_matter():
    assert markdown_text("---\nIt began well.\n\n---\n\nIt ended.") == "It began well.\n\nIt ended."
    assert markdown_text("---\n# Start\n\nIt began.\n\n---\n") == "# Start\n\nIt began."


@pytest.mark.parametrize("name", ["files.md", "cluster.md", "pretraining.md"])
def test_a_real_page_renders_as_it_did(name):
    def rendered(text):
        return re.sub(r"<!--.*?-->", "", MarkdownIt().enable("table").render(text)).split()

    source = (Path(__file__).parents[2] / "docs" / name).read_text("utf-8")
    assert rendered(markdown_text(source)) == rendered(source) and markdown_text(source) != source.strip()


def test_html_gives_what_a_reader_sees(read):
    prose = "# Backups\n\nA backup is taken every night & kept in my_dir."
    assert read("page.html", HTML) == [f"{prose}\n\n- The first\n- The second\n\n```\nkeep: 7\n  days: all\n```"]
    assert read("old.html", "<table><tr><td><h1>Title</h1><td><p>One<p>Two</table>") == ["# Title\n\nOne\n\nTwo"]
    assert read("page.htm", "<div>Menu</div><main><header><h2>Title</h2></header>Words</main>") == ["## Title\n\nWords"]


def test_subtitles_give_their_words(read):
    expected = ["We left at dawn, and by nine it was 42 degrees.\n\n- Who drove?\n- I did."]
    assert read("film.srt", SUBRIP) == read("film.srt", SUBRIP.replace("\n\n", "\n")) == expected
    assert read("talk.vtt", ROLLING) == ["we left at dawn with Tom & Jo"]


@pytest.mark.parametrize(
    ("name", "message"), [("a.srt", "named as subtitles"), ("a.pdf", "pdftotext"), ("a.ass", "Save it as .srt")]
)
def test_what_would_be_mostly_markup_is_refused(read, name, message):
    with pytest.raises(HybridError, match=message):
        read(name, "Dialogue: 0,0:00:01.00,Default,,Hello")


def test_a_folders_pages_count_only_where_they_are_parsed(tmp_path):
    (tmp_path / "index.html").write_text("<p>A page</p>")
    (tmp_path / "rows.csv").write_text("text\nA row\n")
    assert list(read_texts(tmp_path)) == ["A page", "A row"]
    assert list(read_texts(tmp_path, unit="line")) == list(read_texts(tmp_path, layout=False)) == ["A row"]
    assert list(read_records(tmp_path, ["text"])) == [{"text": "A row"}]


def test_printed_pages_give_their_prose(read):
    pages = [
        "We set out early in the morn-\ning on a well-\nknown road, past the pre-\nand post-war houses, to the ﬁrst",
        "of the Anglo-\nSaxon bar\u00ad\nrows. Our hand-drawn map was bet\u00adter than the hand-\ndrawn sign.",
        "Rain\nThen it rained.",
    ]
    text = "".join(f"A Walk, part {n}\n\n{page}\n\n{n}\n\n\f" for n, page in enumerate(pages, 1))
    assert read("walk.txt", text) == [
        "We set out early in the morning on a well-known road, past the pre- and post-war houses, to the first of the "
        "Anglo-Saxon barrows. Our hand-drawn map was better than the hand-drawn sign.",
        "Rain",
        "Then it rained.",
    ]


def test_a_list_in_wrapped_prose_keeps_its_items(read):
    text = "Bring these:\n- a coat that\n  is warm\n- boots\n\nIt was cold\n- very cold - that day."
    expected = ["Bring these:\n- a coat that is warm\n- boots", "It was cold - very cold - that day."]
    assert read("a.txt", text, unit="paragraph") == expected


def cut(text, most):
    return [text[start:end] for start, end in passages(text, lambda start, end: end - start, most)]


def test_a_block_is_cut_only_if_it_is_too_long_and_then_between_sentences():
    text = "\n\n".join(BLOCKS)
    for most in range(max(map(len, BLOCKS)), len(text), 7):
        assert [block for passage in cut(text, most) for block in blocks(passage)] == BLOCKS
    sentences = ["Ask Dr. Watson, e.g. by post.", "See [Part 2. Costs](a.md) now!", "“It is 3.5 km away.”"]
    assert cut(" ".join(sentences), 32) == sentences
    assert len(blocks("One\n~~~\n\nIts text.\n\nTwo\n~~~")) == 3 and len(blocks("~~~\na\n\nb\n~~~")) == 1
    assert cut("今天下雨了。我们没有出门。", 8) == ["今天下雨了。", "我们没有出门。"]


PIECES = ["word ", "End. ", "Next", "\n", "\n\n", "# ", "- ", "```", "    ", "[a](b)", ", ", "> ", "<A1>", "|", "---"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.integers(4, 60))
def test_cutting_loses_only_space(text, most):
    assert "".join("".join(cut(text, most)).split()) == "".join(text.split())
    assert markdown_text(text).count("word") <= text.count("word")
