"""Checks of the documented size limits, and of available memory before a large allocation."""

import os
from contextlib import suppress

from fastmix._utils import cgroups
from fastmix._utils.errors import Message

MAX_COMPONENTS = 65_536
MAX_COLUMNS = 1 << 20  # The default width of scikit-learn's HashingVectorizer
_MAX_UNCHECKED_BYTES = 1 << 26  # Small operations skip reading the cgroup files.


def check_size_limits(n_components: int, n_columns: int) -> None:
    """Raise ValueError if `n_components` or `n_columns` exceeds its documented limit."""
    if n_components > MAX_COMPONENTS:
        raise ValueError(f"{n_components:,} components exceeds the limit of {MAX_COMPONENTS:,}.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{n_columns:,} columns exceeds the limit of {MAX_COLUMNS:,}.")


def check_memory(n_bytes: float, operation: str, hint: str = "") -> None:
    """Raise MemoryError, naming `operation` and `hint`, if `n_bytes` exceeds the memory limit."""
    if n_bytes > _MAX_UNCHECKED_BYTES and n_bytes > (limit := get_memory_limit()):
        raise MemoryError(
            Message(
                t"{operation} needs about {n_bytes / 1e9:,.1f} GB, but there is "
                t"{limit / 1e9:,.1f} GB of memory.{' ' if hint else ''}{hint}"
            )
        )


def get_memory_limit() -> float:
    """Return the minimum of physical memory and all cgroup limits in bytes, or infinity."""
    limits = [float("inf"), *cgroups.read_memory_limits()]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits)
