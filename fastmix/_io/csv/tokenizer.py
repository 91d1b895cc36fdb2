"""Splitting a chunk of text into columns of fields."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
lazy import pyarrow.compute as pc

from fastmix._io.arrow_arrays import convert_to_float64, make_string_array
from fastmix._io.csv.chunks import TextChunk
from fastmix._io.csv.dialect import CsvDialect
from fastmix._io.csv.records import UnclosedQuoteError, has_space_before_quote, parse_records
from fastmix._io.messages import format_count
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.types import Array


class TokenizedChunk(NamedTuple):
    table: Any  # A pyarrow table of unconverted strings, or of floats in the fast-path columns
    line_numbers: Array  # The first line of each row
    n_skipped: int  # Blank records and comments
    empty_row_lines: Sequence[int] = ()  # The skipped lines that have bare separators


def tokenize_chunk(
    dialect: CsvDialect, chunk: TextChunk, float_indices: Collection[int] = ()
) -> TokenizedChunk:
    """Split `chunk` into columns, omitting blank records and comments.

    The columns at `float_indices` are converted to floats if all of their fields are numbers or
    missing values and the chunk is regular. Otherwise they are returned as strings.
    """
    if dialect.options.thousands or dialect.options.has_numeric_marker:
        float_indices = ()
    table = _tokenize_regular_chunk(dialect, chunk, float_indices)
    is_blank = None if table is None else _find_blank_rows(table)
    # After conversion to floats, a row of NA cannot be distinguished from a blank row.
    if float_indices and (is_blank is None or is_blank.any()):
        return tokenize_chunk(dialect, chunk)
    if is_blank is None:
        return _tokenize_irregular_chunk(dialect, chunk)
    line_numbers = chunk.first_line_number + np.arange(chunk.n_lines)
    if not is_blank.any():
        return TokenizedChunk(table, line_numbers, 0)
    lines = chunk.text.split(b"\n")
    empty_row_lines = [line_numbers[i] for i in np.flatnonzero(is_blank) if lines[i].strip(b" ")]
    return TokenizedChunk(
        table.filter(~is_blank), line_numbers[~is_blank], int(is_blank.sum()), empty_row_lines
    )


def _tokenize_regular_chunk(
    dialect: CsvDialect, chunk: TextChunk, float_indices: Collection[int]
) -> Any:
    """Return a pyarrow table if every line is one complete record, as is usual; otherwise None."""
    if b'"' in chunk.text and has_space_before_quote(chunk.text.decode(), dialect.separator):
        return None  # pyarrow would keep the quotes.
    column_types = {
        str(i): pa.float64() if i in float_indices else pa.string()
        for i in range(dialect.n_columns)
    }
    missing_markers = dialect.options.missing_markers
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk.text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(chunk.text) + 1, column_names=list(column_types)
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=column_types,
                null_values=[*missing_markers, *map(str.upper, missing_markers)],
                decimal_point=dialect.decimal or ".",
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.combine_chunks() if len(table) == chunk.n_lines else None


def _find_blank_rows(table: Any) -> Array:
    """Return a Boolean mask of the rows in which every field is blank or NaN."""
    is_blank = np.ones(len(table), bool)
    for column in table.columns:
        fields = column.chunk(0)
        if fields.type == pa.string():
            is_blank &= np.from_dlpack(pc.binary_length(pc.utf8_ltrim_whitespace(fields))) == 0
        else:
            is_blank &= np.isnan(convert_to_float64(fields))
        if not is_blank.any():
            break
    return is_blank


def _is_comment(fields: list[str]) -> bool:
    """Classify a record with the wrong field count. One that starts with "#N/A" is ragged data."""
    return fields[0].startswith("#") and (len(fields) == 1 or not fields[0][1:2].strip("# "))


def _tokenize_irregular_chunk(dialect: CsvDialect, chunk: TextChunk) -> TokenizedChunk:
    """Tokenize in Python, which handles comments and multiline fields and locates errors."""
    records, n_skipped, empty_row_lines = [], 0, []
    text, n_columns = chunk.text.decode(), dialect.n_columns
    try:
        for record in parse_records(text, dialect.separator, chunk.first_line_number, strict=True):
            if len(record.fields) == n_columns and not record.is_blank:
                records.append(record)
            elif record.is_blank or _is_comment(record.fields):
                n_skipped += 1
                if record.is_empty_row:
                    empty_row_lines.append(record.line_number)
            else:
                n_fields = len(record.fields)
                raise InputError(
                    t"{dialect.path}, line {record.line_number}, "
                    t"column {min(n_fields, n_columns) + 1}: "
                    t"the row has {format_count(n_fields, 'field')}; expected {n_columns}. "
                    t"Correct it, or pass {Parameter('separator', ...)}, "
                    t"{Parameter('skip_rows', ...)} or {Parameter('skip_footer', ...)}."
                )
    except UnclosedQuoteError as error:
        raise ValueError(
            f"{dialect.path}, line {error}: a quote is not closed at the end of its field."
        ) from None
    columns = {
        str(i): make_string_array(record.fields[i] for record in records) for i in range(n_columns)
    }
    line_numbers = np.array([record.line_number for record in records], int)
    return TokenizedChunk(pa.table(columns), line_numbers, n_skipped, empty_row_lines)
