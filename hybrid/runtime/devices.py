"""Where a model runs, and in what precision."""

import logging
from functools import cache

import torch

from hybrid.errors import HybridError
from hybrid.nn.config import Config
from hybrid.nn.rows import Rows
from hybrid.nn.stack import Stack
from hybrid.runtime.threads import fit_threads_to_quota

log = logging.getLogger("hybrid")


def choose_device(name: str) -> torch.device:
    fit_threads_to_quota()  # every model comes by here before it computes
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator if accelerator and _agrees_with_cpu(accelerator) else torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise HybridError(f"There is no device {name!r}. Use 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.") from None
    present = accelerator and accelerator.type == device.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not present:
        raise HybridError(f"PyTorch finds no {name} device on this machine. Use device 'auto' or 'cpu'.")
    return device


@cache
@torch.no_grad()
def _agrees_with_cpu(device: torch.device) -> bool:
    with torch.random.fork_rng([]):
        stack = Stack(Config(16, 32, 1, 2, 16, 32, 8, positions="rotary")).eval()
    stack.backend, texts = "sdpa", [[1, 2, 3, 4, 5], [6, 7]]
    expected = stack.read(Rows.padded(texts, torch.device("cpu"))).hidden
    try:
        found = stack.to(device).read(Rows.padded(texts, device)).hidden.cpu()
        torch.testing.assert_close(found, expected, atol=0.02, rtol=0.02)
    except (AssertionError, RuntimeError) as error:
        log.warning("Using the CPU, because %s failed a check against it: %s", device, str(error).splitlines()[0])
        return False
    return True


def choose_precision(device: torch.device, dtype: str, quantize: str | None) -> str:
    """Of the linear maps in inference."""
    if quantize == "int8":
        if device.type != "cpu" or dtype not in ("auto", "float32"):
            raise HybridError("quantize='int8' runs on a CPU, in place of a dtype. Leave out device and dtype.")
        return "int8"
    return inference_dtype(device) if dtype == "auto" else dtype


def inference_dtype(device: torch.device) -> str:
    return "bfloat16" if device.type == "cuda" and native_bfloat16(device) else "float32"


def native_bfloat16(device: torch.device) -> bool:
    """Without instructions for it bf16 is emulated, and far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
