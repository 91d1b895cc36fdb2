"""Linear algebra on stacks of matrices. Importing SciPy's would take longer than most fits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmix._runtime.threads import map_in_threads
from fastmix._utils.types import Array

# The sum of d³ in one call. A few milliseconds amortize a thread and keep Ctrl-C responsive.
BATCH_COST = 2e7
# NumPy's inverse does not exploit triangularity, so larger matrices are inverted blockwise.
MAX_DIRECT_INVERSE_SIZE = 16


def apply_in_batches(function: Callable[[Array], Any], matrices: Array) -> Any:
    """Return `function(matrices)`, computed in parallel on batches along the first axis."""
    batch_count = min(len(matrices), int(len(matrices) * matrices.shape[-1] ** 3 / BATCH_COST))
    if batch_count <= 1:
        return function(matrices)
    results = list(map_in_threads(function, np.array_split(matrices, batch_count), batch_count))
    if isinstance(results[0], tuple):
        return tuple(map(np.concatenate, zip(*results, strict=True)))
    return np.concatenate(results)


def invert_lower_triangular(matrices: Array) -> Array:
    """Invert a stack of lower triangular matrices in place, and return it."""
    if matrices.shape[-1] <= MAX_DIRECT_INVERSE_SIZE:
        # The transpose needs no pivoting, so its zeros stay exact.
        matrices.mT[...] = np.linalg.inv(matrices.mT)
    else:
        half = matrices.shape[-1] // 2
        lower_left = matrices[:, half:, :half]
        product = lower_left @ invert_lower_triangular(matrices[:, :half, :half])
        lower_right = invert_lower_triangular(matrices[:, half:, half:])
        np.matmul(lower_right, np.negative(product, out=product), out=lower_left)
    return matrices
