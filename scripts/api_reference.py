"""Write the generated parts of the manual: python scripts/api_reference.py

docs/api.md comes from the signatures and docstrings of the public API. The tables of settings come from the request
models. Each stands after a comment that names its model and, to show only some settings, their panels:

    <!-- settings: hybrid.requests.training:PretrainRequest Hardware Reports -->
"""

import dataclasses
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

import hybrid
from hybrid.objectives.choosing import OBJECTIVES
from hybrid.settings import Flag, choices_of, describe_bounds, describe_default, request_of

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
TABLE = re.compile(r"^(<!-- settings: (.*) -->\n\n)(?:\|.*\n)*", re.MULTILINE)
WIDTH = 116
OPENING = """# API reference

<!-- Written by scripts/api_reference.py. Change the docstrings, and run that. -->

A keyword that is `None` gets the default that suits the model.
A mistake in an argument or a file raises `hybrid.HybridError`."""
FUNCTIONS = ("load", "pair", "create", "pretrain", "finetune", "evaluate")
RESULTS = """
    hybrid:Fill hybrid:Completion hybrid:Slip hybrid.inference:Score hybrid.inference:ScoredToken hybrid.inference:Hit
    hybrid.inference:Grouping hybrid.finetuning:Label hybrid.finetuning:TextSpan hybrid.finetuning:Answer
    hybrid.training:Run hybrid.evaluation.verdict:Evaluation hybrid.evaluation.verdict:Figure
    hybrid.evaluation.verdict:SideBySide
"""


def reference() -> str:
    parts = [OPENING, "## Functions"]
    for name in FUNCTIONS:
        parts += _function(f"hybrid.{name}", getattr(hybrid, name))
    parts += ["## Model", _docstring(hybrid.Model), *_members("Model", hybrid.Model)]
    parts += ["## Collators", *_function("hybrid.Denoiser", hybrid.Denoiser)]
    parts += _function("Denoiser.fixed", hybrid.Denoiser.fixed)
    parts.append("## Results")
    for path in RESULTS.split():
        parts += _result(pkgutil.resolve_name(path))
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(owner: str, cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        if isinstance(member, property):
            yield from (f"### {owner}.{name}", _docstring(member))
        elif inspect.isfunction(member) and not name.startswith("_"):
            yield from _function(f"{owner}.{name}", member)


def _function(title: str, function: Callable[..., Any]) -> list[str]:
    """Without the annotations, which an editor shows and which would bury the names."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    call = textwrap.fill(f"{title}{inspect.Signature(bare)}", WIDTH, subsequent_indent="    ")
    return [f"### {title}", f"```text\n{call}\n```", _docstring(function)]


def _result(cls: type) -> list[str]:
    """A field's description is the comment beside it."""
    source, lines = inspect.getsource(cls), []
    for field in dataclasses.fields(cls):
        declared = re.search(rf"^    {field.name}: (.*?)(?: = .*?)?(?:  # (.*))?$", source, re.MULTILINE)
        assert declared
        lines.append(f"- `{field.name}: {declared[1]}`" + (f": {declared[2]}" if declared[2] else ""))
    for name, member in vars(cls).items():
        if isinstance(member, property):
            lines.append(f"- `{name}`" + (f": {_docstring(member)}" if member.__doc__ else ""))
    written = not (cls.__doc__ or "").startswith(f"{cls.__name__}(")  # a dataclass with none is given its signature
    return [f"### {cls.__name__}", _docstring(cls) if written else "", "\n".join(lines)]


def _docstring(thing: object) -> str:
    return _marked(inspect.getdoc(thing) or "")


def _marked(text: str) -> str:
    """Markdown would read a bare blank as emphasis."""
    return re.sub(r"(?<!`)___(\(\w+\))?", r"`\g<0>`", text)


def with_tables(page: str) -> str:
    """The page with each of its tables of settings written anew."""
    return TABLE.sub(lambda found: found[1] + _table(*found[2].split()), page)


def _table(source: str, *panels: str) -> str:
    if source == "objectives":
        rows = [["objective", "setting", "meaning", "values", "default"]]
        for objective, cls in OBJECTIVES.items():
            for at, (name, field) in enumerate(request_of(cls).model_fields.items()):
                rows.append(["" if at else f"`{objective}`", *_cells(name, field)])
    else:
        fields = pkgutil.resolve_name(source).model_fields
        rows = [["setting", "meaning", "values", "default"]]
        for panel in panels or [None]:
            rows += [_cells(name, field) for name, field in fields.items() if panel in (None, Flag.of(field).panel)]
    rows.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _cells(name: str, field: FieldInfo) -> list[str]:
    values = ", ".join(f"`{choice}`" for choice in choices_of(field)) or describe_bounds(field)
    texts = field.description or "", values, describe_default(field)
    return [f"`{name}`", *(_marked(text).replace("|", "\\|") for text in texts)]


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    for page in PAGE.parent.glob("*.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
