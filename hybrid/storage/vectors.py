"""Vectors into a .npy file, a row at a time."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hybrid.errors import HybridError
from hybrid.storage.atomic import beside, whole_file


def save_vectors(path: Path, vectors: Iterable[np.ndarray]) -> tuple[int, int]:
    """Give the array's shape. The file takes its place only once it is whole."""
    shape = 0, 0
    header = {"descr": "<f4", "fortran_order": False}
    try:
        with whole_file(path, beside(path, "partial")) as file:
            # NumPy pads a header so that any number of rows fits in the same bytes.
            for count, vector in enumerate(vectors, 1):
                shape = count, len(vector)
                if count == 1:
                    np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
                file.write(vector.astype("<f4").tobytes())
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
    except OSError as error:
        raise HybridError(
            f"{path} can't be written ({error.strerror}). Free some space, or save it elsewhere."
        ) from None
    return shape
