"""The reader of Feather and Arrow IPC files, in the file format or the stream format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from fastmix._io.arrow_table import convert_read_errors, decode_columns
from fastmix._io.input_file import InputFile
from fastmix._io.request import ReadRequest
from fastmix._io.table import Table


def read_feather(file: InputFile, request: ReadRequest) -> Table:
    def read_batches(indices: Sequence[int], batch_rows: int) -> Iterator[Any]:
        with _open_batches(file) as (_, batches):
            for batch in batches:
                table = pa.Table.from_batches([batch.select(indices)])
                for start in range(0, len(table), batch_rows):
                    yield table.slice(start, batch_rows)

    with _open_batches(file) as (schema, _):
        return decode_columns(file.name, schema, read_batches, request)


@contextmanager
def _open_batches(file: InputFile) -> Iterator[tuple[Any, Iterator[Any]]]:
    with convert_read_errors(file.name, "Feather/Arrow"), file.open_bytes() as stream:
        if stream.peek().startswith(b"ARROW1"):
            reader = pa.ipc.open_file(stream)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(stream)
            yield reader.schema, reader
