"""The child process of `host`: attention on CPU tensors, with kernels that are compiled for sm_90 and never launched.

It runs as a script, and needs only what every release has, so it times whichever `hybrid_kernels` is on its path.
It prints its passes' names once they are warm. Then it answers each line `[name, milliseconds]` with a round's time.
"""

import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import torch

import hybrid_kernels
from hybrid_kernels import Mask, RelativeBias, attention, backends

CAPABILITY = 90


class IdleLauncher:
    def __init__(self, *_: object) -> None:
        pass

    def __call__(self, *_: object) -> None:
        pass


def stub_launches() -> None:
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    backends.compile_target = CAPABILITY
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
            launcher_cls=IdleLauncher,
            utils=utilities,
        )
    )


def passes(length: int, heads: int) -> dict[str, Callable[[], object]]:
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

    return {
        "forward": partial(forward, reused()),
        "forward+backward": partial(train, reused()),
        "new mask, forward": partial(forward, new),
        "new mask, forward+backward": partial(train, new),
    }


def one_round(run: Callable[[], object], ms: float) -> float:
    """The median call, so the few that another process interrupts don't count."""
    times: list[float] = []
    while sum(times) < ms:
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def serve(length: int, heads: int) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever else prints must not be taken for an answer
    torch.set_num_threads(1)
    stub_launches()
    runs = passes(length, heads)
    for run in runs.values():
        run()
    gc.freeze()
    print(json.dumps(list(runs)), file=answers, flush=True)
    for line in sys.stdin:
        name, ms = json.loads(line)
        print(one_round(runs[name], ms), file=answers, flush=True)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
