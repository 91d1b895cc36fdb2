"""Decoding a plain or compressed text file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import chardet

from fastmix._io.input_file import InputFile
from fastmix._io.table import NotTextError
from fastmix._utils.errors import InputError, Parameter

# Without this restriction, chardet attributes an isolated "µ" or "é" to another script.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252"),
)

# The first non-ASCII character of a numeric table can occur late. This takes milliseconds to scan.
ENCODING_SAMPLE_BYTES = 8 << 20
_NUMBERS_TO_SPACES = bytes.maketrans(b'0123456789+-.,;|"', b" " * 17)

# A quote that is still open after this many characters is a literal, such as an inch mark.
MAX_MULTILINE_FIELD_CHARACTERS = 1 << 24


def detect_encoding(file: InputFile) -> str:
    with file.open_decompressed() as stream:
        sample = stream.read(ENCODING_SAMPLE_BYTES)
    if not sample.isascii() and b"\0" not in sample:
        # chardet's language models need words: the numbers of a table would outweigh its header.
        sample = b" ".join(dict.fromkeys(sample.translate(_NUMBERS_TO_SPACES).split()))
    result = chardet.detect(sample, max_bytes=ENCODING_SAMPLE_BYTES, include_encodings=ENCODINGS)
    if result["encoding"] is None:
        raise NotTextError
    # Non-ASCII characters may follow the sample.
    return result["encoding"].replace("ascii", "utf-8")


@contextmanager
def open_text(file: InputFile, encoding: str) -> Iterator[IO[str]]:
    try:
        with file.open_decompressed() as stream, io.TextIOWrapper(stream, encoding) as text_stream:
            yield text_stream
    except UnicodeError:
        raise InputError(
            t"{file.name} cannot be decoded as {encoding}. "
            t"Pass its encoding, as in {Parameter('encoding', 'cp1252')}."
        ) from None


def read_closing_lines(stream: IO[str]) -> str:
    """Read up to the line that closes an open quote."""
    lines, n_characters = [], 0
    for line in stream:
        lines.append(line)
        n_characters += len(line)
        if line.count('"') % 2 or n_characters > MAX_MULTILINE_FIELD_CHARACTERS:
            break
    return "".join(lines)
