"""Proofreading: list what each word may have been meant as, pick suspects in one pass, and read those with care."""

from hybrid.writing.proofreading.pipeline import Slip, proofread

__all__ = ["Slip", "proofread"]
