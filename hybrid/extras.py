"""The metric packages, which come with the `tasks` extra."""

from importlib import import_module
from types import ModuleType

from hybrid.errors import HybridError


def imported(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise HybridError(
            f"This metric needs {error.name or module}: pip install rouge-score scikit-learn seqeval"
        ) from None
