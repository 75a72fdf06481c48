"""Clean tokens in, a source and a target out."""

from hybrid.objectives.batches import make_examples, packed_batch
from hybrid.objectives.blanks import Blanks
from hybrid.objectives.causal import Clm
from hybrid.objectives.choosing import NAMES, build_objective, format_for, resolve_objective, suits
from hybrid.objectives.custom import Custom
from hybrid.objectives.examples import Example, Objective, Sampler, pack
from hybrid.objectives.formats import BlankFormat
from hybrid.objectives.masking import Mlm, Rtd
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.phrases import Phrases
from hybrid.objectives.rewriting import Bart
from hybrid.objectives.span import Prefix, Span

__all__ = [
    "NAMES",
    "Bart",
    "BlankFormat",
    "Blanks",
    "Clm",
    "Custom",
    "Example",
    "Mixture",
    "Mlm",
    "Objective",
    "Phrases",
    "Prefix",
    "Rtd",
    "Sampler",
    "Span",
    "build_objective",
    "format_for",
    "make_examples",
    "pack",
    "packed_batch",
    "resolve_objective",
    "suits",
]
