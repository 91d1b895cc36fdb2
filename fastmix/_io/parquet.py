"""The Parquet reader and writer. Decoding costs far more than an EM step, so it is done once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fastmix._io.arrow_arrays import make_string_array, unify_types
from fastmix._io.arrow_table import convert_read_errors, decode_columns
from fastmix._io.input_file import InputFile
from fastmix._io.messages import format_count
from fastmix._io.paths import sort_naturally
from fastmix._io.request import ReadRequest
from fastmix._io.table import PARQUET_SUFFIXES, BatchWriter, Table

HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetPart(NamedTuple):
    file: InputFile
    partition: dict[str, str]  # From directory names such as "site=north"


def read_parquet(file: InputFile, request: ReadRequest) -> Table:
    """Read a file, or a directory of parts whose partition keys become text columns."""
    parts = _list_parts(Path(file.name)) if file.is_directory else [ParquetPart(file, {})]
    schema = _unify_part_schemas(parts)

    def read_batches(indices: Sequence[int], batch_rows: int) -> Iterator[Any]:
        fields = [schema.field(i) for i in indices]
        for part in parts:
            with _open_parquet(part.file) as reader:
                part_names = set(reader.schema_arrow.names)
                names = [field.name for field in fields if field.name in part_names]
                for batch in reader.iter_batches(batch_rows, columns=names):
                    columns = [
                        _convert_column(batch[field.name], field.type)
                        if field.name in part_names
                        else _make_constant_column(part, field, len(batch))
                        for field in fields
                    ]
                    yield pa.table(columns, schema=pa.schema(fields))

    table = decode_columns(file.name, schema, read_batches, request)
    if file.is_directory:
        table.notes.append(f"Read {format_count(len(parts), 'Parquet file')} in {file.name}.")
    return table


def _list_parts(directory: Path) -> list[ParquetPart]:
    """List the parts in natural order. Names that start with "_" or "." are metadata."""
    if (directory / "_delta_log").exists():
        raise ValueError(
            f"{directory} is a Delta table, whose files include deleted rows. Export it as Parquet."
        )
    paths = sort_naturally(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in (*PARQUET_SUFFIXES, ".parq", "")
        and not any(re.match(r"[._][^=]*$", name) for name in path.relative_to(directory).parts)
        and path.is_file()
    )
    if not paths:
        raise ValueError(
            f"{directory} is a directory without Parquet files. "
            f"Name its files, as in '{directory / '*.csv'}'."
        )
    parts = []
    for path in paths:
        pairs = (name.split("=", 1) for name in path.relative_to(directory).parent.parts)
        partition = {unquote(pair[0]): unquote(pair[1]) for pair in pairs if len(pair) == 2}
        parts.append(ParquetPart(InputFile.from_path(path), partition))
    return parts


def _unify_part_schemas(parts: Sequence[ParquetPart]) -> Any:
    """Return the union of the columns. A part may lack a column, or have only nulls in it."""
    types_by_name: dict[str, list[Any]] = {}
    for part in parts:
        with _open_parquet(part.file) as reader:
            schema = reader.schema_arrow
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{part.file.name} has duplicate column names. Rename them.")
        column_types = dict(zip(schema.names, schema.types, strict=True))
        for name in column_types | part.partition:
            types_by_name.setdefault(name, []).append(column_types.get(name, pa.string()))
    unified_types = {name: unify_types(types) for name, types in types_by_name.items()}
    return pa.schema(unified_types, schema.metadata)


def _convert_column(column: Any, arrow_type: Any) -> Any:
    # `cast` imports `pyarrow.compute`, even if it has nothing to do.
    return column if column.type == arrow_type else column.cast(arrow_type, safe=False)


def _make_constant_column(part: ParquetPart, field: Any, n_rows: int) -> Any:
    value = part.partition.get(field.name, HIVE_NULL_VALUE)
    if value == HIVE_NULL_VALUE:
        return pa.nulls(n_rows, field.type)
    return _convert_column(pa.repeat(make_string_array([value])[0], n_rows), field.type)


@contextmanager
def _open_parquet(file: InputFile) -> Iterator[Any]:
    with convert_read_errors(file.name, "Parquet", KeyError), file.open_bytes() as stream:
        source = file.location if isinstance(file.location, Path) else stream
        # With a buffer, pyarrow does not read a whole row group at once.
        with pq.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False) as reader:
            yield reader


@contextmanager
def open_parquet_writer(file: BinaryIO) -> Iterator[BatchWriter]:
    """Yield a function that appends columns to `file`. The first batch defines the schema."""
    writer = None

    def write_batch(columns: Mapping[str, Any]) -> None:
        nonlocal writer
        table = pa.table(dict(columns))
        if writer is None:
            # Floats rarely repeat, and dictionary-encoding them would dominate the run time.
            dictionary_columns = [
                field.name for field in table.schema if not pa.types.is_floating(field.type)
            ]
            writer = pq.ParquetWriter(file, table.schema, use_dictionary=dictionary_columns)
            exit_stack.enter_context(writer)
        writer.write_table(table)

    with ExitStack() as exit_stack:
        yield write_batch
