# mypy: allow-untyped-defs
"""Reading and writing tiles of `[B, H, L, D]` tensors with any strides. Every offset is 64-bit."""

import functools
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor


class Strided(NamedTuple):
    """A tensor as a kernel argument. The first three strides are in units of `unit` elements, times 16.

    Triton compiles anew whenever an integer starts or stops being a multiple of 16, which a stride may do with each new
    length. These always are, and the constant `unit` says instead what alignment the loads can count on.
    """

    data: Tensor
    batch: int
    head: int
    row: int
    column: int
    unit: Any
    size: Any


def strided(x: Tensor) -> Strided:
    return Strided(x, *_strides(x.shape, x.stride()))


@functools.lru_cache(maxsize=256)
def _strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Any, ...]:
    batch, head, row = (stride if size > 1 else 0 for size, stride in zip(shape[:3], strides[:3], strict=True))
    unit = 1 if (shape[3] | batch | head | row) % 8 else 8
    step = 16 // unit
    return batch * step, head * step, row * step, strides[3], tl.constexpr(unit), tl.constexpr(shape[3])


def cdiv(total: int, part: int) -> int:
    """As `triton.cdiv`, which takes microseconds a call."""
    return (total + part - 1) // part


def power_of_2(least: int) -> int:
    return 1 << (least - 1).bit_length()


def padded_size(x: Tensor) -> int:
    """The head size that kernels compute with: a power of two, and wide enough for a matrix instruction."""
    return max(16, power_of_2(x.shape[3]))


@triton.jit
def locate(program, tiles, heads):
    """The batch row, head and tile of a program. The grid is flat, since its other axes end at 65,535."""
    return (program // tiles // heads).to(tl.int64), (program // tiles % heads).to(tl.int64), program % tiles


@triton.jit
def _address(x, batch, head, first, length, ROWS: tl.constexpr, D: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, D)[None, :]
    row_stride = (x.row // 16).to(tl.int64) * x.unit
    corner = (batch * (x.batch // 16) + head * (x.head // 16)) * x.unit + first * row_stride
    within = rows * row_stride + columns.to(tl.int64) * x.column
    inside = rows < length - first
    if x.size < D:
        inside &= columns < x.size
    return x.data + corner + within, inside


@triton.jit
def load_tile(x, batch, head, first, length, ROWS: tl.constexpr, D: tl.constexpr):
    """`[ROWS, D]` from row `first` of one head, with zeros past its `length` rows and past its head size."""
    pointers, inside = _address(x, batch, head, first, length, ROWS, D)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def store_tile(x, batch, head, first, length, tile):
    pointers, inside = _address(x, batch, head, first, length, tile.shape[0], tile.shape[1])
    tl.store(pointers, tile.to(x.data.dtype.element_ty), inside)


@triton.jit
def dot(a, b, total=None):
    """`total + a b` in fp32. Without "ieee", a GPU would round fp32 inputs to tf32."""
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")
