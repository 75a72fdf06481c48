"""A seed as a visitor sends it."""

from hybrid.runtime.seeds import check_seed


def visitors_seed(seed: int | None) -> int | None:
    """llama.cpp's clients, and people who are used to them, ask for fresh draws with -1."""
    if seed == -1:
        return None
    check_seed(seed)
    return seed
