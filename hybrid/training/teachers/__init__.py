"""For each writing operation, how an example becomes questions for its heads.

A teacher has `COLUMNS`, those of its corpus's table or none for plain text, and
`questions(bundle, objective, example, rng)`. An example of plain text is `{"text": a document}`. It may also have
`remembered(bundle, examples)`, which gives tensors to keep with the heads, such as the corpus's own words.
"""

from importlib import import_module
from types import ModuleType

MODULES = {"fill": "filling", "complete": "completing", "rephrase": "rephrasing", "proofread": "proofreading"}


def teacher_of(operation: str) -> ModuleType:
    return import_module(f"{__name__}.{MODULES[operation]}")
