"""Families of checkpoints. Each module here that defines `FAMILY` adds one, and nothing else needs to name it."""
