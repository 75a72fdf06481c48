"""Know a weight by its contents: by a hash of them all, or quickly by a sample."""

import torch
import xxhash
from torch import Tensor

from hybrid.runtime.mapping import drop_pages, is_mapped

SAMPLES, SAMPLED = 16, 2**14  # values, among so many first ones, so that a mapped weight stays on the disk


def sample(weight: Tensor) -> Tensor:
    """A view of a few values, in different rows and columns."""
    values = weight.detach().flatten()[:SAMPLED]
    return values[:: len(values) // SAMPLES + 1]


def digest(weight: Tensor) -> str:
    return _noted(weight) or _hash(weight)


def note_digest(weight: Tensor, known: str) -> None:
    """For a weight that was just loaded, so that it needn't be read for as long as it seems unchanged."""
    vars(weight.untyped_storage())["noted"] = known, _state(weight)
    drop_pages(weight)


def release(weight: Tensor) -> None:
    """Call it after reading a whole weight. If that is still what its file holds, its memory is given back."""
    if is_mapped(weight) and (noted := _noted(weight)):
        if _hash(weight) == noted:
            drop_pages(weight)
        else:
            del vars(weight.untyped_storage())["noted"]


def _noted(weight: Tensor) -> str | None:
    noted, state = vars(weight.untyped_storage()).get("noted", (None, None))
    return noted if noted and state == _state(weight) else None


def _hash(weight: Tensor) -> str:
    return xxhash.xxh3_128_hexdigest(weight.detach().flatten().view(torch.uint8).numpy().data)


def _state(weight: Tensor) -> tuple[object, ...]:
    return weight.data_ptr(), weight._version, sample(weight).tolist()
