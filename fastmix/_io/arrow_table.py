"""Decoding typed columns into a `Table`. Every format with typed columns is an adapter to this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastmix._io.arrow_arrays import convert_to_float64, is_int_or_float
from fastmix._io.messages import format_infinity_error
from fastmix._io.request import ReadRequest
from fastmix._io.table import EMPTY_COLUMN_REASON, ColumnInfo, Table, TableSchema
from fastmix._io.value_statistics import ValueStatistics
from fastmix._utils.limits import check_size_limits
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array

# Small relative to a block, and large enough to amortize the per-column calls.
VALUES_PER_BATCH = 1 << 20

# Yields the columns at the given indices as pyarrow tables, of at most the given row count.
type BatchReader = Callable[[Sequence[int], int], Iterator[Any]]


def decode_columns(
    path: str,
    arrow_schema: Any,
    read_batches: BatchReader,
    request: ReadRequest,
    omission_reasons: Mapping[str, str] | None = None,
) -> Table:
    """Decode the requested numeric, Boolean and list columns into the spool of `request`.

    The elements of a list column "v" become the columns "v[0]", "v[1]" and so on, which are
    numbered after the file's own columns. `omission_reasons` is by column name.
    """
    names, types = list(arrow_schema.names), arrow_schema.types
    omission_reasons = {
        **dict.fromkeys(_get_pandas_index_names(arrow_schema), "it is the index of a data frame"),
        **(omission_reasons or {}),
    }
    elements: dict[int, range] = {}
    for i, width in _find_list_widths(types, read_batches).items():
        elements[i] = range(len(names), len(names) + width)
        names += [f"{names[i]}[{position}]" for position in range(width)]
    schema = TableSchema(path, names, len(names), list_elements=elements)
    requested = set(schema.resolve_indices(request.keys))
    indices = [i for i in range(len(types)) if requested.intersection([i, *elements.get(i, ())])]
    value_types = {i: types[i].value_type if i in elements else types[i] for i in indices}
    stored = {i: elements.get(i, [i]) for i in indices if _is_convertible(value_types[i])}
    widths = {i: len(column_indices) for i, column_indices in stored.items()}
    matrix_columns = [j for column_indices in stored.values() for j in column_indices]
    check_size_limits(1, len(matrix_columns))
    is_float32 = {i: value_types[i] in (pa.float32(), pa.null()) for i in stored}
    dtype = np.float32 if all(is_float32.values()) else np.float64

    spool_offset, statistics = request.spool.start_matrix(), ValueStatistics(len(matrix_columns))
    ragged_indices = set()
    batch_rows = VALUES_PER_BATCH // max(1, len(matrix_columns)) + 1
    if not stored:  # Any column gives the row count.
        statistics.n_rows = sum(map(len, read_batches([0], batch_rows))) if types else 0
    for batch in read_batches(list(stored), batch_rows) if stored else ():
        rows, start = np.empty((len(batch), len(matrix_columns)), dtype), 0
        for (i, width), column in zip(widths.items(), batch.columns, strict=True):
            values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if i not in elements:
                rows[:, start] = convert_to_float64(values)
            elif not _copy_lists(values, rows[:, start : start + width]):
                ragged_indices.add(i)
            start += width
        statistics.add_rows(rows, range(statistics.n_rows + 1, statistics.n_rows + len(rows) + 1))
        request.spool.append_rows(rows)
        report_progress(ProgressEvent("read", len(rows)))

    n_rows, error_messages = statistics.n_rows, {}
    for matrix_index, row_number in statistics.first_infinities.items():
        index, location = matrix_columns[matrix_index], f"{path}, row {row_number}"
        error_messages[index] = format_infinity_error(location, schema.get_key(index))
    matrix_indices = {index: matrix_index for matrix_index, index in enumerate(matrix_columns)}
    columns = {}
    for i in indices:
        reason: str | None = f"its type is {types[i]}"
        if i in ragged_indices:
            reason = "its lists differ in length"
            del elements[i]
        if i not in stored or i in ragged_indices:
            columns[i] = ColumnInfo(None, reason, f"{path}: cannot fit {names[i]!r}: {reason}.")
            continue
        if not pa.types.is_boolean(value_types[i]):
            reason = omission_reasons.get(names[i])
        for j in stored[i]:
            n_missing = int(statistics.nan_counts[matrix_indices[j]])
            columns[j] = ColumnInfo(
                matrix_indices[j],
                reason or (EMPTY_COLUMN_REASON if n_missing == n_rows else None),
                error_messages.get(j),
                is_float32[i],
                n_missing,
            )
    return Table(
        path=path,
        names=names,
        n_columns=len(names),
        list_elements=elements,
        columns=columns,
        n_rows=n_rows,
        n_stored_columns=len(matrix_columns),
        read_rows=partial(request.spool.read_rows, spool_offset, dtype, len(matrix_columns)),
        read_raw_batches=partial(_read_raw_batches, schema, len(types), read_batches),
    )


def decode_arrow_table(
    path: str, table: Any, request: ReadRequest, omission_reasons: Mapping[str, str] | None = None
) -> Table:
    """Like `decode_columns`, for a pyarrow table in memory."""

    def read_batches(indices: Sequence[int], batch_rows: int) -> Iterator[Any]:
        selected = table.select(indices)
        return (selected.slice(start, batch_rows) for start in range(0, len(table), batch_rows))

    return decode_columns(path, table.schema, read_batches, request, omission_reasons)


@contextmanager
def convert_read_errors(path: str, format_name: str, *types: type[Exception]) -> Iterator[None]:
    """Raise a ValueError that names the file in place of pyarrow's errors and those of `types`."""
    try:
        yield
    except (pa.ArrowException, OSError, *types) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} cannot be read as {format_name}: {cause}") from None


