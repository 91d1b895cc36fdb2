"""Memory-mapped access to the rows of a matrix in a file."""

from typing import IO, Any

import numpy as np

from fastmix._utils.types import Array


def memory_map_rows(file: IO[bytes], offset: int, dtype: Any, n_columns: int, span: slice) -> Array:
    """Map the rows in `span` of the row-major matrix that starts at byte `offset` of `file`.

    Nothing is copied, and the mapping is released with the last reference to the result.
    """
    offset += span.start * n_columns * np.dtype(dtype).itemsize
    return np.asarray(np.memmap(file, dtype, "r", offset, (span.stop - span.start, n_columns)))
