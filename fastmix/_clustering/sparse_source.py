"""A SciPy sparse matrix as a source for k-means. It is never made dense."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from fastmix._data.array import ArraySource
from fastmix._data.base import Block, Source, validate_sample_weight
from fastmix._data.validation import MAX_MAGNITUDE, check_block_values
from fastmix._utils.types import Array


class SparseSource(Source):
    """One block, whose `X` is a CSR array of finite float64 values without duplicate entries.

    Distances come from dot products, whose cancellation errors would be too large in float32.
    """

    in_memory = True

    def __init__(self, X: Any, weights: Any = None) -> None:
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            raise ValueError(
                "A sparse X must be 2D, with real values and at least one sample and feature, "
                f"but it has shape {X.shape} and dtype {X.dtype}."
            )
        self.dtype, (self.n_rows, self.n_columns) = np.dtype(np.float64), X.shape
        self._matrix = _convert_to_canonical_csr(X)
        self._weights = None if weights is None else validate_sample_weight(weights, self.n_rows)
        self.weighted = weights is not None
        if not (is_valid := abs(self._matrix.data) <= MAX_MAGNITUDE).all():
            row_index = int(self._matrix.indptr.searchsorted(is_valid.argmin(), side="right")) - 1
            block = Block(self._matrix[[row_index]].toarray(), None, row_index)
            check_block_values(self.describe_column, block, allow_missing=False)

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        yield function(Block(self._matrix, self._weights, 0))

    def take_rows(self, row_indices: Array) -> Array:
        return self._matrix[row_indices]

    def create_magnitude_source(self) -> Source:
        """Return a dense column with the same weights and scale, for the checks of dense data."""
        magnitude = abs(self._matrix.data).max(initial=0)
        return ArraySource(np.full((self.n_rows, 1), magnitude), self._weights)


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def _convert_to_canonical_csr(X: Any) -> Any:
    """Return X in the layout of the kernels, sharing arrays that need no conversion."""
    matrix = import_module("scipy.sparse").csr_array(X, dtype=np.float64)
    matrix.check_format()  # The kernels do not check the bounds of indices.
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = np.require(matrix.data, requirements=["C", "A"])
    matrix.indices = np.require(matrix.indices, np.int64, ["C", "A"])
    matrix.indptr = np.require(matrix.indptr, np.int64, ["C", "A"])
    return matrix
