"""Reading the data lines of a text file in chunks that can be tokenized in parallel."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from fastmix._io.csv.dialect import CsvDialect
from fastmix._io.csv.records import collapse_whitespace
from fastmix._io.csv.text_file import open_text, read_closing_lines

# Small enough that every core receives a chunk.
BASE_CHUNK_CHARACTERS = 1 << 21

# The chunks of a wide file are larger, to amortize the per-column calls.
COLUMNS_PER_SCALE_STEP = 128
MAX_CHUNK_SCALE = 8


class TextChunk(NamedTuple):
    text: bytes  # Complete records, in UTF-8
    first_line_number: int
    n_lines: int


def read_chunks(dialect: CsvDialect) -> Iterator[TextChunk]:
    """Yield the lines between the header and the footer, split at record boundaries."""
    line_number = dialect.first_data_line
    scale = min(dialect.n_columns // COLUMNS_PER_SCALE_STEP + 1, MAX_CHUNK_SCALE)
    n_characters = BASE_CHUNK_CHARACTERS * scale
    with open_text(dialect.file, dialect.encoding) as file:
        for _ in islice(file, line_number - 1):
            pass
        for text in _read_until_footer(file, n_characters, dialect.options.skip_footer or 0):
            encoded = text.encode()
            if dialect.separator == " " and not _is_single_spaced(encoded):
                encoded = collapse_whitespace(text).encode()
            n_lines = _count_character(encoded, "\n") + (not encoded.endswith(b"\n"))
            yield TextChunk(encoded, line_number, n_lines)
            line_number += n_lines


def _read_until_footer(file: IO[str], n_characters: int, skip_footer: int) -> Iterator[str]:
    text = _read_complete_records(file, n_characters)
    while next_text := _read_complete_records(file, n_characters):
        if skip_footer and next_text.rstrip().count("\n") < skip_footer:
            text += next_text
        else:
            yield text
            text = next_text
    if skip_footer:
        text = "\n".join(text.rstrip().split("\n")[:-skip_footer])
    if text:
        yield text


def _read_complete_records(file: IO[str], n_characters: int) -> str:
    """Read `n_characters` characters, and then to the end of the record."""
    text = file.read(n_characters) + file.readline()
    if '"' in text and _count_character(text.encode(), '"') % 2:
        text += read_closing_lines(file)
    return text


def _is_single_spaced(text: bytes) -> bool:
    """Return True only if `collapse_whitespace` would leave `text` unchanged."""
    codes = np.frombuffer(text, np.int8)  # Non-ASCII bytes are negative, and may encode spaces.
    is_space = codes <= ord(" ")
    is_printable_ascii = np.count_nonzero(codes < ord(" ")) == _count_character(text, "\n")
    return is_printable_ascii and not (
        is_space[0] or text.endswith(b" ") or (is_space[1:] & is_space[:-1]).any()
    )


def _count_character(text: bytes, character: str) -> int:
    # Several times faster than `bytes.count`, and it releases the GIL for the parser threads.
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))
