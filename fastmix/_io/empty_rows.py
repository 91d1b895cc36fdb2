"""Reinserting the lines of bare separators that a reader omitted, to align output rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmix._io.table import Table
from fastmix._utils.types import Array
lazy from fastmix._io.arrow_arrays import make_numeric_array


def insert_empty_rows(table: Table, weight_index: int | None) -> Table:
    """Return `table` with a row of NaN, of weight 0, before each of its `empty_row_offsets`."""
    offsets = np.asarray(table.empty_row_offsets, int)
    if not len(offsets):
        return table
    empty_row = np.full(table.n_stored_columns, np.nan)
    if weight_index is not None:
        empty_row[table.columns[weight_index].matrix_index] = 0
    output_indices = offsets + np.arange(len(offsets))

    def read_rows(span: slice) -> Array:
        low, high = map(int, np.searchsorted(output_indices, [span.start, span.stop]))
        stored_span = slice(span.start - low, span.stop - high)
        if stored_span.start == stored_span.stop:
            return np.tile(empty_row, (high - low, 1))
        rows = table.read_rows(stored_span)
        return np.insert(rows, offsets[low:high] - stored_span.start, empty_row, axis=0)

    def read_raw_batches(indices: Sequence[int]) -> Iterator[Any]:
        start = 0
        for batch in table.read_raw_batches(indices):
            low, high = np.searchsorted(offsets, [start, start + len(batch)])
            row_indices = np.arange(len(batch), dtype=float)
            row_indices = np.insert(row_indices, offsets[low:high] - start, np.nan)
            yield batch.take(make_numeric_array(row_indices).cast("int64"))  # NaN becomes null.
            start += len(batch)

    return replace(
        table,
        n_rows=table.n_rows + len(offsets),
        read_rows=read_rows,
        read_raw_batches=read_raw_batches,
        empty_row_offsets=(),
    )
