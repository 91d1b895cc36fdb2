"""The reader of Weka's ARFF format.

`scipy.io.arff` is not used: it rejects string attributes, sparse rows and non-ASCII labels.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from fastmix._io.arrow_arrays import make_string_array, replace_with_null
from fastmix._io.arrow_table import convert_read_errors, decode_columns
from fastmix._io.csv.text_file import detect_encoding, open_text
from fastmix._io.input_file import InputFile
from fastmix._io.request import ReadRequest
from fastmix._io.table import Table
from fastmix._utils.limits import check_size_limits

# A quoted value, a bare value or a comment.
_find_tokens = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,{}%]+|%.*""").findall


class ArffAttribute(NamedTuple):
    name: str
    is_numeric: bool
    sparse_default: str  # The value that a sparse row omits: 0, or the first nominal value


def read_arff(file: InputFile, request: ReadRequest) -> Table:
    """Read numeric attributes as floats; nominal, string and date attributes are text."""
    encoding = request.csv_options.encoding or detect_encoding(file)
    with open_text(file, encoding) as lines:
        attributes = _read_attributes(file.name, enumerate(lines, 1))
    check_size_limits(1, len(attributes))
    schema = pa.schema(
        (name, pa.float64() if is_numeric else pa.string()) for name, is_numeric, _ in attributes
    )

    def read_batches(indices: Sequence[int], batch_rows: int) -> Iterator[Any]:
        with convert_read_errors(file.name, "ARFF"), open_text(file, encoding) as lines:
            rows = _parse_rows(file.name, enumerate(lines, 1))
            for batch in batched(
                ([row[i] for i in indices] for row in rows), batch_rows, strict=False
            ):
                columns = [
                    replace_with_null(make_string_array(values), ["?"]).cast(schema.types[i])
                    for i, values in zip(indices, zip(*batch, strict=True), strict=True)
                ]
                yield pa.table(columns, names=[attributes[i].name for i in indices])

    return decode_columns(file.name, schema, read_batches, request)


def _read_attributes(path: str, lines: Iterator[tuple[int, str]]) -> list[ArffAttribute]:
    """Consume `lines` up to and including the @data line."""
    attributes = []
    for line_number, line in takewhile(
        lambda item: not re.match(r"(?i)\s*@data\b", item[1]), lines
    ):
        match _split_values(line):
            case [keyword, name, type_or_label, *_] if keyword.lower() == "@attribute":
                is_nominal = bool(re.search(r"\}\s*(%.*)?$", line))
                is_numeric = type_or_label.lower() in ("numeric", "real", "integer")
                default = type_or_label if is_nominal else "0"
                attributes.append(ArffAttribute(name, is_numeric and not is_nominal, default))
            case [keyword, *_] if keyword.lower() != "@relation":
                raise ValueError(f"{path}, line {line_number}: expected @attribute NAME TYPE.")
    return attributes


def _parse_rows(path: str, lines: Iterator[tuple[int, str]]) -> Iterator[list[str]]:
    defaults = [attribute.sparse_default for attribute in _read_attributes(path, lines)]
    for line_number, line in lines:
        row = _split_values(line)
        try:
            if line.lstrip().startswith("{"):
                pairs, row = batched(row, 2, strict=True), defaults.copy()
                for index, value in pairs:
                    row[int(index)] = value
            is_valid = len(row) in (0, len(defaults))
        except ValueError, IndexError:
            is_valid = False
        if not is_valid:
            raise ValueError(
                f"{path}, line {line_number}: expected a value for {len(defaults)} attributes."
            )
        if row:
            yield row


def _split_values(line: str) -> list[str]:
    return [
        re.sub(r"\\(['\"\\%])", r"\1", token[1:-1]) if token[0] in "'\"" else token
        for token in _find_tokens(line)
        if token[0] != "%"
    ]
