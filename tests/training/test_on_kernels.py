"""Training through the Triton kernels: in the interpreter, or compiled where there is a GPU."""

import pytest
import torch

import hybrid
from hybrid.training.corpus import python_docs

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OPS = {"attention", "spans", "loss"}


@pytest.mark.parametrize("family", [pytest.param("t5", marks=pytest.mark.slow), "modernbert"])
def test_the_kernels_give_the_references_losses(family, tiny, tmp_path, monkeypatch):
    from triton.runtime.jit import KernelInterface

    launched, launch = set(), KernelInterface.__getitem__

    def recording(kernel, grid):
        launched.add(kernel.fn.__module__.split(".")[1])
        return launch(kernel, grid)

    monkeypatch.setattr(KernelInterface, "__getitem__", recording)

    def losses(backend):
        model = (hybrid.load if family == "t5" else hybrid.pair)(tiny(family), device=DEVICE, backend=backend)
        settings = {"batch_tokens": 60, "max_length": 30, "eval_tokens": 0, "dtype": "float32", "compile": False}
        settings["objective"] = "span"  # a mixture might not draw any in three steps
        run = hybrid.pretrain(model, python_docs()[:20], out=tmp_path / backend, steps=3, lr=1e-2, warmup=0, **settings)
        return run.losses

    expected = losses("reference")
    assert not launched
    assert losses("triton") == pytest.approx(expected, rel=1e-4)
    assert launched == OPS
