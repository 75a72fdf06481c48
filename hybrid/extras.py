"""Packages that only one feature needs, and that come with an extra."""

from importlib import import_module
from types import ModuleType

from hybrid.errors import HybridError


def imported(
    module: str, feature: str = "This metric", packages: str = "rouge-score scikit-learn seqeval"
) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise HybridError(f"{feature} needs {error.name or module}: pip install {packages}") from None
