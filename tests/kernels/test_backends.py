import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from hybrid_kernels import backends
from hybrid_kernels.attention import fused, tiles
from hybrid_kernels.attention.reference import reference_attention
from hybrid_kernels.attention.selfcheck import check_attention
from hybrid_kernels.backends import resolve

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
DEVICE = GPU if torch.cuda.is_available() else CPU


@pytest.fixture
def gpu(monkeypatch):
    """Enough of an sm_90 for `resolve`, which has checked nothing on it yet."""
    monkeypatch.setattr(backends, "_verdicts", {})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)


def test_names():
    assert [resolve(name, CPU) for name in ("auto", "sdpa", "reference")] == ["sdpa", "sdpa", "reference"]
    with pytest.raises(ValueError, match="auto, triton, sdpa, reference"):
        resolve("flash", CPU)


def test_triton_on_a_cpu_needs_the_interpreter(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert resolve("triton", CPU) == "triton"
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        resolve("triton", CPU)


def test_each_check_runs_once_a_device_and_leaves_no_trace(gpu):
    seen = []

    def check(device):
        torch.rand(1)
        seen.append((device.index, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))

    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert [resolve("auto", torch.device("cuda", index), check) for index in (0, 0, 1)] == ["triton"] * 3
    assert seen == [(0, True, False), (1, True, False)]
    assert torch.equal(torch.get_rng_state(), state)


def test_a_failed_check_warns_once_and_affects_only_its_op(gpu):
    def check_broken(device):
        raise RuntimeError("out of shared memory")

    with pytest.warns(RuntimeWarning, match="check_broken failed .* out of shared memory") as caught:
        assert [resolve("auto", GPU, check_broken) for _ in range(2)] == ["sdpa", "sdpa"]
    assert len(caught) == 1
    assert resolve("auto", GPU, lambda device: None) == "triton"


@pytest.mark.parametrize("lack", ["sm_75", "isn't installed"])
def test_an_old_gpu_or_no_triton(lack, gpu, monkeypatch):
    if lack == "sm_75":
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    else:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.warns(RuntimeWarning, match=lack):
        assert resolve("auto", GPU) == "sdpa"
    with pytest.raises(ValueError, match=lack):
        resolve("triton", GPU)


def test_the_first_call_cannot_be_captured(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="before capturing"):
        resolve("auto", GPU)


def test_the_attention_check_passes_the_kernels_and_catches_a_fault(monkeypatch):
    quick = {tiles.entry(kernel, CPU, torch.float32, 64): tiles.Tile(256, 256, 8, 2) for kernel in tiles.KERNELS}
    with tiles.override(quick):  # for the interpreter, which runs bf16 as fp32
        check_attention(DEVICE)

    def slightly_wrong(q, k, v, mask, bias, scale, dropout):
        return reference_attention(q, k, v, mask, bias, 1.1 * scale, dropout)

    monkeypatch.setattr(fused, "triton_attention", slightly_wrong)
    with pytest.raises(RuntimeError, match="output for 330 queries is off"):
        check_attention(DEVICE)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_auto_picks_triton_on_this_gpu():
    assert resolve("auto", GPU) == "triton"


def test_the_package_needs_only_torch():
    code = """
import sys
sys.modules.update(triton=None, transformers=None)  # so that importing either fails
import torch, hybrid_kernels as kernels
x = torch.ones(1, 1, 2, 8)
assert torch.equal(kernels.attention(x, x, x, kernels.Mask.causal(2)), x)
assert "torch._dynamo" not in sys.modules  # which takes seconds to import
"""
    subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}, check=True
    )


@pytest.mark.parametrize(
    ("triton", "numpy", "runs"), [("3.6.0", "2.4.0rc1", False), ("3.6.0", "2.3.5", True), ("3.10.0", "2.4.6", True)]
)
def test_an_interpreter_that_cannot_run_loops_is_refused(monkeypatch, triton, numpy, runs):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr("triton.__version__", triton)
    monkeypatch.setattr("numpy.__version__", numpy)
    if runs:
        assert resolve("triton", CPU) == "triton"
    else:
        with pytest.raises(ValueError, match=r"needs numpy<2\.4"):
            resolve("triton", CPU)
