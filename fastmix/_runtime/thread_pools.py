"""Every Python thread pool of the package.

A pool accepts no task once interpreter shutdown has begun, so each function here also has a
single-threaded fallback.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
lazy from concurrent.futures import ThreadPoolExecutor

from fastmix._runtime.locking import UNINTERRUPTIBLE_LOCK

_MIN_WORKER_POOL_SIZE = 32  # `n_threads` may exceed the CPU count. Threads start on demand.


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Like `map`, on `n_threads` threads, buffering about two items per thread."""
    if _is_shutting_down():
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_threads, "fastmix-map") as executor:
        yield from executor.map(function, items, buffersize=2 * n_threads)


def run_workers(run_worker: Callable[[int], None], n_workers: int) -> None:
    """Call `run_worker(0)` on this thread, and the other worker indices on a shared pool.

    The workers must take their tasks from one queue, because only worker 0 is certain to run.
    """
    futures = []
    for worker_index in range(1, n_workers):
        with suppress(RuntimeError):  # Shutdown has begun, or no thread can be started.
            futures.append(_get_worker_pool().submit(run_worker, worker_index))
    run_worker(0)
    for future in futures:
        if not future.cancel():  # A worker that has not started would find the queue empty.
            future.result()


def run_uninterruptible[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on a dedicated thread. KeyboardInterrupt ends the wait, but not the call.

    LLVM would delay the signal for seconds or lose it in a callback, and an interrupted import or
    compilation can leave state that makes every retry fail.
    """

    def call_with_lock() -> Result:
        with UNINTERRUPTIBLE_LOCK:
            return function()

    try:
        executor = ThreadPoolExecutor(1, "fastmix-uninterruptible")
        future = executor.submit(call_with_lock)
    except RuntimeError:  # Shutdown has begun, or no thread can be started.
        return call_with_lock()
    try:
        return future.result()
    finally:
        executor.shutdown(wait=future.done())


@contextmanager
def create_background_task(function: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Yield an idempotent callable that starts `function` on a new thread; join it on exit.

    The result or exception of `function` is discarded. During shutdown it is not called.
    """
    if _is_shutting_down():
        yield lambda: None
        return
    with ThreadPoolExecutor(1, "fastmix-background") as executor:

        @cache
        def start_task() -> None:
            executor.submit(function)

        yield start_task


def _is_shutting_down() -> bool:
    return not threading.main_thread().is_alive()


@cache
def _get_worker_pool() -> ThreadPoolExecutor:
    pool_size = max(_MIN_WORKER_POOL_SIZE, os.process_cpu_count() or 1)
    return ThreadPoolExecutor(pool_size, "fastmix-worker")


if hasattr(os, "register_at_fork"):  # The pool's threads do not exist in a forked child.
    os.register_at_fork(after_in_child=_get_worker_pool.cache_clear)
