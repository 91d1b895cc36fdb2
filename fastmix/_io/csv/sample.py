"""Reading the first records of a text file, and choosing the separator that splits them."""

import re
from itertools import islice, pairwise
from statistics import mode
from typing import NamedTuple

from fastmix._io.csv.number_format import is_number_like
from fastmix._io.csv.options import CsvOptions
from fastmix._io.csv.records import Record, collapse_whitespace, parse_records
from fastmix._io.csv.text_file import open_text, read_closing_lines
from fastmix._io.input_file import InputFile

MAX_TEXT_COLUMNS = 1_000_000

# In order of preference. A space matches any run of spaces and tabs.
CANDIDATE_SEPARATORS = "\t;,| "

# The sample ends once it has both the lines and the characters of one pair. 500 lines outnumber
# a preamble, and the other pairs keep sniffing a wide file fast.
SAMPLE_SIZES = ((500, 0), (40, 1 << 17), (4, 1 << 23))

_is_column_name = re.compile(r"\W*[^\W\d]|$").match  # Empty, or a letter precedes any digit


class TextSample(NamedTuple):
    separator: str
    lines: list[str]
    records: list[Record]
    rows: list[Record]  # The records that are neither blank nor comments
    width: int  # The most frequent field count


def read_text_sample(file: InputFile, encoding: str, options: CsvOptions) -> TextSample:
    with open_text(file, encoding) as stream:
        text = "".join("\n" for _ in islice(stream, options.skip_rows or 0))  # Keeps line numbers
        for n_lines, line in enumerate(stream, 1):
            text += line.lstrip("\ufeff")
            if any(n_lines >= lines and len(text) >= length for lines, length in SAMPLE_SIZES):
                break
        text += read_closing_lines(stream) if text.count('"') % 2 else ""
    excel_directive = re.match(r'"?sep=(.)"?\n', text)
    separator = options.separator or (excel_directive and excel_directive[1])
    marks = separator or filter(text.__contains__, CANDIDATE_SEPARATORS)
    samples = [sample for mark in marks if (sample := _split_text(text, mark, options)).width > 1]
    samples = samples or [_split_text(text, separator or "\t", options)]  # A single column
    if len(samples) > 1 and any(sample.width <= MAX_TEXT_COLUMNS for sample in samples):
        samples.sort(key=_score_separator, reverse=True)
    if (width := samples[0].width) > MAX_TEXT_COLUMNS:
        raise ValueError(f"{file.name} has {width:,} columns; the limit is {MAX_TEXT_COLUMNS:,}.")
    return samples[0]


def _split_text(text: str, separator: str, options: CsvOptions) -> TextSample:
    parsed = parse_records(collapse_whitespace(text) if separator == " " else text, separator, 1)
    records = [Record(line, list(map(str.strip, fields))) for line, fields in parsed]
    rows = [row for row in records if not (row.is_blank or _is_comment(row.fields, options))]
    # Rows with numbers count three times, so that a short table outweighs its preamble.
    numeric_rows = [row for row in rows if any(map(is_number_like, row.fields))]
    width = mode([len(row.fields) for row in rows + 2 * numeric_rows] or [0])
    return TextSample(separator, text.split("\n"), records, rows, width)


def _score_separator(sample: TextSample) -> tuple[bool, bool, bool, int]:
    """Prefer a separator that leaves numbers whole. `csv.Sniffer` fails on titles and alignment."""
    body = sample.rows[len(sample.rows) // 2 :]
    rows = [row.fields for row in body if len(row.fields) == sample.width]
    numbers = ["".join(filter(is_number_like, column)) for column in zip(*rows, strict=True)]
    has_header = len(rows) > 0.9 * len(body) and any(
        len(upper.fields) == len(lower.fields) == sample.width
        and upper.line_number + 1 == lower.line_number
        and all(map(_is_column_name, upper.fields))
        for upper, lower in pairwise(sample.rows)
    )
    # "Site 5,2" is more often a name and a number than a word and a decimal comma.
    splits_text = sample.separator == " " and not all(numbers)
    return any(numbers), has_header, not splits_text, sum(map(str.isdigit, "".join(numbers)))


def _is_comment(fields: list[str], options: CsvOptions) -> bool:
    if not fields[0].startswith("#") or fields[0].lower() in options.missing_markers:
        return False
    # A row can start with a color, such as "#ff0000".
    return not (re.match(r"#[^#\s]", fields[0]) and any(map(is_number_like, fields[1:])))
