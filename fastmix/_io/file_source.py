"""The concatenated rows of one or more files, as a `Source`."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np

from fastmix._data.base import Block, Source, compute_block_spans
from fastmix._io.empty_rows import insert_empty_rows
from fastmix._io.messages import format_count, format_infinity_error, format_list
from fastmix._io.table import ColumnKey, Table
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.types import Array
lazy from fastmix._io.class_labels import convert_to_class_labels
lazy from fastmix._io.passthrough import read_passthrough_blocks

# The blocks of a source up to this size are cached, to convert and concatenate them only once.
MAX_CACHE_BYTES = 128 << 20

# Limits the memory that is mapped to select a few columns of a wide file.
# It exceeds MAX_BLOCK_VALUES, so that a whole block fits in one window.
MAX_WINDOW_VALUES = 1 << 23


class FileSource(Source):
    """The rows of one or more files, which `fit` and `predict` stream. Created by `read`.

    Attributes
    ----------
    n_rows, n_columns : int
        The total number of rows, and the number of selected columns.
    names : tuple of str or None
        The names of the selected columns, or None if the files have no header.
    column_keys : list of str or int
        The name of each selected column, or its 1-based position if it is unnamed.
    notes : list of str
        Sentences that list the selected columns, and the omitted columns and lines with reasons.
    file_names : list of str
        The inputs, in reading order.
    asinh : float or None
        The cofactor of the arcsinh transformation, if the values are transformed.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        column_keys: Sequence[ColumnKey],
        weight_key: ColumnKey | None = None,
        reader_notes: Sequence[str] = (),
        asinh: float | None = None,
    ) -> None:
        self.asinh, self.file_names = asinh, [table.path for table in tables]
        self._tables, self._weight_key, self._reader_notes = tables, weight_key, reader_notes
        self._requested_keys = column_keys
        self._views = [
            _TableView(table, column_keys, weight_key, asinh) for table in tables if table.n_rows
        ]
        self._row_offsets = [0, *accumulate(view.table.n_rows for view in self._views)]
        self._block_cache: dict[int, Block] = {}
        self._validated_block_starts: set[int] = set()
        self.column_keys = self._views[0].column_keys
        self.n_rows, self.n_columns = self._row_offsets[-1], len(column_keys)
        self.dtype = np.result_type(*(view.dtype for view in self._views))
        self.names = tuple(map(str, self.column_keys)) if tables[0].names else None
        self.weighted = weight_key is not None
        self.notes = [
            f"Using {format_count(self.n_columns, 'column')}: {format_list(self.column_keys)}.",
            *reader_notes,
            *filter(None, (view.describe_missing_values() for view in self._views)),
        ]

    def __repr__(self) -> str:
        paths = format_list(self.file_names, max_items=3)
        return f"<FileSource of {format_count(self.n_rows, 'row')} in {paths}. {self.notes[0]}>"

    def map_blocks[T](self, function: Callable[[Block], T]) -> Iterator[T]:
        for span in compute_block_spans(self.n_rows, self.n_columns):
            yield function(self.read_block(span))

    def read_block(self, span: slice) -> Block:
        """Return the block at `span`, which must be one of the spans of `compute_block_spans`."""
        if span.start in self._block_cache:
            return self._block_cache[span.start]
        validate = span.start not in self._validated_block_starts
        segments = [
            view.read_window(window, self.dtype, validate)
            for view, window, _ in self._iterate_windows(span)
        ]
        X = _concatenate_segments([X for X, _ in segments])
        weights = None
        if self.weighted:
            weights = _concatenate_segments([weights for _, weights in segments])
        block = Block(X, weights, span.start)
        self._validated_block_starts.add(span.start)
        if self.n_rows * self.n_columns * self.dtype.itemsize <= MAX_CACHE_BYTES:
            self._block_cache[span.start] = block
        return block

    def take_rows(self, row_indices: Array) -> Array:
        X = np.empty((len(row_indices), self.n_columns), self.dtype)
        for view, window, offset in self._iterate_windows(slice(0, self.n_rows)):
            low, high = np.searchsorted(row_indices, [offset + window.start, offset + window.stop])
            if low < high:
                X[low:high] = view.read_rows_at(window, row_indices[low:high] - offset, self.dtype)
        return X

    def select_columns(self, names: Sequence[str]) -> FileSource:
        if tuple(names) == self.names:
            return self
        return FileSource(self._tables, names, self._weight_key, self._reader_notes, self.asinh)

    def include_empty_rows(self) -> FileSource:
        """Return a source in which lines of bare separators between rows are rows of NaN.

        Its predictions are aligned with the input rows. The added rows have weight 0.
        """
        if not any(table.empty_row_offsets for table in self._tables):
            return self
        weight_key = self._weight_key
        tables = [
            insert_empty_rows(
                table, None if weight_key is None else table.resolve_index(weight_key)
            )
            for table in self._tables
        ]
        source = FileSource(
            tables, self._requested_keys, weight_key, self._reader_notes, self.asinh
        )
        source.names = self.names
        return source

    def get_file_indices(self, span: slice) -> Array:
        """Return the index into `file_names` of each row in `span`."""
        row_ends = np.cumsum([table.n_rows for table in self._tables])
        return np.searchsorted(row_ends, np.arange(*span.indices(self.n_rows)), side="right")

    def read_class_labels(self, column: ColumnKey) -> Array:
        """Return one label per row from `column`, which need not be selected.

        The labels are int64 if all are integers, and otherwise strings in an object array.
        A missing label is -1.
        """
        blocks = self.read_passthrough_columns([column])
        columns = (values for block in blocks for values in block.values())
        return convert_to_class_labels(columns, self._tables[0].missing_markers)

    def describe_column(self, column_index: int) -> str:
        return f"column {self.column_keys[column_index]!r}"

    def resolve_column_keys(self, columns: Sequence[ColumnKey]) -> list[ColumnKey]:
        """Return the first file's key for each of `columns`, which need not be selected."""
        table = self._views[0].table
        return [table.get_key(table.resolve_index(key)) for key in columns]

    def read_passthrough_columns(self, columns: Sequence[ColumnKey]) -> Iterator[dict[str, Any]]:
        """Return an iterator over the unconverted values of `columns`, one item per block.

        Each item maps column names to pyarrow arrays. The columns need not be selected.
        An unknown column raises a ValueError here, before the iteration starts.
        """
        tables = [view.table for view in self._views]
        indices_by_table = [[table.resolve_index(key) for key in columns] for table in tables]
        spans = compute_block_spans(self.n_rows, self.n_columns)
        return read_passthrough_blocks(tables, indices_by_table, spans)

    def _iterate_windows(self, span: slice) -> Iterator[tuple[_TableView, slice, int]]:
        """Split `span` into windows that each lie in one file.

        Yield the file's view, the window in the file's row indices, and the file's row offset.
        """
        start = span.start
        while start < span.stop:
            file_index = bisect_right(self._row_offsets, start) - 1
            view, offset = self._views[file_index], self._row_offsets[file_index]
            max_rows = max(1, MAX_WINDOW_VALUES // view.table.n_stored_columns)
            stop = min(span.stop, self._row_offsets[file_index + 1], start + max_rows)
            yield view, slice(start - offset, stop - offset), offset
            start = stop


def _concatenate_segments(segments: Sequence[Any]) -> Array:
    """Concatenate arrays, without a copy if there is only one."""
    return segments[0] if len(segments) == 1 else np.concatenate(segments)


class _TableView:
    """The selected columns and the weight column of one file."""

    def __init__(
        self,
        table: Table,
        column_keys: Sequence[ColumnKey],
        weight_key: ColumnKey | None,
        asinh: float | None,
    ) -> None:
        self.table, self._asinh = table, asinh
        self._column_indices = indices = [table.resolve_index(key) for key in column_keys]
        self.column_keys = [table.get_key(index) for index in indices]
        self._matrix_indices = [self._get_matrix_index(index) for index in indices]
        self._weight_index = None if weight_key is None else table.resolve_index(weight_key)
        self._weight_matrix_index = (
            None if self._weight_index is None else self._get_matrix_index(self._weight_index)
        )
        if len({*indices, self._weight_index}) <= len(indices):
            raise InputError(
                t"{table.path}: {Parameter('columns')} and {Parameter('weights')} "
                t"may name a column only once."
            )
        is_float32 = all(table.columns[index].is_float32 for index in indices)
        self.dtype = np.dtype(np.float32 if is_float32 else np.float64)

    def describe_missing_values(self) -> str:
        """Return a note that counts the missing values, or "" if there are none."""
        missing_counts = [self.table.columns[index].n_missing for index in self._column_indices]
        if not any(missing_counts):
            return ""
        total = format_count(sum(missing_counts), "missing value")
        columns = format_list(list(compress(self.column_keys, missing_counts)), max_items=5)
        return f"{total} in {self.table.path}, in {columns}."

    def read_window(
        self, window: slice, dtype: np.dtype[Any], validate: bool
    ) -> tuple[Array, Array | None]:
        """Return the selected columns and the weights of the rows in `window`."""
        stored_rows = self.table.read_rows(window)
        X = self._extract_columns(stored_rows, dtype)
        if validate:
            self._reject_infinity(X, range(window.start, window.stop))
        if self._weight_index is None:
            return X, None
        weights = np.ascontiguousarray(stored_rows[:, self._weight_matrix_index], np.float64)
        if validate and not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
            first_invalid = is_valid.argmin()
            raise ValueError(
                f"{self.table.path}, row {window.start + first_invalid + 1}, "
                f"column {self.table.get_key(self._weight_index)!r}: "
                f"a weight must be finite and non-negative, not {weights[first_invalid]}."
            )
        return X, weights

    def read_rows_at(self, window: slice, row_indices: Array, dtype: np.dtype[Any]) -> Array:
        """Return the selected columns of the rows at `row_indices`, which lie in `window`."""
        X = self._extract_columns(self.table.read_rows(window)[row_indices - window.start], dtype)
        self._reject_infinity(X, row_indices)
        return X

    def _get_matrix_index(self, index: int) -> int:
        column = self.table.columns.get(index)
        if column is None:
            key = self.table.get_key(index)
            raise InputError(
                t"{self.table.path}: column {key!r} was not read; add it to {Parameter('columns')}."
            )
        if column.error_message or column.matrix_index is None:
            raise InputError(column.error_message or "")
        return column.matrix_index

    def _extract_columns(self, stored_rows: Array, dtype: np.dtype[Any]) -> Array:
        if self._matrix_indices != list(range(self.table.n_stored_columns)):
            stored_rows = stored_rows.take(self._matrix_indices, axis=1)
        X = np.require(stored_rows, dtype, ["C_CONTIGUOUS", "ALIGNED"])
        return X if self._asinh is None else np.arcsinh(X / self._asinh)

    def _reject_infinity(self, X: Array, row_indices: range | Array) -> None:
        if self.table.needs_infinity_check and (is_infinite := np.isinf(X)).any():
            i, j = divmod(int(is_infinite.argmax()), X.shape[1])
            location = f"{self.table.path}, row {row_indices[i] + 1}"
            raise ValueError(format_infinity_error(location, self.column_keys[j]))
