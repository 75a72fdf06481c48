"""From what a user asked for to an objective that suits the model."""

from collections.abc import Mapping
from typing import Any

from hybrid.errors import HybridError
from hybrid.objectives.examples import Objective
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.span import Prefix, Span
from hybrid.settings import build

OBJECTIVES: dict[str, Any] = {"span": Span, "prefix": Prefix}

# Mostly whole words, some spans that start or end inside a word, and continuations.
PAIRING = Mixture((Span(whole_words=True), Span(mean_span=2.0), Prefix(max_tokens=32)), (0.6, 0.07, 0.33))


def resolve_objective(
    spec: str | Mapping[str, Any] | Objective | None, format: BlankFormat, max_length: int
) -> Objective:
    """`spec` is a name, a table of a `name` and settings, a table whose `mix` lists such tables, or an objective."""
    objective = _own(format) if spec is None else _build(spec)
    _check(objective, format, max_length)
    return objective


def _own(format: BlankFormat) -> Objective:
    paired = format.tokenizer.mask is not None and format.name in ("masks", "sentinels")
    return PAIRING if paired else Span()


def _build(spec: str | Mapping[str, Any] | Objective) -> Objective:
    if callable(spec):
        return spec
    table = {"name": spec} if isinstance(spec, str) else dict(spec)
    if "mix" in table:
        parts = [dict(part) for part in table["mix"]]
        weights = tuple(part.pop("weight", 1.0) for part in parts)
        return Mixture(tuple(map(_build, parts)), weights)
    name = table.pop("name", None)
    if name not in OBJECTIVES:
        raise HybridError(f"There is no objective {name!r}. Choose from {', '.join(OBJECTIVES)}.")
    objective: Objective = build(OBJECTIVES[name], table, f"the {name} objective")
    return objective


def _check(objective: Any, format: BlankFormat, max_length: int) -> None:
    for part in getattr(objective, "parts", ()):
        _check(part, format, max_length)
    if format.name not in getattr(objective, "formats", [format.name]):
        suitable = ", ".join(name for name, kind in OBJECTIVES.items() if format.name in kind.formats)
        raise HybridError(f"The objective {objective} doesn't suit this model. Choose from {suitable}.")
    if hasattr(objective, "check"):
        objective.check(format, max_length)
