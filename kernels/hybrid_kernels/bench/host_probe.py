"""What `host` times: attention on CPU tensors, with kernels that are compiled for sm_90 and never launched.

A worker imports it as a top-level module, and it needs only what every release has. So it can time any checkout.
"""

import os
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

CAPABILITY, CALLS_A_ROUND = 90, 100
PASSES: dict[str, Callable[[], object]] = {}


def set_up(folder: Path, length: int, heads: int) -> list[str]:
    """Compile and warm up the `hybrid_kernels` in `folder`, and give the names of its passes."""
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sys.path.insert(0, str(folder))
    import torch

    import hybrid_kernels
    from hybrid_kernels import Mask, RelativeBias, attention, backends

    if not Path(hybrid_kernels.__file__).resolve().is_relative_to(folder):
        raise RuntimeError("the main script imports another hybrid_kernels, so run `hybrid bench host` instead")
    torch.set_num_threads(1)
    backends.compile_target = CAPABILITY
    _stub_launches()
    q, k, v, upstream = (torch.zeros(1, length, heads, 64, dtype=torch.bfloat16).transpose(1, 2) for _ in range(4))
    table = torch.zeros(32, heads)
    leaves = [x.requires_grad_() for x in (q, k, v, table)]
    ids = (torch.arange(length) // 100).int()[None]

    def new() -> tuple[Mask, RelativeBias]:
        return Mask.documents(ids), RelativeBias(table)

    def reused() -> Callable[[], tuple[Mask, RelativeBias]]:
        mask, bias = new()
        if hasattr(hybrid_kernels, "prepare_bias"):  # the first release has none
            bias = hybrid_kernels.prepare_bias(bias, "triton")
        return lambda: (mask, bias)

    def forward(mask_and_bias: Callable[[], tuple[Mask, RelativeBias]]) -> object:
        with torch.no_grad():
            return attention(q, k, v, *mask_and_bias(), backend="triton")

    def train(mask_and_bias: Callable[[], tuple[Mask, RelativeBias]]) -> object:
        return torch.autograd.grad(attention(q, k, v, *mask_and_bias(), backend="triton"), leaves, upstream)

    PASSES["forward"], PASSES["forward+backward"] = partial(forward, reused()), partial(train, reused())
    PASSES["new mask, forward"], PASSES["new mask, forward+backward"] = partial(forward, new), partial(train, new)
    for run in PASSES.values():
        run()
    return list(PASSES)


def one_round(name: str) -> float:
    """The milliseconds of the median call, so the few that another process interrupts don't count."""
    return 1e3 * statistics.median(timeit.repeat(PASSES[name], number=1, repeat=CALLS_A_ROUND))


def _stub_launches() -> None:
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    def launch(*_: Any) -> None:
        pass

    target = GPUTarget("cuda", CAPABILITY, 32)
    utilities = SimpleNamespace(
        load_binary=lambda *_: (1, 1, 0, 0, 1024),  # a module, a function, registers, spills, and the most threads
        get_device_properties=lambda _: {"max_shared_mem": 232_448, "multiprocessor_count": 132},
        unload_module=lambda _: None,
    )
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
            launcher_cls=lambda *_: launch,
            utils=utilities,
        )
    )
