"""Dispatch of a compiled kernel to threads: `prange` where it is safe, else Python threads."""

from functools import cache

from fastmix._runtime import backends, openmp, thread_pools
from fastmix._runtime.packing import PackedCall, get_entry_function


def dispatch_kernel(call: PackedCall, batch_address: int, n_workers: int) -> None:
    """Call the entry point concurrently for workers 0 to `n_workers - 1`."""
    if n_workers > 1 and not openmp.may_have_inherited_pool:
        arguments = call.entry_address, batch_address, call.job_address, n_workers
        if backends.get_backend().run_parallel(*arguments):
            return
        # An entry point is a plain C function, so Cython's loop can run Numba's kernels too.
        if (cython_backend := _find_cython_backend()) and cython_backend.run_parallel(*arguments):
            return
    entry_function = get_entry_function(call.entry_address, holds_gil=False)

    # A worker may outlive a KeyboardInterrupt in the caller, so it references `call`'s memory.
    def run_worker(worker_index: int) -> None:
        entry_function(batch_address, call.job_address, worker_index)

    thread_pools.run_workers(run_worker, n_workers)


@cache
def _find_cython_backend() -> backends.Backend | None:
    try:
        return backends.load_backend("cython")
    except ImportError:
        return None
