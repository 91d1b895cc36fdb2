"""Detection of a text file's dialect from its first lines. Column types are inferred later."""

import re
from dataclasses import dataclass

from fastmix._io.csv.header import HeaderFinder
from fastmix._io.csv.number_format import sniff_decimal_mark
from fastmix._io.csv.options import CsvOptions
from fastmix._io.csv.records import Record
from fastmix._io.csv.sample import read_text_sample
from fastmix._io.csv.text_file import detect_encoding
from fastmix._io.input_file import InputFile
from fastmix._io.messages import format_count
from fastmix._io.table import TableSchema


@dataclass(frozen=True)
class CsvDialect(TableSchema):
    """The properties of a text file that are needed to parse its data records."""

    file: InputFile
    options: CsvOptions
    encoding: str
    separator: str
    decimal: str | None  # None if the sample has only integers
    first_data_line: int  # 1-based
    sample_rows: list[Record]
    numeric_indices: list[int]  # The columns that are numeric in the sample; only a hint


def sniff_dialect(file: InputFile, options: CsvOptions, notes: list[str]) -> CsvDialect:
    """Detect the properties of `file` that `options` do not specify, and append to `notes`."""
    path, encoding = file.name, options.encoding or detect_encoding(file)
    sample = read_text_sample(file, encoding, options)
    if not sample.rows:
        raise ValueError(f"{path} has no rows.")
    finder = HeaderFinder(path, sample, options)
    header, table_line = finder.locate_table()
    if not header:
        notes.append(f"{path} has no header: line {table_line} is its first row.")
    preamble = [line for line, fields in sample.records if line < table_line and any(fields)]
    if preamble:
        notes.append(
            f"Skipped {format_count(table_line - 1, 'line')} above the table in {path}, "
            f"ending with {sample.lines[preamble[-1] - 1].strip()[:60]!r}."
        )
    # Leading lines of bare separators are rows, unless they pad a title.
    min_line = table_line + bool(header) if header or preamble else 1
    rows = [row for row in sample.rows if row.line_number >= min_line]
    if header and rows and finder.is_unit_row(rows[0]):
        notes.append(f"Skipped the units on line {rows[0].line_number} of {path}.")
        min_line = rows.pop(0).line_number + 1
    starts = rows[:1] + [record for record in sample.records if record.is_empty_row]
    return CsvDialect(
        path=path,
        names=header and [re.sub(r"^Unnamed: \d+$", "", name) for name in header.fields],
        n_columns=sample.width,
        file=file,
        options=options,
        encoding=encoding,
        separator=sample.separator,
        decimal=sniff_decimal_mark(path, rows, sample.separator, options, notes),
        first_data_line=min((line for line, _ in starts if line >= min_line), default=min_line),
        sample_rows=rows,
        numeric_indices=finder.numeric_indices,
    )
