"""The reader of delimited text. It parses a file once, and infers types from all fields."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastmix._io.arrow_arrays import convert_to_float64
from fastmix._io.csv.chunks import TextChunk, read_chunks
from fastmix._io.csv.dialect import CsvDialect, sniff_dialect
from fastmix._io.csv.header import MIN_PATTERN_ROWS, is_row_index
from fastmix._io.csv.number_format import is_number_like, sniff_decimal_mark
from fastmix._io.csv.records import parse_records
from fastmix._io.csv.tokenizer import TokenizedChunk, tokenize_chunk
from fastmix._io.input_file import InputFile
from fastmix._io.messages import format_count, format_infinity_error
from fastmix._io.request import ReadRequest
from fastmix._io.table import EMPTY_COLUMN_REASON, ROW_INDEX_REASON, ColumnInfo, Table
from fastmix._io.value_statistics import ValueStatistics
from fastmix._runtime.threads import map_in_threads
from fastmix._utils.errors import InputError, Message, Parameter
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array
lazy from fastmix._io.csv.number_parser import UnparsableFields, parse_numbers

_is_summary_label = re.compile(
    r"(?i)\s*((grand |sub)?totals?|sum|summe|gesamt|mean|average):?\s*"
).fullmatch


def read_csv(file: InputFile, request: ReadRequest) -> Table:
    """Parse the requested columns, and store the numeric ones in the spool of `request`."""
    path, options, spool = file.name, request.csv_options, request.spool
    notes: list[str] = []
    dialect = sniff_dialect(file, options, notes)
    indices = dialect.resolve_indices(request.keys)
    statistics, unparsable = ValueStatistics(len(indices)), defaultdict(list)
    spool_offset, n_skipped, decimal = spool.start_matrix(), 0, dialect.decimal
    stored: list[int] = []  # Positions in `indices`, like the keys of `unparsable`
    empty_row_offsets: list[int] = []
    report_progress(ProgressEvent("read"))
    parse_chunk = partial(_parse_chunk, dialect, indices)
    for chunk, tokenized, rows, failures in map_in_threads(parse_chunk, read_chunks(dialect)):
        n_skipped += tokenized.n_skipped
        offsets = statistics.n_rows + tokenized.line_numbers.searchsorted(tokenized.empty_row_lines)
        empty_row_offsets += offsets.tolist()
        if not len(rows):
            continue
        if decimal is None and b"." in chunk.text and (np.trunc(rows) < rows).any():
            # The sample had only integers, so these are the first points that can be ambiguous.
            records = parse_records(chunk.text.decode(), dialect.separator, chunk.first_line_number)
            records = chain(dialect.sample_rows, records)
            decimal = sniff_decimal_mark(path, records, dialect.separator, options, notes) or "."
        for j, fields in failures.items():
            unparsable[j].append(fields)
        if statistics.n_rows == 0:  # A column with an unparsable field cannot be fitted.
            stored = [j for j in range(len(indices)) if j not in failures]
        statistics.add_rows(rows, tokenized.line_numbers)
        spool.append_rows(rows if len(stored) == len(indices) else rows.take(stored, axis=1))
        report_progress(ProgressEvent("read", len(rows)))
        last_chunk, last_values = tokenized, rows[-1, stored]
    if statistics.n_rows and options.skip_footer is None:
        _reject_totals_row(
            path, last_chunk, last_values, statistics.sums[stored], statistics.n_rows
        )
    if n_skipped:
        notes.append(f"Skipped {format_count(n_skipped, 'empty or comment line')} in {path}.")
    matrix_indices = {j: matrix_index for matrix_index, j in enumerate(stored)}
    columns = {
        index: _classify_column(dialect, index, matrix_indices.get(j), statistics, j, unparsable[j])
        for j, index in enumerate(indices)
    }
    return Table(
        path=path,
        names=dialect.names,
        n_columns=dialect.n_columns,
        columns=columns,
        n_rows=statistics.n_rows,
        n_stored_columns=len(stored),
        read_rows=partial(spool.read_rows, spool_offset, np.float64, len(stored)),
        read_raw_batches=partial(_read_raw_batches, dialect),
        notes=notes,
        empty_row_offsets=[offset for offset in empty_row_offsets if offset < statistics.n_rows],
        missing_markers=options.missing_markers,
    )


def _parse_chunk(
    dialect: CsvDialect, indices: Sequence[int], chunk: TextChunk
) -> tuple[TextChunk, TokenizedChunk, Array, dict[int, UnparsableFields]]:
    """Return `chunk`, its fields, and the values and failures of the columns at `indices`."""
    tokenized = tokenize_chunk(dialect, chunk, set(indices).intersection(dialect.numeric_indices))
    rows, failures = np.empty((len(tokenized.line_numbers), len(indices))), {}
    for j, index in enumerate(indices if len(rows) else ()):
        fields = tokenized.table[index].chunk(0)
        if fields.type != pa.string():
            rows[:, j] = convert_to_float64(fields)
            continue
        rows[:, j], unparsable = parse_numbers(fields, tokenized.line_numbers, dialect)
        if unparsable:
            failures[j] = unparsable
    return chunk, tokenized, rows, failures


def _read_raw_batches(dialect: CsvDialect, indices: Sequence[int]) -> Iterator[Any]:
    for tokenized in map_in_threads(partial(tokenize_chunk, dialect), read_chunks(dialect)):
        yield tokenized.table.select(indices)


def _classify_column(
    dialect: CsvDialect,
    index: int,
    matrix_index: int | None,
    statistics: ValueStatistics,
    position: int,
    unparsable: list[UnparsableFields],
) -> ColumnInfo:
    """Determine whether the column is omitted by default, and whether selecting it is an error."""
    reason = error_message = None
    if unparsable:
        error_message = _format_unparsable_error(dialect, index, unparsable[0])
    elif line_number := statistics.first_infinities.get(position):
        location = f"{dialect.path}, line {line_number}"
        error_message = format_infinity_error(location, dialect.get_key(index))
    n_words = sum(fields.n_words for fields in unparsable)
    n_number_like = sum(fields.n_number_like for fields in unparsable)
    n_missing = int(statistics.nan_counts[position]) - n_words - n_number_like
    n_numbers = statistics.n_rows - n_words - n_missing
    # A single distinct word among numbers, however frequent, probably marks missing values.
    are_distinct = any(
        fields.are_distinct or fields.first_text != unparsable[0].first_text
        for fields in unparsable
    )
    if n_words > n_numbers and (are_distinct or not n_numbers):
        reason = "it is text"
        if n_numbers:
            reason += f", apart from {format_count(n_numbers, 'number')}"
    elif not n_numbers:
        reason = EMPTY_COLUMN_REASON
    elif dialect.names and not dialect.names[index]:
        reason = "it has no name, like a row index"
    elif not dialect.names and index == 0 and dialect.n_columns > 1:
        fields = [row.fields[0] for row in dialect.sample_rows]
        reason = (
            ROW_INDEX_REASON if len(fields) >= MIN_PATTERN_ROWS and is_row_index(fields) else None
        )
    return ColumnInfo(matrix_index, reason, error_message, n_missing=n_missing)


def _format_unparsable_error(dialect: CsvDialect, index: int, fields: UnparsableFields) -> str:
    line_number, text = fields.first_line_number, fields.first_text[:60]
    if is_number_like(text):
        problem = f"is not a plain number with the decimal mark {dialect.decimal or '.'!r}"
        hint = t"{Parameter('decimal', ...)} or {Parameter('thousands', ...)} for other marks"
    else:
        problem = "is not a number"
        hint = t"{Parameter('missing', [text])} if it marks a missing value"
    is_first_row = line_number == dialect.first_data_line
    if is_first_row and not dialect.names:
        hint += t", {Parameter('header', True)} if this line is the header"
    elif (is_first_row or not dialect.names) and not is_number_like(text):
        hint += t", {Parameter('skip_rows', line_number - 1)} if this line is the header"
    return Message(
        t"{dialect.path}, line {line_number}, column {dialect.get_key(index)!r}: {text!r} "
        t"{problem}. Correct it, or pass {hint}, or {Parameter('columns', ...)} without it."
    )


def _reject_totals_row(
    path: str, last_chunk: TokenizedChunk, last_values: Array, sums: Array, n_rows: int
) -> None:
    """Raise if the last row has a summary label, or is the sum of the other rows."""
    has_summary_label = any(
        _is_summary_label(field := str(column[-1].as_py())) and column.to_pylist().count(field) == 1
        for column in last_chunk.table.columns
    )
    is_nonzero = np.isfinite(last_values) & (last_values != 0)
    # A column sum includes the last row, so it is twice the value in a totals row.
    matches_sums = np.allclose(last_values[is_nonzero], sums[is_nonzero] / 2, rtol=1e-6, atol=0)
    if has_summary_label or (is_nonzero.any() and matches_sums and n_rows >= MIN_PATTERN_ROWS):
        raise InputError(
            t"{path}, line {last_chunk.line_numbers[-1]}: the last row appears to contain totals. "
            t"Pass {Parameter('skip_footer', 1)} to omit it, "
            t"or {Parameter('skip_footer', 0)} to keep it."
        )
