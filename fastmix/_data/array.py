"""Arrays, lists and data frames as sources. Large ones are converted one block at a time."""

import os
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy as np

from fastmix._data.base import Block, Source, compute_block_spans, fill_masked_values
from fastmix._utils.types import Array

_NUMERIC_TYPES = Number, np.bool_


class ArraySource(Source):
    """A table in memory. Its library is recognized by its attributes, so that none is imported."""

    in_memory = True

    def __init__(self, X: Any, weights: Array | None = None) -> None:
        self._weights, self.weighted = weights, weights is not None
        if (schema := _read_frame_schema(X)) is not None:
            labels, column_dtypes = schema
            self._table = X
            if all(isinstance(label, str) for label in labels):
                self.names = tuple(labels)
        else:
            self._table = _convert_to_numeric_array(X)
            column_dtypes = [self._table.dtype]
        self.dtype = _select_working_dtype(column_dtypes)
        self.n_rows, self.n_columns = _validate_shape(self._table.shape)
        if _has_block_layout(self._table, self.dtype):
            self._spans = [slice(0, self.n_rows)]
        else:
            self._spans = compute_block_spans(self.n_rows, self.n_columns)
        if len(self._spans) == 1:
            self._table = self._convert_rows(self._spans[0])

    def map_blocks[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        for span in self._spans:
            X = self._table if len(self._spans) == 1 else self._convert_rows(span)
            weights = None if self._weights is None else self._weights[span]
            yield function(Block(X, weights, span.start))

    def take_rows(self, row_indices: Array) -> Array:
        return self._convert_rows(row_indices)

    def _convert_rows(self, rows: slice | Array) -> Array:
        table = self._table
        if hasattr(table, "iloc"):  # pandas
            # In object columns, NA must be replaced before the cast to float.
            dtype = object if "object" in map(str, table.dtypes) else self.dtype
            values = table.iloc[rows].to_numpy(dtype, na_value=np.nan)
        elif hasattr(table, "to_numpy"):  # polars
            values = table[rows].to_numpy()
        elif hasattr(table, "column_names"):  # Arrow
            subset = table[rows] if isinstance(rows, slice) else table.take(rows)
            values = np.column_stack([np.asarray(column, self.dtype) for column in subset.columns])
        elif hasattr(table, "mask"):
            values = fill_masked_values(table[rows], self.dtype)
        else:
            values = table[rows]
        converted = np.ascontiguousarray(values, self.dtype)
        return converted if converted.flags.aligned else converted.copy()


def _has_block_layout(table: Any, dtype: np.dtype[Any]) -> bool:
    """Return whether the kernels can read `table` without a conversion."""
    if not isinstance(table, np.ndarray) or hasattr(table, "mask"):
        return False
    return table.dtype == dtype and table.flags.c_contiguous and table.flags.aligned


def _convert_to_numeric_array(X: Any) -> Array:
    if hasattr(X, "nnz"):
        raise TypeError("X is sparse, but fastmix needs dense data. Pass X.toarray().")
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X must be a table, not the name {X!r}. Use fastmix.read for a file.")
    try:
        array = X if isinstance(X, np.ndarray) and hasattr(X, "mask") else np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X must have the same number of values in each row: {error}") from None
    if array.ndim == 0:
        raise ValueError(f"X must be a 2D table of rows by columns, not a {type(X).__name__}.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must contain real numbers.")
    if array.dtype.kind == "O":
        try:
            return array.astype(np.float64)
        except ValueError as error:
            raise ValueError(f"X must contain numbers, not text: {error}") from None
    if array.dtype.kind not in "biuf":
        contents = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
        raise ValueError(f"X must contain numbers, not {contents}.")
    return array


def _read_frame_schema(frame: Any) -> tuple[list[Any], list[Any]] | None:
    """Return the column labels and dtypes of a numeric pandas, polars or Arrow table.

    Return None if `frame` is not a data frame.
    """
    if all(hasattr(frame, name) for name in ("to_numpy", "columns", "dtypes")):
        labels, dtypes = list(frame.columns), list(frame.dtypes)
    elif all(hasattr(frame, name) for name in ("column_names", "schema", "take")):
        labels, dtypes = frame.column_names, list(map(_convert_arrow_type, frame.schema.types))
    else:
        return None
    for index, (label, dtype) in enumerate(zip(labels, dtypes, strict=True)):
        if hasattr(dtype, "is_numeric"):
            is_numeric = dtype.is_numeric() or str(dtype) in ("Boolean", "Null")
        elif str(dtype) == "object" and hasattr(frame, "iloc"):
            values = frame.iloc[:, index].dropna()
            is_numeric = all(isinstance(value, _NUMERIC_TYPES) for value in values)
        else:
            is_numeric = dtype.kind in "biuf"
        if not is_numeric:
            raise ValueError(
                f"Column {label!r} holds text or other values that are not numbers ({dtype})."
            )
    return labels, dtypes


def _convert_arrow_type(arrow_type: Any) -> np.dtype[Any]:
    type_name = str(arrow_type)
    if type_name in ("halffloat", "float"):
        return np.dtype(np.float32)
    is_numeric = type_name.startswith(("int", "uint", "bool", "double", "decimal", "null"))
    return np.dtype(np.float64 if is_numeric else object)


def _select_working_dtype(column_dtypes: list[Any]) -> np.dtype[Any]:
    type_names = {str(getattr(dtype, "name", dtype)).lower() for dtype in column_dtypes}
    return np.dtype(np.float32 if type_names <= {"float32", "float16"} else np.float64)


def _validate_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D table of rows by columns, but it has shape {shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for length, axis, unit in zip(shape, ("rows", "columns"), ("sample", "feature"), strict=True):
        if length == 0:
            raise ValueError(
                f"X has no {axis}: 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )
    return shape
