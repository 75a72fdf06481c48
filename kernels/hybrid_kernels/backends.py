"""Which implementation runs: the Triton kernels, PyTorch's fastest path, or the plain reference."""

import importlib.util
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

BACKENDS = ("auto", "triton", "sdpa", "reference")
OLDEST_GPU = 80

SelfCheck = Callable[[torch.device], None]
"""Runs one op with `backend="triton"` on a device, and raises unless it agrees with `backend="reference"`."""

F = TypeVar("F", bound=Callable)

compile_target: int | None = None
"""Set only by `inspection`, in a process that compiles kernels for this capability and never launches them."""

_verdicts: dict[tuple[SelfCheck, int], bool] = {}


def traced_as_constant(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def describe(value: object) -> str:
    """A wrong argument, for an error message."""
    return f"{value.dtype} {list(value.shape)} on {value.device}" if isinstance(value, Tensor) else type(value).__name__


def resolve(backend: str, device: torch.device, check: SelfCheck | None = None) -> str:
    """Name the backend that will run on `device`: "triton", "sdpa" or "reference".

    On a GPU, "auto" picks Triton only after `check` (attention's, by default) has passed there. Each check runs once
    for each device in a process, so no new driver, torch, triton or kernel ever runs unchecked.
    """
    if backend == "auto":
        return "triton" if device.type == "cuda" and _trusted(device, check) else "sdpa"
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {backend!r}")
    if backend == "triton" and (reason := obstacle(device)):
        raise ValueError(f'backend "triton" can\'t run on {device}: {reason}. Use backend "auto".')
    return backend


@traced_as_constant
def interpreting() -> bool:
    """Whether Triton runs kernels in its CPU interpreter instead of compiling them."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on")


@traced_as_constant
def capability(device: torch.device) -> int:
    """The generation to choose tile sizes for, such as 90 for sm_90. The interpreter stands in for an sm_90."""
    if device.type != "cuda":
        return compile_target or 90
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


@traced_as_constant
def warn_fallback(device: torch.device, reason: str) -> None:
    warnings.warn(f"Using PyTorch instead of a Triton kernel on {device}: {reason}", RuntimeWarning, stacklevel=2)


@traced_as_constant
def obstacle(device: torch.device) -> str | None:
    """Why Triton can't run on `device`, if it can't."""
    if importlib.util.find_spec("triton") is None:
        return "triton isn't installed (it exists for Linux only)"
    if device.type != "cuda":
        if device.type != "cpu" or not (interpreting() or compile_target):
            return "it needs a CUDA device, or TRITON_INTERPRET=1 for its slow CPU interpreter"
        return _interpreter_obstacle() if interpreting() else None
    if capability(device) < OLDEST_GPU:
        return f"the GPU is sm_{capability(device)}, and the kernels need sm_{OLDEST_GPU} or later"
    return None


def _interpreter_obstacle() -> str | None:
    """Before 3.7 it turns a loop's bounds into ints in a way that NumPy 2.4 refuses."""
    import numpy
    import triton

    if _release(triton.__version__) < (3, 7) and _release(numpy.__version__) >= (2, 4):
        return f"the interpreter of triton {triton.__version__} needs numpy<2.4: install that, or torch 2.13"
    return None


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


@traced_as_constant
def _trusted(device: torch.device, check: SelfCheck | None) -> bool:
    check = check or _check_attention
    index = torch.cuda.current_device() if device.index is None else device.index
    if (check, index) not in _verdicts:
        device = torch.device("cuda", index)
        problem = obstacle(device) or _failure(check, device)
        if problem:
            warn_fallback(device, problem)
        _verdicts[check, index] = not problem
    return _verdicts[check, index]


def _failure(check: SelfCheck, device: torch.device) -> str | None:
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("Call the op once before capturing a CUDA graph: its first call checks the kernel.")
    # A new thread starts with autograd on, and without the caller's autocast, inference mode or checkpointing hooks.
    with torch.random.fork_rng([device]), ThreadPoolExecutor(1) as thread:
        error = thread.submit(check, device).exception()
    return None if error is None else f"{check.__name__} failed with {type(error).__name__}: {error}"


def _check_attention(device: torch.device) -> None:
    from hybrid_kernels.attention.selfcheck import check_attention

    check_attention(device)
