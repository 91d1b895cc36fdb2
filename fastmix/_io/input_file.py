"""An input that can be opened repeatedly: a file, or the stored contents of a pipe."""

import io
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self
lazy import lzma
lazy import zlib
lazy from compression import zstd

from fastmix._io.spool import TemporaryStorage

# The standard-library module that decompresses a file with each signature.
DECOMPRESSORS = {
    (b"\x1f\x8b",): "gzip",
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): "bz2",
    (b"\xfd7zXZ\0",): "lzma",
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): "compression.zstd",
}
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
COPY_BUFFER_BYTES = 1 << 20


class InputFile:
    """The bytes of one input. `name` identifies it in notes and error messages."""

    def __init__(self, name: str, location: Path | TemporaryStorage) -> None:
        self.name, self.location = name, location
        self._seek_lock = threading.Lock()

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(str(path), path.absolute())

    @classmethod
    def from_buffers(cls, name: str, buffers: Iterable[bytes]) -> Self:
        """Concatenate `buffers` in an unnamed temporary file."""
        storage = TemporaryStorage()
        for buffer in buffers:
            storage.append_bytes(buffer)
        return cls(name, storage)

    @classmethod
    def from_stream(cls, name: str, stream: IO[bytes]) -> Self:
        return cls.from_buffers(name, iter(partial(stream.read, COPY_BUFFER_BYTES), b""))

    @property
    def is_directory(self) -> bool:
        return isinstance(self.location, Path) and self.location.is_dir()

    def open_bytes(self) -> io.BufferedReader:
        """Return a seekable binary file with its own position."""
        if isinstance(self.location, Path):
            return open(self.location, "rb")
        return io.BufferedReader(_SharedFileReader(self.location.file, self._seek_lock))

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        with self.open_bytes() as file:
            if (module_name := _find_decompressor(file)) is None:
                yield file
                return
            try:
                with import_module(module_name).open(file) as decompressed_file:
                    yield decompressed_file
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                if getattr(error, "errno", None):  # A system error, not corrupt data
                    raise
                raise ValueError(f"{self.name} cannot be decompressed: {error}.") from None

    def decompress_contents(self) -> InputFile:
        """Return an uncompressed copy, or this file if it is not compressed."""
        with self.open_bytes() as file:
            if _find_decompressor(file) is None:
                return self
        with self.open_decompressed() as stream:
            return InputFile.from_stream(self.name, stream)


def _find_decompressor(file: io.BufferedReader) -> str | None:
    head = file.peek()
    return next(
        (name for prefixes, name in DECOMPRESSORS.items() if head.startswith(prefixes)), None
    )


class _SharedFileReader(io.RawIOBase):
    """An independent read position in an open file, which has no name to reopen it by."""

    def __init__(self, file: Any, seek_lock: threading.Lock) -> None:
        self._file, self._seek_lock, self._position = file, seek_lock, 0

    def readinto(self, buffer: Any) -> int:
        with self._seek_lock:
            self._file.seek(self._position)
            n_bytes = self._file.readinto(buffer)
        self._position += n_bytes
        return n_bytes

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._seek_lock:
            self._file.seek(self._position)
            self._position = self._file.seek(offset, whence)
        return self._position

    def fileno(self) -> int:
        return self._file.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
