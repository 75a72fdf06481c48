"""A user's seed: which are allowed, and the random numbers that each gives."""

import random

from hybrid.errors import HybridError


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise HybridError(f"seed is {seed}. Use a whole number from 0 up, or leave it out.")


def seeded(seed: int | None) -> random.Random:
    """Python gives 2 and 2**32 + 2 the same numbers, so it gets a seed of over 32 bits as a string, to hash."""
    check_seed(seed)
    return random.Random(seed if seed is None or seed < 1 << 32 else str(seed))


def sample_seeds(seed: int | None, count: int) -> list[int | None]:
    """A seed for each of `count` draws. The first is `seed` itself. Counting on from it would repeat other seeds."""
    if seed is None:
        return [None] * count
    rng = random.Random(f"samples of {seed}")
    return [rng.getrandbits(63) if index else seed for index in range(count)]
