"""Expansion of the paths that `read` accepts: files, directories, glob patterns and pipes."""

import errno
import glob
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from fastmix._io.input_file import InputFile
from fastmix._io.table import PARQUET_SUFFIXES

type PathLike = str | os.PathLike[str]
type InputPaths = PathLike | Iterable[PathLike | InputFile]

STANDARD_INPUT = "-"


def open_inputs(paths: InputPaths) -> list[InputFile]:
    """Expand `paths`, and store the contents of pipes. `read` accepts the result repeatedly."""
    files = []
    for pattern in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if isinstance(pattern, InputFile):
            files.append(pattern)
        elif pattern == STANDARD_INPUT:
            if sys.stdin is None:
                raise ValueError("Cannot read '-': standard input is closed.")
            files.append(InputFile.from_stream("standard input", sys.stdin.buffer))
        else:
            files += map(_open_path, expand_paths(pattern))
    if not files:
        raise ValueError("paths is empty; pass at least one file.")
    return files


def expand_paths(pattern: PathLike) -> list[Path]:
    """Expand "~" and a glob pattern; raise FileNotFoundError if nothing matches."""
    pattern = os.path.expanduser(pattern)
    # An existing file, such as "run [2].csv", takes precedence over the glob pattern.
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), pattern)
    paths = set(map(Path, matches))
    # "**" matches a directory and also its files, which must not be read twice.
    return sort_naturally(paths - {path.parent for path in paths if path.parent != path})


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort by name, comparing runs of digits as numbers: part-2 precedes part-10."""

    def make_sort_key(path: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(255), str(path)), str(path)

    return sorted(paths, key=make_sort_key)


def is_input(output_path: PathLike, patterns: Iterable[PathLike]) -> bool:
    """Return whether writing `output_path` would modify one of the inputs `patterns`."""
    output = Path(output_path).resolve()
    for pattern in patterns:
        if pattern == STANDARD_INPUT:
            if output.exists() and os.path.samestat(output.stat(), os.fstat(0)):
                return True
            continue
        for path in expand_paths(pattern):
            is_part = output.is_relative_to(path.resolve()) and output.suffix in PARQUET_SUFFIXES
            if is_part or (output.exists() and output.samefile(path)):
                return True
    return False


def _open_path(path: Path) -> InputFile:
    if path.is_file() or path.is_dir():
        return InputFile.from_path(path)
    if not path.is_fifo():
        raise ValueError(f"{path} is a device or a socket; expected a file, a directory or a pipe.")
    with open(path, "rb") as pipe:
        return InputFile.from_stream(str(path), pipe)
