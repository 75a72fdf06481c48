"""What Hybrid will use on this machine, why, and whether the kernels work here."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from huggingface_hub import constants

from hybrid import __version__
from hybrid.runtime.devices import choose_device, inference_dtype, native_bfloat16
from hybrid.text.paths import cache_root
from hybrid_kernels.attention.selfcheck import check_attention
from hybrid_kernels.backends import obstacle, resolve
from hybrid_kernels.loss.selfcheck import check_loss
from hybrid_kernels.spans.selfcheck import check_spans

CHECKS = {"attention": check_attention, "spans": check_spans, "loss": check_loss}


class Finding(NamedTuple):
    subject: str
    verdict: str
    fault: bool = False


def findings(device_name: str = "auto") -> Iterator[Finding]:
    device = choose_device(device_name)
    has_triton = importlib.util.find_spec("triton") is not None
    packages = ["torch", "transformers", *["triton"] * has_triton]
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    yield Finding("hybrid", f"{__version__} on Python {platform.python_version()}, with {versions}")
    yield _device(device, device_name)
    yield Finding("dtype", _dtypes(device))
    yield Finding("backend", _backend(device))
    yield Finding("caches", f"models in {constants.HF_HUB_CACHE}, converted models and corpora in {cache_root()}")
    if not has_triton:
        yield Finding("kernels", "not checked, and not needed: triton isn't installed")
        return
    yield _compiler(needed=device.type == "cuda")
    yield from _kernels(device)


def _device(device: torch.device, asked: str) -> Finding:
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return Finding("device", f"{device}: {gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB")
    if device.type != "cpu":
        return Finding("device", f"{device}: the accelerator that PyTorch finds")
    cpu = f"cpu ({torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()})"
    if asked != "auto":
        return Finding("device", f"{cpu}, as you asked")
    if torch.accelerator.is_available():
        return Finding("device", f"{cpu}, because the accelerator failed a check against it", fault=True)
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return Finding("device", f"{cpu}: there is an NVIDIA driver, but this is a CPU build of PyTorch", fault=True)
    if shutil.which("nvidia-smi"):
        needs = f"it needs a visible GPU, and a driver for CUDA {torch.version.cuda}. nvidia-smi shows yours"
        return Finding("device", f"{cpu}, because PyTorch can't use the NVIDIA driver: {needs}")
    return Finding("device", f"{cpu}, because PyTorch finds no GPU")


def _dtypes(device: torch.device) -> str:
    native = native_bfloat16(device)
    if device.type == "cuda":
        training = "bfloat16" if native else "float16 (a T5 in float32)"
    else:
        training = "bfloat16 (a small model in float32)" if native else "float32"
    reason = f"the {device.type} device {'has' if native else 'lacks'} bfloat16 instructions"
    return f"{inference_dtype(device)} for inference, and {training} for training, because {reason}"


def _backend(device: torch.device) -> str:
    if device.type != "cuda":
        return "sdpa, PyTorch's own, because the Triton kernels are for NVIDIA GPUs"
    with warnings.catch_warnings(action="ignore"):
        if resolve("auto", device) == "triton":
            return "triton, because its attention agrees with the reference on this GPU"
    return f"sdpa, PyTorch's own, because {obstacle(device) or 'the Triton attention failed its check'}"


def _compiler(needed: bool) -> Finding:
    """Triton builds a small C module to launch each kernel on a GPU."""
    named = os.environ.get("CC")
    compiler = shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang")
    if compiler is None:
        lack = f"CC names {named}, which isn't there" if named else "there is none: install gcc or clang, or set CC"
    elif not Path(sysconfig.get_path("include"), "Python.h").exists():
        lack = f"{compiler}, but no Python.h: install Python's headers (python3-dev)"
    else:
        return Finding("C compiler", f"{compiler}, with Python's headers")
    return Finding("C compiler", f"{lack}. Triton needs that {'here' if needed else 'only on a GPU'}", fault=needed)


def _kernels(device: torch.device) -> Iterator[Finding]:
    if device.type != "cuda":
        os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are first imported
        device = torch.device("cpu")
    if reason := obstacle(device):
        yield Finding("kernels", f"not checked: {reason}")
        return
    where = f"on {device}" if device.type == "cuda" else "in Triton's CPU interpreter"
    for name, check in CHECKS.items():
        try:
            check(device)
        except Exception as error:  # a failure to compile or launch is a finding too
            yield Finding(name, f"{where}, {type(error).__name__}: {error}", fault=True)
        else:
            yield Finding(name, f"the kernel agrees with the reference {where}")
