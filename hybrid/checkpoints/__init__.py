"""Families of models as data, and how a Bundle is opened, paired and saved."""

from hybrid.checkpoints.bundle import Bundle
from hybrid.checkpoints.loading import load_bundle
from hybrid.checkpoints.pairing import pair_bundle
from hybrid.checkpoints.saving import save_bundle

__all__ = ["Bundle", "load_bundle", "pair_bundle", "save_bundle"]
