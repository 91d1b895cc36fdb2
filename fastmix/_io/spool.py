"""Temporary storage for decoded rows, so that a file is parsed only once."""

import tempfile
import weakref
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastmix._io.memory_map import memory_map_rows
from fastmix._utils.types import Array

# A million rows of 16 columns fit, and the memory use of a streamed fit stays low.
MAX_MEMORY_BYTES = 128 << 20


class TemporaryStorage:
    """A temporary file. It has no name, so it is deleted even if the process is killed."""

    def __init__(self) -> None:
        with _annotate_storage_errors():
            # Unbuffered, so that a full disk raises on writing and not again on closing.
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append_bytes(self, buffer: Buffer) -> None:
        remaining = memoryview(buffer)
        with _annotate_storage_errors():
            while len(remaining):
                remaining = remaining[self.file.write(remaining) :]


class MatrixSpool:
    """Concatenated matrices: in memory up to MAX_MEMORY_BYTES, then in an unnamed file."""

    def __init__(self) -> None:
        self._n_bytes = 0
        # Pages are committed only when written. NumPy requests huge pages, which fault faster.
        self._buffer = np.empty(MAX_MEMORY_BYTES, np.uint8)
        self._storage: TemporaryStorage | None = None

    def start_matrix(self) -> int:
        """Return the byte offset of the next appended rows, aligned for any float type."""
        self.append_rows(np.zeros(-self._n_bytes % 8, np.uint8))
        return self._n_bytes

    def append_rows(self, rows: Array) -> None:
        row_bytes = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
        offset = self._n_bytes
        self._n_bytes += len(row_bytes)
        if self._n_bytes <= MAX_MEMORY_BYTES:
            self._buffer[offset : self._n_bytes] = row_bytes
            return
        if self._storage is None:
            self._storage = TemporaryStorage()
            self._storage.append_bytes(self._buffer[:offset].data)
            self._buffer = np.empty(0, np.uint8)
        self._storage.append_bytes(row_bytes.data)

    def shrink_buffer(self) -> None:
        """Release unused capacity. Call it after the last `append_rows`, before `read_rows`."""
        self._buffer.resize(min(self._n_bytes, len(self._buffer)), refcheck=False)

    def read_rows(self, offset: int, dtype: Any, n_columns: int, span: slice) -> Array:
        """Return a view of the rows in `span` of the matrix that starts at byte `offset`."""
        if self._storage is not None:
            return memory_map_rows(self._storage.file, offset, dtype, n_columns, span)
        return np.ndarray((span.stop, n_columns), dtype, self._buffer, offset)[span]


@contextmanager
def _annotate_storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        directory = tempfile.tempdir or "a temporary directory"
        raise OSError(
            error.errno,
            f"Cannot store the input in {directory}: {error.strerror}. "
            "Set TMPDIR to a writable directory with 8 free bytes per value.",
        ) from None
