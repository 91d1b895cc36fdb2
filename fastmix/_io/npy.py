"""The reader and writer of NumPy's .npy format. Row-major files are memory-mapped."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
lazy import pyarrow as pa

from fastmix._data.base import compute_block_spans
from fastmix._io.input_file import InputFile
from fastmix._io.memory_map import memory_map_rows
from fastmix._io.messages import format_modified_file_error
from fastmix._io.request import ReadRequest
from fastmix._io.table import BatchWriter, ColumnInfo, Table
from fastmix._utils.limits import check_size_limits
from fastmix._utils.types import Array


def read_npy(file: InputFile, request: ReadRequest) -> Table:
    """Open a .npy file. Only its header is read here."""
    path = file.name
    with file.open_bytes() as stream:
        shape, is_column_major, dtype = _read_header(stream, path)
        offset, file_size = stream.tell(), stream.seek(0, os.SEEK_END)
    if dtype.kind not in "biuf":
        raise ValueError(f"{path} has dtype {dtype}; expected an array of real numbers.")
    if len(shape) not in (1, 2):
        raise ValueError(f"{path} has shape {shape}; expected (rows, columns) or (rows,).")
    n_rows, n_columns = (*shape, 1)[:2]
    check_size_limits(1, n_columns)
    if file_size < offset + n_rows * n_columns * dtype.itemsize:
        raise ValueError(f"{path} is truncated: it is too small for its shape, {shape}.")

    def read_rows(span: slice) -> Array:
        with file.open_bytes() as stream:
            if not is_column_major:
                return memory_map_rows(stream, offset, dtype, n_columns, span)
            columns = np.empty((n_columns, span.stop - span.start), dtype)
            for i, column in enumerate(columns):
                stream.seek(offset + (i * n_rows + span.start) * dtype.itemsize)
                if stream.readinto(column.view(np.uint8).data) != column.nbytes:
                    raise ValueError(format_modified_file_error(path))
            return columns.T

    def read_raw_batches(indices: Sequence[int]) -> Iterator[Any]:
        for span in compute_block_spans(n_rows, n_columns):
            arrays = read_rows(span).T[list(indices)].astype(dtype.newbyteorder("="))
            yield pa.table(list(arrays), names=list(map(str, indices)))

    is_float32 = dtype.kind == "f" and dtype.itemsize == 4
    return Table(
        path=path,
        names=None,
        n_columns=n_columns,
        columns={i: ColumnInfo(i, is_float32=is_float32) for i in range(n_columns)},
        n_rows=n_rows,
        n_stored_columns=n_columns,
        read_rows=read_rows,
        read_raw_batches=read_raw_batches,
        needs_infinity_check=True,
    )


def _read_header(stream: BinaryIO, path: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is column-major, and the dtype."""
    try:
        if npy_format.read_magic(stream) == (1, 0):
            return npy_format.read_array_header_1_0(stream)
        return npy_format.read_array_header_2_0(stream)
    except ValueError:
        raise ValueError(f"{path} has a corrupt .npy header.") from None


@contextmanager
def open_npy_writer(file: BinaryIO, path: Path) -> Iterator[BatchWriter]:
    """Yield a function that appends numeric columns to `file`. `path` is for error messages."""
    n_rows = 0

    def write_batch(columns: Mapping[str, Any]) -> None:
        nonlocal n_rows
        arrays = [np.asarray(column) for column in columns.values()]
        for name, array in zip(columns, arrays, strict=True):
            if array.dtype.kind not in "biuf":
                raise ValueError(f"{path} cannot store the text of {name!r}; use .csv or .parquet.")
        rows = np.stack(arrays, axis=1)
        n_rows += len(rows)
        # NumPy pads the header so that the row count can be overwritten in place.
        header = {**npy_format.header_data_from_array_1_0(rows), "shape": (n_rows, len(arrays))}
        file.seek(0)
        npy_format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(rows.tobytes())

    yield write_batch
