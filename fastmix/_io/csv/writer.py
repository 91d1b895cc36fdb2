"""The writer of delimited text, optionally gzipped."""

import gzip
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastmix._io.arrow_arrays import is_int_or_float, make_numeric_array, make_string_array
from fastmix._io.table import BatchWriter
from fastmix._runtime.threads import map_in_threads
lazy from fastmix._io.csv.quoting import format_quoted_rows

# A chunk is about a megabyte of text, and a block has enough chunks for every thread.
VALUES_PER_CHUNK = 1 << 16

# Higher levels take several times as long, and make numeric text only a tenth smaller.
GZIP_LEVEL = 1


@contextmanager
def open_csv_writer(file: BinaryIO, separator: str, use_gzip: bool) -> Iterator[BatchWriter]:
    """Yield a function that appends columns to `file`. The first batch also writes the header."""

    def compress_text(text: Any) -> Any:
        # Concatenated gzip members are a valid gzip file.
        return gzip.compress(text, GZIP_LEVEL, mtime=0) if use_gzip else text

    def encode_chunk(columns: list[Any]) -> Any:
        return compress_text(_format_rows(columns, separator))

    def write_batch(columns: Mapping[str, Any]) -> None:
        table = pa.table({name: _convert_to_arrow(column) for name, column in columns.items()})
        if file.tell() == 0:
            file.write(compress_text(_format_header(list(columns), separator)))
        chunks = [batch.columns for batch in table.to_batches(VALUES_PER_CHUNK // len(columns) + 1)]
        file.writelines(map_in_threads(encode_chunk, chunks))

    yield write_batch


def _convert_to_arrow(column: Any) -> Any:
    is_numeric_ndarray = isinstance(column, np.ndarray) and column.dtype.kind in "iuf"
    return make_numeric_array(column) if is_numeric_ndarray else column


def _format_header(names: list[str], separator: str) -> Any:
    if all(map(str.isidentifier, names)):
        return f"{separator.join(names)}\n".encode()
    return _format_rows([make_string_array([name]) for name in names], separator)


def _format_rows(columns: list[Any], separator: str) -> Any:
    """Return the rows of `columns` as a buffer of UTF-8 lines."""
    # pyarrow's writer would quote every string.
    if not all(is_int_or_float(column.type) for column in columns):
        return format_quoted_rows(columns, separator)
    stream = pa.BufferOutputStream()
    write_options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=VALUES_PER_CHUNK, delimiter=separator
    )
    pyarrow.csv.write_csv(pa.record_batch(columns, [""] * len(columns)), stream, write_options)
    return stream.getvalue()
