"""Know a weight by its contents: by a hash of them all, or quickly by a sample."""

import xxhash
from torch import Tensor

SAMPLES, SAMPLED = 16, 2**14  # values, among so many first ones, so that a mapped weight stays on the disk


def sample(weight: Tensor) -> Tensor:
    """A view of a few values, in different rows and columns."""
    values = weight.detach().flatten()[:SAMPLED]
    return values[:: len(values) // SAMPLES + 1]


def digest(weight: Tensor) -> str:
    noted, state = vars(weight.untyped_storage()).get("noted", (None, None))
    if state == _state(weight):
        return str(noted)
    return xxhash.xxh3_128_hexdigest(weight.detach().contiguous().numpy().data)


def note_digest(weight: Tensor, known: str) -> None:
    """For a weight that is mapped from a file, so that it needn't be read for as long as it seems unchanged."""
    vars(weight.untyped_storage())["noted"] = known, _state(weight)


def _state(weight: Tensor) -> tuple[object, ...]:
    return weight.data_ptr(), weight._version, sample(weight).tolist()
