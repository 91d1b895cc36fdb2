"""Process-wide settings, and the status of the backends."""

from contextlib import suppress
from importlib import import_module
from types import FunctionType
from typing import Any, Self
lazy import pkgutil

from fastmix import _kernels
from fastmix._runtime import backends, code_cache, threads
from fastmix._utils.validation import validate_integer
from fastmix._version import VERSION

_UNCHANGED: Any = sentinel("UNCHANGED")


class config:
    """Set the backend or the number of threads for the whole process.

    The change takes effect immediately. In a `with` statement, it is reverted on exit.
    A parameter that is omitted keeps its current value.

    Parameters
    ----------
    backend : {"numba", "cython"} or None, optional
        The backend that runs the kernels. None selects the default: the one that the
        environment variable FASTMIX_BACKEND names, else Numba if it loads, else Cython.
    n_threads : int or None, optional
        The number of threads for calls that do not set their own `n_threads`. None selects
        the default: the lowest of the limits set by the system and the host program.

    Raises
    ------
    ValueError
        If `backend` is unknown or `n_threads` is not a positive integer.
    ImportError
        If `backend` cannot be loaded.

    Examples
    --------
    >>> import fastmix
    >>> with fastmix.config(n_threads=1):
    ...     fastmix.kernels.pairwise_sq_distances([[0.0]], [[2.0]])
    array([[4.]])
    """

    def __init__(
        self, *, backend: str | None = _UNCHANGED, n_threads: int | None = _UNCHANGED
    ) -> None:
        self._previous_settings = backends.configured_name, threads.configured_count
        backend = backends.configured_name if backend is _UNCHANGED else backend
        n_threads = threads.configured_count if n_threads is _UNCHANGED else n_threads
        if n_threads is not None:
            n_threads = validate_integer("n_threads", n_threads)
        if backend is not None:
            backends.load_backend(backend)
        backends.configured_name, threads.configured_count = backend, n_threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        backends.configured_name, threads.configured_count = self._previous_settings


def get_config_info() -> dict[str, Any]:
    """Return the values that `show_config` prints."""
    n_threads = threads.get_thread_count()
    info: dict[str, Any] = {"version": VERSION, "backend": None, "threads": n_threads}
    for name in backends.BACKEND_NAMES:
        try:
            backend = backends.load_backend(name)
            info[name] = f"{backend.instruction_set}, threads by {backend.start_threading_layer()}"
        except ImportError as error:
            info[name] = f"missing: {error}"
    with suppress(ImportError):  # The loop above has recorded the error.
        active_backend = backends.get_backend()
        info |= {"backend": active_backend.name, "instruction_set": active_backend.instruction_set}
    info["cache"] = str(code_cache.get_cache_directory())
    if reason := code_cache.get_rejection_reason():
        info["cache"] += f" ({reason})"
    return info


def show_config() -> None:
    """Print the version, active backend, thread count, instruction set and cache directory.

    For a backend that does not load, it prints the reason.

    Examples
    --------
    >>> import fastmix
    >>> fastmix.show_config()  # doctest: +ELLIPSIS
    version ...
    """
    for name, value in get_config_info().items():
        print(f"{name.replace('_', ' '):<16}{value}")


def warmup() -> None:
    """Compile or load every kernel, so that no later call waits for the compiler.

    The Numba backend stores the object code in the cache directory, for later processes.

    Examples
    --------
    >>> import fastmix
    >>> fastmix.warmup()
    """
    backends.get_backend().start_threading_layer()
    for kernel, bits in list_kernel_builds():
        backends.get_entry_address(kernel, bits)


def list_kernel_builds() -> list[tuple[backends.Kernel, int]]:
    """Return each kernel with each precision that it declares, in bits."""
    builds = [
        (value, bits)
        for module_info in pkgutil.iter_modules(_kernels.__path__, "fastmix._kernels.")
        for value in list(vars(import_module(module_info.name)).values())
        if isinstance(value, FunctionType)
        for bits in getattr(value, "precisions", ())
    ]
    return list(dict.fromkeys(builds))
