"""Kernel launches: splitting a job's items into tasks, and reducing their sums."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmix._kernels.tasks import ReductionJob, reduce_partial_sums
from fastmix._runtime import dispatch, threads
from fastmix._runtime.backends import Kernel as Kernel
from fastmix._runtime.packing import PackedCall
from fastmix._runtime.packing import Workload as Workload
from fastmix._utils.types import Array

# Costs are in multiply-adds, of which one core executes about 5e10 per second.
MIN_TASK_COST = 2e6  # Amortizes waking a thread.
MAX_TASK_COST = 1e8  # Balances the load between workers.
MAX_BATCH_COST = 3e9  # Per worker and native call. Python handles Ctrl-C only between calls.
MIN_COST_PER_SUM = 2500  # Zeroing and reducing one sum of a task costs about 1% of this.
MAX_TASKS = 1024  # Exceeded only if the tasks would otherwise cost more than MAX_TASK_COST
MAX_BATCH_SUMS = 1 << 23  # The float64 partial sums that one batch of tasks may hold
MIN_KERNEL_REDUCTION_SIZE = 5000  # NumPy adds fewer values faster than a kernel launches.

_FLOAT64 = np.dtype(np.float64)


def run_kernel(kernel: Kernel, job: Any, dtype: np.dtype[Any], workload: Workload) -> Array:
    """Run `kernel` over all items and return its sums, bit-identical for any thread count."""
    return create_launcher(kernel, job, dtype, workload)()


def create_launcher(
    kernel: Kernel, job: Any, dtype: np.dtype[Any], workload: Workload
) -> Callable[[], Array]:
    """Return a callable that acts as `run_kernel` on the current contents of `job`'s arrays."""
    task_size = _compute_task_size(workload)
    n_tasks = -(-workload.n_items // task_size)
    if n_tasks == 0:
        return lambda: np.zeros(workload.n_sums)
    if n_tasks == 1:
        run_serial, sums = prepare_serial_call(kernel, job, dtype, workload)
        return lambda: run_serial() or sums.copy()
    n_workers = min(n_tasks, threads.get_thread_count())
    tasks_per_worker = min(
        MAX_BATCH_COST / (task_size * workload.item_cost),
        MAX_BATCH_SUMS / (workload.n_sums + 1) / n_workers,
    )
    max_batch_size = min(n_tasks, n_workers * max(1, int(tasks_per_worker)))
    call = PackedCall(kernel, job, dtype, workload, task_size, n_workers, max_batch_size)

    def run_batches() -> Array:
        totals = np.zeros(workload.n_sums)
        for first_task_index in range(0, n_tasks, max_batch_size):
            batch_size = min(max_batch_size, n_tasks - first_task_index)
            batch_address = call.pack_batch(first_task_index, batch_size)
            dispatch.dispatch_kernel(call, batch_address, min(n_workers, batch_size))
            if workload.n_sums:
                _reduce_in_order(totals, call.partial_sums[:batch_size])
        return totals

    return run_batches


def prepare_serial_call(
    kernel: Kernel, job: Any, dtype: Any, workload: Workload
) -> tuple[Callable[[], Any], Array]:
    """Return a low-overhead callable that runs `job` as one task, and the sums it overwrites."""
    call = PackedCall(kernel, job, dtype, workload, task_size=workload.n_items)
    # For a short job, passing the GIL to another thread would take longer than the job itself.
    is_short = workload.n_items * workload.item_cost < MIN_TASK_COST
    return call.create_serial_function(holds_gil=is_short), call.partial_sums[0]


def _reduce_in_order(totals: Array, partial_sums: Array) -> None:
    """Add the rows of `partial_sums`, shape (n_tasks, n_sums), to `totals` in task order."""
    if partial_sums.size < MIN_KERNEL_REDUCTION_SIZE:
        partial_sums[0] += totals
        totals[:] = partial_sums.cumsum(axis=0)[-1]
    else:
        job = ReductionJob(totals, partial_sums, *partial_sums.shape)
        workload = Workload(len(totals), item_cost=25 * len(partial_sums), granularity=512)
        run_kernel(reduce_partial_sums, job, _FLOAT64, workload)


def _compute_task_size(workload: Workload) -> int:
    """Return the number of items per task, which must not depend on the thread count."""
    total_cost = workload.n_items * workload.item_cost
    min_cost_for_sums = MIN_COST_PER_SUM * workload.n_sums
    n_tasks = max(
        min(total_cost / max(MIN_TASK_COST, min_cost_for_sums), MAX_TASKS),
        total_cost / min(max(MAX_TASK_COST, min_cost_for_sums), MAX_BATCH_COST),
        2 if total_cost > 4 * MIN_TASK_COST else 1,
    )
    n_tasks = 1 << (int(n_tasks).bit_length() - 1)  # Most thread counts divide a power of two.
    granularity = workload.granularity
    return max(1, -(-workload.n_items // (n_tasks * granularity))) * granularity
