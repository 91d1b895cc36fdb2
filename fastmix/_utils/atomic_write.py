"""Atomic file replacement: a killed process or a full disk leaves the previous file intact."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


@contextmanager
def open_atomic(path: str | os.PathLike[str], mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` if the block raises no exception.

    The file gets the permission bits `mode` less the umask, or by default those of the old file.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # Never replace a pipe or a device.
        with open(path, "wb") as file:
            yield file
        return
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".{target_path.name[:50]}.{os.urandom(4).hex()}.part")
    keeps_mode = mode is None and target_path.exists()
    creation_mode = mode or (0o600 if keeps_mode else 0o666)
    is_unnamed = False

    def create_file(name: str, flags: int) -> int:
        # An unnamed file disappears even if a signal such as SIGHUP or SIGKILL ends the process.
        nonlocal is_unnamed
        if hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.exists():
            with suppress(OSError):  # Not every file system supports it.
                descriptor = os.open(target_path.parent, os.O_TMPFILE | os.O_WRONLY, creation_mode)
                is_unnamed = True
                return descriptor
        return os.open(name, flags, creation_mode)

    try:
        with open(temporary_path, "xb", opener=create_file) as file:
            if keeps_mode:
                os.fchmod(file.fileno(), stat.S_IMODE(target_path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if is_unnamed:
                descriptor_path = _DESCRIPTOR_DIRECTORY / str(file.fileno())
                os.link(descriptor_path, temporary_path, follow_symlinks=True)
        temporary_path.replace(target_path)
    except OSError as error:
        if error.filename == str(temporary_path):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
