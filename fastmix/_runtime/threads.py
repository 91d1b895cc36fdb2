"""The number of threads that a call may use, and limiting BLAS to one thread during the call."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import Any

lazy from threadpoolctl import ThreadpoolController

from fastmix._runtime.locking import LOADING_LOCK, create_fork_safe_lock
from fastmix._runtime.thread_pools import map_in_order, run_uninterruptible
from fastmix._utils import cgroups

MAX_STREAM_THREADS = 8  # The single thread that reads or writes a file cannot saturate more.

# A BLAS limit that equals one of these variables applies only to BLAS.
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_OPENBLAS_MAX_THREADS = 64  # The maximum of NumPy's build, regardless of the CPU count

# A library, and the thread that its limit applies to: None if it applies to the whole process.
type _LimitKey = tuple[Any, int | None]

configured_count: int | None = None  # Set by `fastmix.config`
_context_count: ContextVar[int | None] = ContextVar("fastmix_threads", default=None)


def get_thread_count() -> int:
    """Return the count set by `limit_threads`, else by `fastmix.config`, else by the system."""
    return _context_count.get() or configured_count or count_available_threads()


@contextmanager
def limit_threads(n_threads: int | None) -> Iterator[None]:
    """Use `n_threads` threads inside the block, or `get_thread_count()` for None.

    BLAS is limited to one thread, because its idle threads busy-wait and compete for the CPUs.
    """
    token = _context_count.set(n_threads or get_thread_count())
    holder = object()
    try:
        _native_libraries.acquire_blas_limit(holder)
        yield
    finally:
        _native_libraries.release_blas_limit(holder)
        _context_count.reset(token)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_threads: int = MAX_STREAM_THREADS
) -> Iterator[Result]:
    """Like `map`, on `min(get_thread_count(), max_threads)` threads, with bounded buffering."""
    yield from map_in_order(function, items, min(get_thread_count(), max_threads))


def count_available_threads() -> int:
    """Return the minimum of the limits that the system and the host program have set."""
    is_limited_by_dask = _is_limited_by_dask()
    limits = [
        os.process_cpu_count() or 1,
        *_get_cgroup_limits(),
        *_list_host_library_limits(is_limited_by_dask),
    ]
    for variable in ["NUMBA_NUM_THREADS"] + ([] if is_limited_by_dask else ["OMP_NUM_THREADS"]):
        with suppress(ValueError):
            limits.append(int(os.environ.get(variable, "").split(",")[0]))
    return min(limit for limit in limits if limit > 0)


def _list_host_library_limits(is_limited_by_dask: bool) -> list[int]:
    """Return the BLAS and OpenMP limits that the host has set, for example with `threadpoolctl`."""
    blas_limits, openmp_limits = _native_libraries.get_limits()
    if is_limited_by_dask:
        # Libraries loaded since the cluster started have read its limit of 1. If NumPy's BLAS
        # was loaded earlier, only the host can have limited it.
        if set(blas_limits) == {1} and not _WAS_LIMITED_BY_DASK_AT_IMPORT:
            return [1]
        openmp_limits = [limit for limit in openmp_limits if limit > 1]
    blas_only_limits = [os.environ.get(variable) for variable in _BLAS_VARIABLES]
    return openmp_limits + [
        limit
        for limit in blas_limits
        if limit < _OPENBLAS_MAX_THREADS and str(limit) not in blas_only_limits
    ]


def _is_limited_by_dask() -> bool:
    """Return whether OMP_NUM_THREADS=1 was set by a `LocalCluster`, for its worker processes only.

    `distributed` appends the variables that are not yet set, in a fixed order. `os.environ` keeps
    insertion order, so a variable that the user had set is at another index.
    """
    worker_class = getattr(sys.modules.get("distributed.worker"), "Worker", None)
    if worker_class is None or os.environ.get("OMP_NUM_THREADS") != "1":
        return False
    is_appended = ("MALLOC_TRIM_THRESHOLD_", "OMP_NUM_THREADS") in pairwise(os.environ)
    is_worker_process = bool(getattr(worker_class, "_instances", None))
    return is_appended and "PYTHONHASHSEED" in os.environ and not is_worker_process


class _NativeLibraries:
    """The thread limits of the BLAS and OpenMP libraries loaded in this process."""

    def __init__(self) -> None:
        self._libraries: list[Any] = []
        self._n_modules_at_scan = 0
        self._lock = create_fork_safe_lock()
        self._thread_id_by_holder: dict[object, int] = {}
        self._saved_limits: dict[_LimitKey, int] = {}

    def get_limits(self) -> tuple[list[int], list[int]]:
        """Return the limits of the BLAS and of the OpenMP libraries, apart from fastmix's own."""
        self._rescan_libraries()
        limits: dict[str, list[int]] = {"blas": [], "openmp": []}
        with self._lock:
            for library in self._libraries:
                limit = self._saved_limits.get(_get_limit_key(library)) or library.num_threads or 0
                limits.setdefault(library.user_api, []).append(limit)
        return limits["blas"], limits["openmp"]

    def acquire_blas_limit(self, holder: object) -> None:
        """Limit BLAS to one thread until `holder`, and every other holder, has released it."""
        self._rescan_libraries()
        with self._lock:
            self._thread_id_by_holder[holder] = threading.get_ident()
            for library in self._libraries:
                if library.user_api == "blas" and _get_limit_key(library) not in self._saved_limits:
                    self._saved_limits[_get_limit_key(library)] = library.num_threads
                    _set_library_threads(library, 1)

    def release_blas_limit(self, holder: object) -> None:
        """Remove `holder`, and restore each saved limit that has no holder left."""
        with self._lock:
            self._thread_id_by_holder.pop(holder, None)
            holding_thread_ids = self._thread_id_by_holder.values()
            current_id = threading.get_ident()
            for (library, thread_id), n_threads in list(self._saved_limits.items()):
                is_released = (
                    not holding_thread_ids
                    if thread_id is None
                    else thread_id == current_id and current_id not in holding_thread_ids
                )
                if is_released:
                    _set_library_threads(library, n_threads)
                    del self._saved_limits[library, thread_id]

    def reset_after_fork(self) -> None:
        """Restore the saved limits, because the holders' threads do not exist in the child."""
        self._thread_id_by_holder.clear()
        self.release_blas_limit(None)
        self._saved_limits.clear()

    def _rescan_libraries(self) -> None:
        # Only an import loads a new library.
        if len(sys.modules) == self._n_modules_at_scan or self._saved_limits:
            return
        with LOADING_LOCK:  # Listing libraries while another thread loads one can deadlock.
            libraries = run_uninterruptible(lambda: ThreadpoolController().lib_controllers)
        with self._lock:
            if not self._saved_limits:
                self._libraries, self._n_modules_at_scan = libraries, len(sys.modules)


def _get_limit_key(library: Any) -> _LimitKey:
    """Return the key of `library`'s limit for this thread. Some limits are thread-local."""
    api_and_layer = library.internal_api, getattr(library, "threading_layer", None)
    is_thread_local = library.internal_api == "mkl" or api_and_layer == ("openblas", "openmp")
    return library, threading.get_ident() if is_thread_local else None


def _set_library_threads(library: Any, n_threads: int) -> None:
    # OpenBLAS's public setter takes effect only for the first thread that calls it. That would
    # disable the host's limits or these, because the acquiring and releasing threads may differ.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(n_threads)


_WAS_LIMITED_BY_DASK_AT_IMPORT = _is_limited_by_dask()
_get_cgroup_limits = cache(cgroups.read_cpu_limits)
_native_libraries = _NativeLibraries()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native_libraries.reset_after_fork)
