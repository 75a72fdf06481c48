from unittest.mock import Mock

import pytest


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """A plot takes longer than a tiny benchmark. tests/kernels/bench draws them."""
    monkeypatch.setattr("hybrid_kernels.bench.command.figure", Mock())
