"""What a model's files say about where it came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hybrid.kinds.provenance import Provenance
from hybrid.settings import build

PACKAGE = Path(__file__).parents[1]


def read_provenance(manifest: Mapping[str, Any], name: str, local: Path | None) -> Provenance:
    """A model that holds no record of its own is itself the base. Nothing of a `local` folder's path is kept."""
    if "provenance" in manifest:
        return build(Provenance, manifest["provenance"], name)
    if local is None:
        return Provenance([name])
    # An adapter's manifest names the hub models that it belongs to.
    origins = [each["name"] for each in manifest.values() if isinstance(each, dict) and "fingerprint" in each]
    if local.is_relative_to(PACKAGE):
        return Provenance(origins, ["an adapter that comes with Hybrid"])
    return Provenance(origins, ["a local model"])
