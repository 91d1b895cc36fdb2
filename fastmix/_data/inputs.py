"""Conversion of a caller's input to a source, and of a source to blocks or arrays."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmix._data.array import ArraySource
from fastmix._data.base import Block, Source, WrappedSource, compute_block_spans
from fastmix._utils.limits import check_memory
from fastmix._utils.types import Array
lazy from fastmix._data.dask import DaskSource


def as_source(X: Any, weights: Any = None) -> Source:
    """Wrap any supported table, with optional row weights, as a source."""
    source: Source
    if isinstance(X, Source):
        source = X
    elif type(X).__module__.startswith("dask") and hasattr(X, "__dask_graph__"):
        source = DaskSource(X)
    else:
        source = ArraySource(X)
    if weights is not None and source.weighted:
        raise ValueError("X has a column of weights already, so sample_weight must be None.")
    return source if weights is None else source.attach_weights(weights)


def describe_columns(source: Source) -> list[str]:
    """Return the phrase that identifies each column in messages."""
    return [source.describe_column(index) for index in range(source.n_columns)]


def materialize_rows(source: Source) -> tuple[Array, Array | None]:
    """Return all rows as one array, and their weights. The arrays may be the caller's own."""
    if not source.in_memory:
        check_memory(source.n_rows * source.n_columns * source.dtype.itemsize, "Holding all rows")
    X, weights = None, np.empty(source.n_rows) if source.weighted else None
    for block in iterate_blocks(source):
        if source.in_memory and len(block.X) == source.n_rows:
            return block.X, block.weights
        X = np.empty((source.n_rows, source.n_columns), source.dtype) if X is None else X
        X[block.span] = block.X
        if weights is not None:
            weights[block.span] = block.weights
    assert X is not None
    return X, weights


def iterate_blocks(source: Source) -> Iterator[Block]:
    """Yield the blocks of `source` in this process."""
    return source.map_blocks(_return_block)


def split_into_blocks(source: Source, dtype: DTypeLike | None = None) -> Source:
    """Return the same rows in blocks that are small enough to copy, converted to `dtype`."""
    return _BoundedBlockSource(source, np.dtype(source.dtype if dtype is None else dtype))


def concatenate_block_results(source: Source, function: Callable[[Block], Array]) -> Array:
    """Concatenate the per-row results of `function`, without holding them all twice."""
    block_results = source.map_blocks(function)
    first_result = next(block_results)
    if len(first_result) == source.n_rows:
        return first_result
    output, offset = np.empty((source.n_rows, *first_result.shape[1:]), first_result.dtype), 0
    for block_result in chain([first_result], block_results):
        output[offset : offset + len(block_result)] = block_result
        offset += len(block_result)
    return output


def collect_weights(source: Source) -> Array | None:
    """Return the weights of all rows, or None if `source` is unweighted."""
    return np.concatenate(list(source.map_blocks(_get_weights))) if source.weighted else None


def _get_weights(block: Block) -> Array:
    assert block.weights is not None
    return block.weights


def _return_block(block: Block) -> Block:
    return block


def _convert_block(dtype: np.dtype[Any], block: Block) -> Block:
    return block._replace(X=block.X.astype(dtype, copy=False))


class _BoundedBlockSource(WrappedSource):
    def __init__(self, source: Source, dtype: np.dtype[Any]) -> None:
        super().__init__(source, partial(_convert_block, dtype), source.weighted)
        self.dtype = dtype

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        if not self.in_memory:  # Only an array that needs no conversion has an oversized block.
            return super().map_blocks(function)
        blocks = (
            Block(X[span], None if weights is None else weights[span], start + span.start)
            for X, weights, start in iterate_blocks(self._source)
            for span in compute_block_spans(*X.shape)
        )
        return map(function, map(self._transform, blocks))
