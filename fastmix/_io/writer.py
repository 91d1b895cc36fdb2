"""Writing a table in batches of rows, in the format that the file suffix selects."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fastmix._io.npy import open_npy_writer
from fastmix._io.table import PARQUET_SUFFIXES, BatchWriter
from fastmix._utils.atomic_write import open_atomic
lazy from fastmix._io.csv.writer import open_csv_writer
lazy from fastmix._io.parquet import open_parquet_writer

SEPARATORS_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


@contextmanager
def open_table_writer(path: str | os.PathLike[str]) -> Iterator[BatchWriter]:
    """Yield a function that appends rows. `path` is replaced only if the block does not raise."""
    open_writer = get_format_writer(Path(path))
    with open_atomic(path) as file, open_writer(file) as write_batch:
        yield write_batch


def get_format_writer(path: Path) -> Callable[[BinaryIO], AbstractContextManager[BatchWriter]]:
    """Return the writer for the suffix of `path`; raise a ValueError if there is none."""
    name = path.name.lower()
    if name.endswith(".npy"):
        return partial(open_npy_writer, path=path)
    if name.endswith(PARQUET_SUFFIXES):
        # The lambda defers the slow import until the file is opened.
        return lambda file: open_parquet_writer(file)
    separator = SEPARATORS_BY_SUFFIX.get(Path(name.removesuffix(".gz")).suffix)
    if separator is None:
        raise ValueError(f"{path}: end the name in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .npy.")
    return partial(open_csv_writer, separator=separator, use_gzip=name.endswith(".gz"))
