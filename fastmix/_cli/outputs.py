"""Output files: validating their paths before any computation, and reporting write errors."""

import errno
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from fastmix._estimators.exceptions import ModelFileError
from fastmix._estimators.serialization import open_model_file
from fastmix._io import has_table_suffix, is_input
from fastmix._io.writer import get_format_writer
from fastmix._utils.atomic_write import open_atomic

IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
DEFAULT_IMAGE_DPI = 110


def validate_outputs(
    input_patterns: Sequence[str],
    *other_paths: str | None,
    table_path: str | None = None,
    image_path: str | None = None,
) -> None:
    """Check that each output is writable, has a supported format, and is no input or other output.

    `input_patterns` are paths or glob patterns. An output that was not requested is None.
    """
    if table_path is not None:
        get_format_writer(Path(table_path))
    if image_path is not None:
        if not image_path.lower().endswith(IMAGE_SUFFIXES):
            raise ValueError(f"{image_path}: end the name in one of {', '.join(IMAGE_SUFFIXES)}.")
        import_module("fastmix._reporting.plots")  # Raises ImportError without matplotlib
    resolved_paths: set[Path] = set()
    for path in (*other_paths, table_path, image_path):
        if path is None:
            continue
        resolved_path = Path(path).resolve()
        if resolved_path in resolved_paths:
            raise ValueError(f"{path} is the path of two outputs. Use a separate file for each.")
        if is_input(path, input_patterns):
            raise ValueError(f"{path} is also an input. Write to another file.")
        _check_writable(path, resolved_path)
        resolved_paths.add(resolved_path)


def check_model_path(path: str) -> None:
    """Raise ValueError if `path` may contain data, as it does in `fit -o *.csv`."""
    hint = "-o saves the model, as in -o model.npz; --labels writes a table."
    if not _is_replaceable_by_model(Path(path)):
        raise ValueError(f"{path} exists and is not a model, so it is not replaced. {hint}")
    if has_table_suffix(path):
        warnings.warn(f"{path} is named like a table. {hint}", stacklevel=1)


def _is_replaceable_by_model(path: Path) -> bool:
    """Return whether `path` is absent, empty, a model, or an .npz file that nothing can read."""
    if not path.exists() or path.stat().st_size == 0:
        return True
    try:
        with open_model_file(path):
            return True
    except ModelFileError:
        return path.suffix == ".npz" and not zipfile.is_zipfile(path)


def _check_writable(path: str, resolved_path: Path) -> None:
    if path.endswith(os.sep) or (os.path.exists(path or ".") and not os.path.isfile(path)):
        raise ValueError(f"Cannot write {path!r}: it is a directory, a pipe or a device.")
    with annotate_write_errors(path):
        if resolved_path.exists() and not os.access(resolved_path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        tempfile.TemporaryFile(dir=resolved_path.parent).close()


@contextmanager
def annotate_write_errors(path: str) -> Iterator[None]:
    """Add `path` to the message of an `OSError`; a disk-full error, for one, has no filename."""
    try:
        yield
    except OSError as error:
        raise OSError(f"Cannot write {path!r}: {error.strerror or error}.") from error


def save_image(figure: Any, path: str, dpi: int = DEFAULT_IMAGE_DPI) -> None:
    """Save a matplotlib figure atomically, in the format of the suffix of `path`."""
    with annotate_write_errors(path), open_atomic(path) as file:
        figure.savefig(file, format=path.rpartition(".")[2].lower(), dpi=dpi)


def make_unique_name(name: str, reserved_names: Iterable[str], prefix: str) -> str:
    """Prepend `prefix` to `name` until it differs case-insensitively from all `reserved_names`."""
    casefolded_names = {reserved_name.casefold() for reserved_name in reserved_names}
    while name.casefold() in casefolded_names:
        name = prefix + name
    return name
