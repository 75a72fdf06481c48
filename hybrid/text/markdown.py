"""A Markdown page as the blocks that its writer typed: prose on one line, and all else on its own lines."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, zip_longest

from markdown_it import MarkdownIt
from markdown_it.token import Token

from hybrid.text.cutting import FENCED
from hybrid.text.html_pages import html_text
from hybrid.text.wrapping import joined

# YAML or TOML. A page may also open with a rule, so the first line that is no comment must give a key.
FRONT_MATTER = re.compile(
    r"""\A\s*(---|\+\+\+)[ \t]*\n(?=\s*(?:#.*\n\s*)*(?:[\w"'\[][^\s:=]*(?:[ \t]*[:=]|\]$)|\1))"""
    r"""(?:.*\n)*?(?:\1|\.\.\.)[ \t]*$""",
    re.MULTILINE,
)
# A line that only opens or closes a component of MDX, such as <Note> or <Step title="Install">.
COMPONENT = re.compile(
    r"""^(?P<indent>[ \t]*)<(?P<closing>/?)(?P<name>[A-Z][a-z][\w.]*)(?:[\s/](?:"[^"]*"|[^<>"])*)?>[ \t]*$""",
    re.MULTILINE,
)
MDX_IMPORT = re.compile(r"""import .* from ["'].*["'];?$""")
# The parser takes admonitions, formulas, templates' tags and definitions for a paragraph's lines.
OWN_LINE = re.compile(r":::|!!! |\?\?\?\+? |\$\$|\[![A-Z]+\]|\{[%{]|\||: |\[\^[^\]]+\]:")
HEADING = re.compile(r"#{1,6} ")


def markdown_text(source: str) -> str:
    """Blank lines part its blocks. Front matter, comments, rules, pictures and navigation are left out."""
    source = _without_components(FRONT_MATTER.sub("", source))
    source = re.sub(r"(?<=\S)[ \t]$", "", source, flags=re.MULTILINE)  # two spaces there would mean a line break
    tokens = _parser().parse(source)
    lines: list[str | None] = list(source.split("\n"))  # a line that is left out or joined to another becomes None
    for token, following in zip_longest(tokens, tokens[1:]):
        if token.map:
            _tidy(lines, token, following)

    blocks: list[str] = []
    for block in _top_level(tokens):
        start, end = block[0].map or (0, 0)
        if _is_navigation(block):
            if blocks and HEADING.match(blocks[-1]):
                blocks.append("")  # which marks the heading as one that may now be left with nothing under it
        elif block[0].type == "html_block":
            blocks += filter(None, [html_text(block[0].content)])
        elif text := textwrap.dedent("\n".join(line for line in lines[start:end] if line is not None)).strip("\n"):
            blocks.append(text.rstrip())
    return "\n\n".join(_without_emptied_headings(blocks))


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")


def _without_components(source: str) -> str:
    """What a component of MDX holds is Markdown, which may be indented without becoming code."""
    code = [found.span() for found in FENCED.finditer(source)] if COMPONENT.search(source) else []
    parts, indents, start = [], list[str](), 0  # the indents are those of the components that are open
    for tag in COMPONENT.finditer(source):
        closes_itself = tag[0].rstrip().endswith("/>")
        is_code = any(first <= tag.start() < last for first, last in code) or (not indents and len(tag["indent"]) >= 4)
        if is_code or not (closes_itself or f"</{tag['name']}>" in source):
            continue
        part, start = source[start : tag.start()], tag.end()
        parts.append(textwrap.indent(textwrap.dedent(part), indents[0]) if indents else part)
        if tag["closing"]:
            indents = indents[:-1]
        elif not closes_itself:
            indents.append(tag["indent"])
    return "".join([*parts, source[start:]])


def _tidy(lines: list[str | None], token: Token, following: Token | None) -> None:
    """Change the lines of one block, however deep in lists and quotes it lies."""
    start, end = token.map or (0, 0)
    is_comment = token.type == "html_block" and re.fullmatch(r"\s*<!--(?:(?!-->).)*-->\s*", token.content, re.DOTALL)
    if token.type == "hr" or is_comment:
        lines[start:end] = [None] * (end - start)
    elif token.type == "table_open":  # the padding that lines its columns up would be most of its tokens
        lines[start:end] = [re.sub(r"(?<=\S)  +|(?<=---)-+", _padding, line or "") for line in lines[start:end]]
    elif token.type == "heading_open" and following and end - start > 1 and not token.level:  # an underlined one
        title = joined(following.content.split("\n"))
        lines[start:end] = [f"{'#' * int(token.tag[1])} {title}", *[None] * (end - start - 1)]
    elif token.type == "paragraph_open" and following and "$$" not in following.content:
        open_line = start
        for number, (above, own) in enumerate(pairwise(following.content.split("\n")), start + 1):
            if above.endswith(("  ", "\\")) or OWN_LINE.match(above.lstrip()) or OWN_LINE.match(own.lstrip()):
                open_line = number
            else:
                first = lines[open_line] or ""
                indent = first[: len(first) - len(first.lstrip())]
                lines[open_line], lines[number] = indent + joined([first, own]), None


def _padding(found: re.Match[str]) -> str:
    return " " * found[0].isspace()


def _top_level(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The tokens of each block that lies in no other."""
    starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.nesting >= 0]
    return (tokens[start:end] for start, end in pairwise([*starts, len(tokens)]))


def _is_navigation(block: Sequence[Token]) -> bool:
    """A paragraph or a list with no words outside its links and pictures, as a table of contents or a row of badges."""
    kinds = {token.type for token in block}
    if block[0].type not in ("paragraph_open", "bullet_list_open", "ordered_list_open"):
        return False
    if kinds & {"fence", "code_block", "html_block"}:
        return False
    inlines = [token for token in block if token.type == "inline"]
    if len(inlines) == 1 and re.fullmatch(r"\[+_?toc_?\]+", inlines[0].content, re.IGNORECASE):
        return True
    if len(inlines) == 1 and all(map(MDX_IMPORT.match, inlines[0].content.split("\n"))):
        return True
    in_link = marked_up = False
    for part in (part for inline in inlines for part in inline.children or ()):
        in_link = part.type == "link_open" or (in_link and part.type != "link_close")
        marked_up |= part.type in ("link_open", "image", "html_inline")
        if part.type in ("text", "code_inline") and not in_link and any(map(str.isalnum, part.content)):
            return False
    return marked_up


def _without_emptied_headings(blocks: Sequence[str]) -> Iterator[str]:
    for at, block in enumerate(blocks):
        below = [*blocks[at + 1 : at + 3], "# "]
        if block and not (below[0] == "" and HEADING.match(below[1]) and _depth(below[1]) <= _depth(block)):
            yield block


def _depth(heading: str) -> int:
    return heading.index(" ")
