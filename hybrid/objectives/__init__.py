"""Clean tokens in, a source and a target out."""

from hybrid.objectives.choosing import resolve_objective
from hybrid.objectives.examples import Example, Objective, Sampler, pack
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.span import Prefix, Span

__all__ = ["BlankFormat", "Example", "Mixture", "Objective", "Prefix", "Sampler", "Span", "pack", "resolve_objective"]
