"""Write docs/api.md from the signatures and docstrings of the public API: python scripts/api_reference.py"""

import dataclasses
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hybrid

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
WIDTH = 116
OPENING = """# API reference

<!-- Written by scripts/api_reference.py. Change the docstrings, and run that. -->

A keyword that is `None` gets the default that suits the model.
A mistake in an argument or a file raises `hybrid.HybridError`."""
FUNCTIONS = ("load", "pair", "create", "pretrain", "finetune", "evaluate")
RESULTS = """
    hybrid:Fill hybrid.inference:Score hybrid.inference:ScoredToken hybrid.inference:Hit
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
    return (inspect.getdoc(thing) or "").replace("___", "`___`")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
