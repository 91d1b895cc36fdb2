"""The interface of every source of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmix._utils.errors import InputError, PythonOnly, Row
from fastmix._utils.types import Array

# Large enough to saturate 64 cores, and small enough that a converted copy is negligible.
MAX_BLOCK_VALUES = 1 << 22

SAMPLE_WEIGHT = PythonOnly("sample_weight", "The weight")


class Block(NamedTuple):
    """Consecutive rows of a source. They are read-only, and must be copied to be retained."""

    X: Array  # C-contiguous, native float32 or float64; NaN marks a missing value
    weights: Array | None  # float64, one for each row
    start: int  # The index of the first row in the source

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.X))


def compute_block_spans(n_rows: int, n_columns: int) -> list[slice]:
    """Partition rows into blocks by shape alone, so that every source sums in the same order."""
    block_count = max(1, min(n_rows, -(-n_rows * n_columns // MAX_BLOCK_VALUES)))
    return [
        slice(n_rows * i // block_count, n_rows * (i + 1) // block_count)
        for i in range(block_count)
    ]


class Source(ABC):
    """Rows that can be traversed repeatedly, one block at a time."""

    n_rows: int
    n_columns: int
    dtype: np.dtype[Any]
    names: tuple[str, ...] | None = None  # The column names
    weighted: bool = False
    in_memory: bool = False  # If True, `map_blocks` runs locally and per-row state is affordable.

    @abstractmethod
    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """Yield `function(block)` for each block in order. It may run in another process."""

    def take_rows(self, row_indices: Array) -> Array:
        """Return the rows at `row_indices`, which must be sorted and may repeat."""
        return np.concatenate(list(self.map_blocks(partial(_take_block_rows, row_indices))))

    def attach_weights(self, weights: Any) -> Source:
        """Return a source of the same rows with one weight each."""
        weights = validate_sample_weight(weights, self.n_rows)
        return WrappedSource(self, partial(_set_weights, weights), weighted=True)

    def select_columns(self, names: Sequence[str]) -> Source:
        """Return a source of these columns in this order, or raise ValueError if unsupported."""
        available_names = self.names or ()
        if tuple(names) == available_names:
            return self
        causes = []
        if missing_names := [name for name in names if name not in available_names]:
            causes.append(f"X lacks {missing_names}")
        if unexpected_names := [name for name in available_names if name not in names]:
            causes.append(f"X has new {unexpected_names}")
        raise ValueError(
            "The feature names should match those that were passed during fit: "
            f"{'; '.join(causes) or 'X has them in another order'}. "
            "Pass X[model.feature_names_in_]."
        )

    def describe_column(self, column_index: int) -> str:
        """Return the phrase that identifies a column in messages, such as "column 'age'"."""
        return f"column {self.names[column_index]!r}" if self.names else f"column {column_index}"


class WrappedSource(Source):
    """The rows and columns of `source`, with `transform` applied to each block."""

    def __init__(self, source: Source, transform: Callable[[Block], Block], weighted: bool) -> None:
        self._source, self._transform, self.weighted = source, transform, weighted
        self.n_rows, self.n_columns = source.n_rows, source.n_columns
        self.dtype, self.names, self.in_memory = source.dtype, source.names, source.in_memory

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return self._source.map_blocks(partial(_call_on_transformed, function, self._transform))

    def take_rows(self, row_indices: Array) -> Array:
        return self._source.take_rows(row_indices).astype(self.dtype, copy=False)

    def describe_column(self, column_index: int) -> str:
        return self._source.describe_column(column_index)


def scale_weights(source: Source, exponent: int) -> Source:
    """Return the weighted `source` with each weight multiplied by 2 ** `exponent`."""
    return WrappedSource(source, partial(_scale_block_weights, exponent), weighted=True)


def fill_masked_values(values: Any, dtype: Any) -> Array:
    """Return `values` as a plain array of `dtype`, with NaN where they are masked."""
    is_masked = isinstance(values, np.ndarray) and hasattr(values, "mask")
    return values.astype(dtype).filled(np.nan) if is_masked else np.asarray(values, dtype)


def validate_sample_weight(weights: Any, n_rows: int, first_row: int = 0) -> Array:
    """Return one finite, non-negative float64 per row. Messages count rows from `first_row`."""
    try:
        values = fill_masked_values(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must be one number for each row: {error}") from None
    if values.ndim == 0:
        values = np.full(n_rows, values)
    if values.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {values.shape}; expected ({n_rows},).")
    invalid_rows = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if len(invalid_rows):
        raise InputError(
            t"{SAMPLE_WEIGHT} must be finite and not negative; "
            t"{Row(first_row + int(invalid_rows[0]))} has {values[invalid_rows[0]]}."
        )
    return np.ascontiguousarray(values)


def _take_block_rows(row_indices: Array, block: Block) -> Array:
    start, stop = np.searchsorted(row_indices, [block.span.start, block.span.stop])
    return block.X[row_indices[start:stop] - block.start]


def _set_weights(weights: Array, block: Block) -> Block:
    return block._replace(weights=weights[block.span])


def _scale_block_weights(exponent: int, block: Block) -> Block:
    assert block.weights is not None
    return block._replace(weights=np.ldexp(block.weights, exponent))


def _call_on_transformed[Result](
    function: Callable[[Block], Result], transform: Callable[[Block], Block], block: Block
) -> Result:
    return function(transform(block))
