"""Task heads in a model folder."""

from pathlib import Path
from typing import Any

from hybrid.checkpoints.bundle import Bundle


def attach_head(bundle: Bundle, folder: Path, manifest: dict[str, Any]) -> None:
    pass
