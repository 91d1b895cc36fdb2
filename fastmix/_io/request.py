"""The arguments that `read` passes to the reader of every format."""

from collections.abc import Sequence
from typing import NamedTuple

from fastmix._io.csv.options import CsvOptions
from fastmix._io.spool import MatrixSpool
from fastmix._io.table import ColumnKey


class ReadRequest(NamedTuple):
    keys: Sequence[ColumnKey] | None  # The columns to decode; None for all
    csv_options: CsvOptions
    sheet: str | int | None
    spool: MatrixSpool  # Receives the decoded rows
