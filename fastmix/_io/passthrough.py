"""Passthrough columns: unconverted input columns, split into the blocks of their source."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa

from fastmix._io.arrow_arrays import unify_types
from fastmix._io.messages import format_modified_file_error
from fastmix._io.table import Table


def read_passthrough_blocks(
    tables: Sequence[Table], indices_by_table: Sequence[Sequence[int]], spans: Sequence[slice]
) -> Iterator[dict[str, Any]]:
    """Yield the columns at `indices_by_table` as pyarrow arrays by name, for each of `spans`."""
    if not indices_by_table[0]:
        yield from repeat({}, len(spans))
        return
    batches = _read_unified_batches(tables, indices_by_table)
    buffered = next(batches)
    for span in spans:
        n_rows = span.stop - span.start
        while len(buffered) < n_rows:
            buffered = pa.concat_tables([buffered, next(batches)])
        yield dict(zip(buffered.column_names, buffered.slice(0, n_rows).columns, strict=True))
        buffered = buffered.slice(n_rows)


def _read_unified_batches(
    tables: Sequence[Table], indices_by_table: Sequence[Sequence[int]]
) -> Iterator[Any]:
    """Yield the batches of every file, with the first file's column names and common types."""
    names = [str(tables[0].get_key(index)) for index in indices_by_table[0]]
    selections = list(zip(tables, indices_by_table, strict=True))
    types_by_table = [
        next(table.read_raw_batches(indices)).schema.types for table, indices in selections
    ]
    common_types = [
        # Promoting integers to floats would round large identifiers.
        unify_types(types) if len({*types} - {pa.null()}) <= 1 else pa.string()
        for types in zip(*types_by_table, strict=True)
    ]
    schema = pa.schema(zip(names, map(_replace_string_views, common_types), strict=True))
    for table, indices in selections:
        n_rows = 0
        for batch in table.read_raw_batches(indices):
            n_rows += len(batch)
            if n_rows > table.n_rows:
                raise ValueError(format_modified_file_error(table.path))
            yield batch.rename_columns(names).cast(schema)
        if n_rows < table.n_rows:
            raise ValueError(format_modified_file_error(table.path))


def _replace_string_views(arrow_type: Any) -> Any:
    """pyarrow cannot decode the dictionaries of string views that Polars writes."""
    if pa.types.is_dictionary(arrow_type) and arrow_type.value_type == pa.string_view():
        return pa.dictionary(arrow_type.index_type, pa.string())
    return arrow_type
