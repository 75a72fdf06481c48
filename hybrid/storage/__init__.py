"""Opening, creating, pairing and saving models, in folders and from the hub."""

from hybrid.storage.loading import load_bundle
from hybrid.storage.pairing import pair_bundle
from hybrid.storage.saving import save_bundle

__all__ = ["load_bundle", "pair_bundle", "save_bundle"]
