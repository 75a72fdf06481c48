"""What the compiler makes of the attention kernels for each GPU generation. It needs no GPU.

    python -m hybrid_kernels.attention.report [--gpu 90] [--all]

The exit status is 1 if a kernel has one of the faults that `faults` lists.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from hybrid_kernels.attention import Mask, RelativeBias, attention
from hybrid_kernels.inspection import SHARED_MEMORY, Compiled, inspect_kernels

GPUS = [80, 89, 90, 120]


class Call(NamedTuple):
    """A call to compile: forward and backward, or with `queries` of 16 or fewer a decoding step."""

    dtype: str = "bfloat16"
    head_size: int = 64
    intervals: int = 0
    bias: bool = False
    dropout: bool = False
    queries: int = 256
    keys: int = 256
    batch: int = 1
    key_heads: int = 2

    def __str__(self) -> str:
        features = [f"mask{self.intervals}"] * bool(self.intervals) + ["bias"] * self.bias + ["dropout"] * self.dropout
        return " ".join([self.dtype, f"D={self.head_size}", *features, *["decode"] * (self.queries <= 16)])


USUAL = (
    Call(),
    Call(intervals=1, bias=True),
    Call(intervals=1, bias=True, dropout=True),
    Call(intervals=3),
    Call(intervals=1, bias=True, queries=1),
)


def every_call() -> Iterator[Call]:
    """Each combination of features at the usual head size, then the heaviest at other sizes and dtypes."""
    for intervals, bias, dropout in itertools.product((0, 1, 3), (False, True), (False, True)):
        yield Call("bfloat16", 64, intervals, bias, dropout)
    others = [("float16", 64), ("bfloat16", 16), ("bfloat16", 40), ("bfloat16", 128), ("float32", 64), ("float32", 128)]
    for dtype, head_size in others:
        yield Call(dtype, head_size, intervals=3, bias=True, dropout=True)
        yield Call(dtype, head_size, intervals=3, bias=True, queries=1)


def launch(*fields: object) -> None:
    call = Call._make(fields)
    dtype, train = getattr(torch, call.dtype), call.queries > 16
    q = torch.zeros(call.batch, 2, call.queries, call.head_size, dtype=dtype, requires_grad=train)
    k = torch.zeros(call.batch, call.key_heads, call.keys, call.head_size, dtype=dtype)
    mask = Mask(torch.zeros(call.batch, call.queries, call.intervals, 2).int()) if call.intervals else None
    offset = None if train else torch.tensor(0)
    bias = RelativeBias(torch.zeros(32, 2, requires_grad=train), query_offset=offset) if call.bias else None
    out = attention(q, k, k, mask, bias, dropout=0.1 * call.dropout, backend="triton")
    if train:
        out.backward(torch.zeros_like(out))


def compile_calls(jobs: Sequence[tuple[int, Call]]) -> list[list[Compiled]]:
    """The kernels of each `(capability, call)`."""
    return inspect_kernels(launch, [(capability, tuple(call)) for capability, call in jobs])


def faults(call: Call, kernel: Compiled) -> list[str]:
    multiplies = call.dtype != "float32" and kernel.name in ("attention_forward", "attention_dq", "attention_dkv")
    checks = {
        "too much shared memory": not kernel.fits,
        "atomics": kernel.count("ATOM|ATOMG|ATOMS|RED|REDG") > 0,
        "no tensor cores": multiplies and not kernel.tensor_cores,
        "serialised wgmma": kernel.serialised,
        "spills": multiplies and call.head_size == 64 and kernel.spills > 0,
    }
    return [fault for fault, found in checks.items() if found]


def main() -> int:
    parser = argparse.ArgumentParser(description="Compile the attention kernels for GPUs, and report on each.")
    parser.add_argument("--gpu", type=int, nargs="+", default=GPUS, choices=SHARED_MEMORY, help="capabilities")
    parser.add_argument("--all", action="store_true", help="every combination of features; takes some minutes a GPU")
    args = parser.parse_args()

    failed = False
    print(f"{'GPU':6}{'call':42}{'kernel':9}{'registers':>10}{'spilled B':>10}{'shared B':>10}{'loop':>6}")
    for capability in args.gpu:
        calls = list(every_call() if args.all else USUAL)
        for call, kernels in zip(calls, compile_calls([(capability, call) for call in calls]), strict=True):
            for kernel in kernels:
                found = faults(call, kernel)
                failed |= bool(found)
                if found or kernel.name.startswith("attention_"):
                    sizes = f"{kernel.registers:10}{kernel.spills:10}{kernel.shared:10}{kernel.longest_loop:6}"
                    name = kernel.name.removeprefix("attention_")
                    print(f"sm_{capability:<3}{call!s:42}{name:9}{sizes}  {', '.join(found)}".rstrip(), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
