"""Running a compiled `prange` loop on Numba's threading layer, without side effects on the host."""

import ctypes
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from importlib import import_module

import numba
from numba.np.ufunc import parallel
from threadpoolctl import ThreadpoolController

from fastmix._runtime import openmp

_LOOP_FUNCTION = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


class ParallelLoop:
    """Starts Numba's threads, and then calls `load_loop` for the address of the compiled loop."""

    def __init__(self, load_loop: Callable[[], int]) -> None:
        _start_numba_threads()
        self.layer_name = numba.threading_layer()
        if self.layer_name == "omp":
            _make_openmp_layer_fork_safe()
        # The public accessors check `numba.config`, which can change after the threads start.
        self._get_thread_count = parallel._get_num_threads
        self._set_thread_count = parallel._set_num_threads
        self._max_workers = parallel.NUM_THREADS
        self._loop_function = _LOOP_FUNCTION(load_loop())
        self._lock = threading.Lock()

    def run(self, entry_address: int, batch_address: int, job_address: int, n_workers: int) -> bool:
        """Implement `Backend.run_parallel`."""
        # The workqueue layer aborts the process if two threads use it concurrently.
        is_unsafe = self.layer_name == "workqueue" and threading.active_count() > 1
        if is_unsafe or n_workers > self._max_workers or not self._lock.acquire(blocking=False):
            return False
        previous_count = self._get_thread_count()
        try:
            self._set_thread_count(n_workers)
            self._loop_function(entry_address, batch_address, job_address, n_workers)
        finally:
            self._lock.release()
            self._set_thread_count(previous_count)
        return True


def _make_openmp_layer_fork_safe() -> None:
    # The layer terminates a child of the process that last called `launch_threads`, because the
    # inherited pool would hang. That pool is stopped here, so the child calls it again.
    layer = import_module("numba.np.ufunc.omppool")
    launch_threads = ctypes.CFUNCTYPE(None, ctypes.c_int)(layer.launch_threads)
    openmp.stop_pool_before_forks(
        str(layer.__file__), after_in_child=lambda: launch_threads(parallel.NUM_THREADS)
    )


def _start_numba_threads() -> None:
    """Start Numba's threads without changing the host's OpenMP or multiprocessing state."""
    # Numba would create a multiprocessing lock here, which fixes the host's start method. Under
    # "forkserver", the default, that lock also starts a resource tracker process, and leaks its
    # semaphore if it is created during shutdown. Numba omits the lock under "spawn", and
    # LOADING_LOCK already excludes a concurrent fork.
    if parallel._backend_init_process_lock is None:
        parallel._backend_init_process_lock = nullcontext()
    with suppress(ImportError):  # Load OpenMP first, so that its thread limit can be restored.
        import_module("numba.np.ufunc.omppool")
    with ThreadpoolController().select(user_api="openmp").limit(limits=1):
        numba.get_num_threads()
