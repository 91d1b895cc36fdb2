"""Selection and loading of the backend that compiles and runs the kernels."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from fastmix._runtime import fingerprint
from fastmix._runtime.locking import LOADING_LOCK
from fastmix._runtime.thread_pools import create_background_task, run_uninterruptible
lazy from fastmix._runtime.cython_backend import CythonBackend
lazy from fastmix._runtime.numba_backend import NumbaBackend

type Kernel = Callable[..., None]

BACKEND_NAMES = ("numba", "cython")  # In order of preference


class Backend(Protocol):
    """A provider of compiled kernels and of a native parallel loop."""

    name: str
    instruction_set: str

    def load_kernel(self, kernel: Kernel, bits: int) -> int:
        """Return the address of the C function `(batch, job, worker_index)` that runs `kernel`."""

    def start_threading_layer(self) -> str:
        """Start the backend's threads if necessary, and return the threading layer's name."""

    def run_parallel(
        self, entry_address: int, batch_address: int, job_address: int, n_workers: int
    ) -> bool:
        """Call the entry point once per worker under `prange`; return False if that is unsafe."""


configured_name: str | None = None  # Set by `fastmix.config`
_loaded_backends: dict[str | None, Backend] = {}
_entry_addresses: dict[tuple[Backend, Kernel, int], int] = {}


def get_backend() -> Backend:
    """Return the active backend, loading it on first use."""
    return _loaded_backends.get(configured_name) or load_backend(configured_name)


def get_entry_address(kernel: Kernel, bits: int) -> int:
    """Return the address of `kernel`'s entry point, compiling or loading it on first use."""
    backend = get_backend()
    key = backend, kernel, bits
    if key not in _entry_addresses:
        with LOADING_LOCK:
            try:
                if key not in _entry_addresses:
                    _entry_addresses[key] = backend.load_kernel(kernel, bits)
            except Exception as error:  # Numba's compiler is first imported on a cache miss.
                if backend.name != "numba" or configured_name or os.environ.get("FASTMIX_BACKEND"):
                    raise
                _fall_back_to_cython(error)
                return get_entry_address(kernel, bits)
    return _entry_addresses[key]


def load_backend(name: str | None) -> Backend:
    """Return the backend `name`, or the default for None. Raise ImportError if unavailable."""
    with LOADING_LOCK:
        if name not in _loaded_backends:
            _loaded_backends[name] = (
                _load_default_backend()
                if name is None
                else run_uninterruptible(lambda: _create_backend(name))
            )
        return _loaded_backends[name]


def preload_backend() -> AbstractContextManager[Callable[[], None]]:
    """Return a context that yields a callable to start `get_backend` on a background thread.

    Exiting waits for the load. A failure is discarded, and recurs where the backend is used.
    """
    return create_background_task(get_backend)


def _fall_back_to_cython(numba_error: Exception) -> None:
    """Make Cython the default backend, or raise ImportError with both causes."""
    try:
        _loaded_backends[None] = load_backend("cython")
    except ImportError as cython_error:
        raise ImportError(
            f"fastmix has no backend: the numba backend does not compile ({numba_error}), "
            f"and {cython_error}."
        ) from numba_error


def _create_backend(name: str) -> Backend:
    if name not in BACKEND_NAMES:
        raise ValueError(f"The backend must be 'numba' or 'cython', not {name!r}.")
    try:
        backend_class = NumbaBackend if name == "numba" else CythonBackend
        return backend_class(fingerprint.KERNELS_FINGERPRINT)
    except Exception as error:  # A broken Numba installation can raise any exception.
        hint = "; it is built at install time, by GCC or Clang" if name == "cython" else ""
        raise ImportError(f"the {name} backend does not load ({error}){hint}") from error


def _load_default_backend() -> Backend:
    if name := os.environ.get("FASTMIX_BACKEND"):
        return load_backend(name.lower())
    error_messages = []
    for name in BACKEND_NAMES:
        try:
            return load_backend(name)
        except ImportError as error:
            error_messages.append(str(error))
    raise ImportError(f"fastmix has no backend: {', and '.join(error_messages)}.")
