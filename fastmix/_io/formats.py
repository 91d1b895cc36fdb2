"""The registry of input formats. A file's signature selects its format, whatever its name."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fastmix._io.input_file import COMPRESSION_SUFFIXES, InputFile
from fastmix._io.paths import PathLike
from fastmix._io.request import ReadRequest
from fastmix._io.table import PARQUET_SUFFIXES, NotTextError, Table
lazy from fastmix._io.arff import read_arff
lazy from fastmix._io.csv.reader import read_csv
lazy from fastmix._io.excel import read_excel
lazy from fastmix._io.fcs import read_fcs
lazy from fastmix._io.feather import read_feather
lazy from fastmix._io.npy import read_npy
lazy from fastmix._io.npz import read_npz
lazy from fastmix._io.parquet import read_parquet

# The signature of an ARFF file follows its comments.
SIGNATURE_BYTES = 1 << 16


class FileFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # Used only to protect tables from being overwritten
    signature: bytes  # A regular expression that matches the start of the decompressed file
    # Defers the import of the reader and its library, which is slow or may fail.
    get_reader: Callable[[], Callable[[InputFile, ReadRequest], Table]]
    extra: str | None = None  # The optional dependency group that provides the library


TEXT = FileFormat("CSV or other delimited text", (".csv", ".tsv", ".txt"), b"", lambda: read_csv)
PARQUET = FileFormat("Parquet", PARQUET_SUFFIXES, rb"PAR1[^\s -~\x80-\xff]", lambda: read_parquet)
_ZIP_MEMBER = rb"(?s)PK\x03\x04.{26}"
FORMATS_WITH_SIGNATURE = (
    PARQUET,
    FileFormat(
        "Feather/Arrow", (".feather", ".arrow"), rb"ARROW1\0|\xff{4}...\0", lambda: read_feather
    ),
    FileFormat(".npy", (".npy",), rb"\x93NUMPY", lambda: read_npy),
    # Model files also end in .npz.
    FileFormat(".npz", (), _ZIP_MEMBER + rb"[^\0]*?\.npy", lambda: read_npz),
    FileFormat(
        "ARFF", (".arff",), rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s", lambda: read_arff
    ),
    FileFormat(
        "Excel",
        (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
        _ZIP_MEMBER + rb"(\[Content_Types|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0",
        lambda: read_excel,
        extra="excel",
    ),
    FileFormat("FCS", (".fcs",), rb"FCS\d\.\d {4}", lambda: read_fcs, extra="fcs"),
)
FORMATS = (TEXT, *FORMATS_WITH_SIGNATURE)


def read_table(file: InputFile, request: ReadRequest) -> Table:
    """Read `file` with the reader of its format."""
    file_format = PARQUET if file.is_directory else _detect_format(file)
    try:
        read_file = file_format.get_reader()
    except ImportError as error:
        if file_format.extra is None:
            raise
        raise ImportError(
            f"Reading {file_format.name} files such as {file.name} requires an optional "
            f"dependency: pip install 'fastmix[{file_format.extra}]'"
        ) from error
    if file_format is not TEXT and not file.is_directory:
        file = file.decompress_contents()
    try:
        return read_file(file, request)
    except NotTextError:
        raise ValueError(
            f"{file.name} is not in a supported format: {describe_formats()}."
        ) from None


def describe_formats() -> str:
    *names, last_name = (file_format.name for file_format in FORMATS)
    return f"{', '.join(names)} or {last_name}"


def has_table_suffix(path: PathLike) -> bool:
    """Return whether the name of `path` is that of a table, compressed or not."""
    path = Path(str(path).lower())
    suffix = Path(path.stem).suffix if path.suffix in COMPRESSION_SUFFIXES else path.suffix
    return any(suffix in file_format.suffixes for file_format in FORMATS)


def _detect_format(file: InputFile) -> FileFormat:
    with file.open_decompressed() as stream:
        head = stream.read(SIGNATURE_BYTES)
    return next(
        (entry for entry in FORMATS_WITH_SIGNATURE if re.match(entry.signature, head)), TEXT
    )
