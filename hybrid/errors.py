"""The one error that Hybrid raises for a user's mistake, such as a package that they haven't installed."""

from importlib import import_module
from types import ModuleType


class HybridError(Exception):
    """Something the user can mend. The message names the cause and the cure."""


def imported(
    module: str, feature: str = "This metric", packages: str = "rouge-score scikit-learn seqeval"
) -> ModuleType:
    """A module that only one feature needs, and that comes with an extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise HybridError(f"{feature} needs {error.name or module}: pip install {packages}") from None
