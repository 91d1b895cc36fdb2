"""On-disk cache of object code. Any failure to read or write an entry counts as a cache miss.

Entries are executed, so the directory and each entry must belong to this user or to root, and
must be writable by their owner alone.
"""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from fastmix._utils.atomic_write import open_atomic

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SHARED_WRITE_BITS = stat.S_IWGRP | stat.S_IWOTH


def get_cache_directory() -> Path:
    """Return the cache directory, which may be missing or read-only."""
    if directory := os.environ.get("FASTMIX_CACHE_DIR"):
        return Path(directory)
    parent_directory = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    try:
        return Path(parent_directory or Path.home() / ".cache", "fastmix")
    except RuntimeError:  # A user in a container may have no home directory.
        return Path(os.devnull)


def get_rejection_reason() -> str | None:
    """Return why the cache directory is not used, or None if it is trusted or missing."""
    directory = get_cache_directory()
    with suppress(OSError):
        if directory.is_dir() and not _is_trusted(directory.stat()):
            return "the cache is not used, because another user can write to its directory"
    return None


def read_entry(name: str) -> bytes | None:
    """Return the object code stored as `name`, or None if it is missing, corrupt or untrusted."""
    directory = get_cache_directory()
    with suppress(OSError):
        if _is_trusted(directory.stat()):
            with open(directory / name, "rb") as file:
                if _is_trusted(os.fstat(file.fileno())):
                    checksum, object_code = file.read(_CHECKSUM_BYTES), file.read()
                    if checksum == _compute_checksum(name, object_code):
                        return object_code
    return None


def write_entry(name: str, object_code: bytes) -> None:
    """Store `object_code` as `name`, preceded by its checksum."""
    directory = get_cache_directory()
    with suppress(OSError):
        directory.mkdir(0o755, parents=True, exist_ok=True)
        status = directory.stat()
        # Release 0.1.0 created the default directory with the umask's permissions. A directory
        # that the user names may have other uses, so it is never changed.
        is_default = not os.environ.get("FASTMIX_CACHE_DIR") and not directory.is_symlink()
        if is_default and status.st_mode & _SHARED_WRITE_BITS:
            directory.chmod(stat.S_IMODE(status.st_mode) & ~_SHARED_WRITE_BITS)
        if _is_trusted(directory.stat()):
            (directory / name).unlink(missing_ok=True)  # `open_atomic` would follow a symlink.
            with open_atomic(directory / name, mode=0o644) as file:
                file.write(_compute_checksum(name, object_code) + object_code)


def _is_trusted(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows has access control lists instead.
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & _SHARED_WRITE_BITS


def _compute_checksum(name: str, object_code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + object_code).digest()
