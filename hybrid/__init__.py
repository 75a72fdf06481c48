"""Hybrid makes a masked language model write."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hybrid.errors import HybridError
from hybrid.runtime.telemetry import switch_off_telemetry

if TYPE_CHECKING:
    from hybrid.api import Denoiser, Model, create, evaluate, finetune, load, pair, pretrain
    from hybrid.inference import Score
    from hybrid.writing.completing import Completion
    from hybrid.writing.pipeline import Fill
    from hybrid.writing.proofreading import Slip

__version__ = "0.2.0"
__all__ = [
    "Completion",
    "Denoiser",
    "Fill",
    "HybridError",
    "Model",
    "Score",
    "Slip",
    "create",
    "evaluate",
    "finetune",
    "load",
    "pair",
    "pretrain",
]

switch_off_telemetry()


def __getattr__(name: str) -> Any:
    """Import the API, and with it torch, only when it is first used."""
    if name in __all__:
        return getattr(import_module("hybrid.api"), name)
    raise AttributeError(f"module 'hybrid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
