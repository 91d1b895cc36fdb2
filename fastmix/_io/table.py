"""The format-independent representation of a file: column metadata and a numeric matrix.

A column has up to three identifiers. Its *key* is what the user writes: its name, or its 1-based
position. Its *index* is its 0-based position in the file. Its *matrix index* is its 0-based
position in the numeric matrix, which omits the columns that were not decoded.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fastmix._io.csv.options import DEFAULT_MISSING_MARKERS
from fastmix._io.messages import format_list
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.types import Array

type ColumnKey = str | int

# Appends rows, given as equal-length columns by name: NumPy arrays or pyarrow arrays.
type BatchWriter = Callable[[Mapping[str, Any]], None]

PARQUET_SUFFIXES = (".parquet", ".pq")

ROW_INDEX_REASON = "it is a row index"
EMPTY_COLUMN_REASON = "it is empty"


class NotTextError(ValueError):
    """A file without a known signature is not text either."""


class NoHeaderError(InputError):
    """A column key was not found in a file that has no header."""


class ColumnInfo(NamedTuple):
    """The metadata of one column of a file."""

    matrix_index: int | None  # None if the column is not stored
    omission_reason: str | None = None  # Why the default column selection omits it
    error_message: str | None = None  # Raised as a ValueError if the column is selected
    is_float32: bool = False
    n_missing: int = 0  # 0 if the file was not decoded in advance


@dataclass(frozen=True)
class TableSchema:
    """The column names of a file, and the conversion between column keys and indices."""

    path: str  # As it appears in messages
    names: Sequence[str] | None  # None without a header; "" for an unnamed column
    n_columns: int
    # The indices of the element columns of each list column, by its index
    list_elements: Mapping[int, range] = field(default_factory=dict, kw_only=True)

    def get_key(self, index: int) -> ColumnKey:
        """Return the name of the column at `index`, or its 1-based position if it is unnamed."""
        return self.names[index] if self.names and self.names[index] else index + 1

    def find_matching_indices(self, key: ColumnKey) -> list[int]:
        """Match `key` by exact name, else by normalized name, else by 1-based position."""
        if (
            self.names
            and isinstance(key, str)
            and (indices := self._indices_by_normalized_name.get(_normalize_name(key)))
        ):
            return [i for i in indices if self.names[i] == key] or indices
        return [int(key) - 1] if str(key).isdecimal() and 1 <= int(key) <= self.n_columns else []

    def resolve_index(self, key: ColumnKey) -> int:
        """Return the index of the column that matches `key`; raise unless exactly one does."""
        indices = self.find_matching_indices(key)
        if len(indices) > 1:
            raise InputError(
                t"{self.path}: columns {format_list([i + 1 for i in indices])} are all named "
                t"{key!r}. Rename them, or select by position with {Parameter('columns', ...)}."
            )
        if indices:
            return indices[0]
        if self.names:
            raise ValueError(
                f"{self.path} has no column {key!r}; its columns are {format_list(self.names)}."
            )
        raise NoHeaderError(
            f"{self.path} has no column {key!r}; it has no header: "
            f"use a position from 1 to {self.n_columns}."
        )

    def expand_list_keys(self, keys: Sequence[ColumnKey]) -> list[ColumnKey]:
        """Replace the key of each list column by the keys of its elements."""
        expanded_keys: list[ColumnKey] = []
        for key in keys:
            elements = self.list_elements.get(self.resolve_index(key))
            expanded_keys += map(self.get_key, elements) if elements else [key]
        return expanded_keys

    def resolve_indices(self, keys: Sequence[ColumnKey] | None) -> list[int]:
        """Return the distinct indices of `keys` in order, or all indices if `keys` is None."""
        if keys is None:
            return list(range(self.n_columns))
        return list(dict.fromkeys(map(self.resolve_index, keys)))

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for i, name in enumerate(self.names or ()):
            indices.setdefault(_normalize_name(name), []).append(i)
        return indices


def _normalize_name(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Table(TableSchema):
    """An opened file of any format."""

    columns: dict[int, ColumnInfo]  # By index; only the requested columns
    n_rows: int
    n_stored_columns: int  # Of the numeric matrix
    # Returns a range of rows of the numeric matrix, resident only while it is referenced.
    read_rows: Callable[[slice], Array]
    # Yields the columns with the given indices, unconverted, as pyarrow tables.
    read_raw_batches: Callable[[Sequence[int]], Iterator[Any]]
    notes: list[str] = field(default_factory=list)
    # True if the values were not scanned, so that `error_message` does not report infinities.
    needs_infinity_check: bool = False
    # For each omitted line of bare separators, the index of the row that follows it
    empty_row_offsets: Sequence[int] = ()
    missing_markers: Collection[str] = DEFAULT_MISSING_MARKERS
