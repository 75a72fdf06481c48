"""Tensors that lie in a file, and take memory only for the pages that are read. A write never reaches the file."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor


class MappedFile:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def tensor(self, offset: int, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
        size = torch.Size(shape).numel() * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype)
        octets = torch.frombuffer(self.memory, dtype=torch.uint8, count=size, offset=offset)
        if offset % dtype.itemsize:  # an old writer didn't align its tensors
            return octets.clone().view(dtype).view(shape)
        vars(octets.untyped_storage())["place"] = self, offset
        return octets.view(dtype).view(shape)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat` for tensors that were just mapped. It makes no copy of parts that follow one another in a file."""
    first = parts[0]
    file, start = _place(first)
    end, alike = start, all((part.dtype, part.shape[1:]) == (first.dtype, first.shape[1:]) for part in parts)
    for part in parts:
        alike &= part.is_contiguous() and _place(part) == (file, end)
        end += part.nbytes
    if file and alike:
        return file.tensor(start, first.dtype, (sum(map(len, parts)), *first.shape[1:]))
    whole = torch.cat(list(parts))
    for part in parts:
        drop_pages(part)
    return whole


def is_mapped(tensor: Tensor) -> bool:
    return _place(tensor)[0] is not None


def drop_pages(tensor: Tensor) -> None:
    """Give a mapped tensor's memory back, until it is next read from its file. That undoes any write to it."""
    file, start = _place(tensor)
    if file and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a mapping by itself
        end = start + tensor.untyped_storage().nbytes()
        # Its first and last pages hold its neighbours too.
        start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        if start < end:
            file.memory.madvise(mmap.MADV_DONTNEED, start, end - start)


def _place(tensor: Tensor) -> tuple[MappedFile | None, int]:
    place: tuple[MappedFile | None, int] = vars(tensor.untyped_storage()).get("place", (None, 0))
    return place