def _get_pandas_index_names(arrow_schema: Any) -> list[str]:
    entries = (arrow_schema.pandas_metadata or {}).get("index_columns", [])
    return [entry for entry in entries if isinstance(entry, str)]  # A RangeIndex is a dict.


def _is_convertible(arrow_type: Any) -> bool:
    return (
        is_int_or_float(arrow_type)
        or pa.types.is_decimal(arrow_type)
        or arrow_type in (pa.bool_(), pa.null())
    )


def _find_list_widths(types: Sequence[Any], read_batches: BatchReader) -> dict[int, int]:
    """Return the length of the first non-empty list of each column of numeric lists, by index."""
    widths = {}
    for i, arrow_type in enumerate(types):
        is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if is_list and _is_convertible(arrow_type.value_type):
            for batch in read_batches([i], 256):
                lengths = _get_list_lengths(batch[0].combine_chunks())
                if lengths.any():
                    widths[i] = int(lengths[lengths > 0][0])
                    check_size_limits(1, widths[i])
                    break
    return widths


def _get_list_lengths(lists: Any) -> Array:
    return np.nan_to_num(convert_to_float64(lists.value_lengths()))


def _copy_lists(lists: Any, output: Array) -> bool:
    """Copy each list to a row, or NaN for a null or empty one. Return False if lengths differ."""
    lengths = _get_list_lengths(lists)
    is_present = lengths > 0
    if (lengths[is_present] != output.shape[1]).any():
        output[:] = np.nan
        return False
    output[~is_present] = np.nan
    output[is_present] = convert_to_float64(lists.flatten()).reshape(-1, output.shape[1])
    return True


def _read_raw_batches(
    schema: TableSchema, n_file_columns: int, read_batches: BatchReader, indices: Sequence[int]
) -> Iterator[Any]:
    for index in indices:
        if index >= n_file_columns:
            raise ValueError(
                f"{schema.path}: {schema.get_key(index)!r} is an element of a list column, "
                "which can be copied only as a whole."
            )
    width = sum(len(schema.list_elements.get(index, [index])) for index in indices)
    return read_batches(indices, VALUES_PER_BATCH // width + 1)
