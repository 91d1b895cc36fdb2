"""Distribution of a kernel's items among workers, and reduction of the tasks' partial sums."""

from typing import NamedTuple

from fastmix._kernels.dialect import Doubles, Ints, Reals, fetch_and_increment, float64_kernel


class TaskBatch(NamedTuple):
    """Consecutive tasks of one job. Task boundaries never depend on the number of workers."""

    claim_counter: Ints  # (1,) the number of claims made so far
    first_task_index: int
    n_tasks: int
    task_size: int  # Items per task
    n_items: int  # In the whole job
    scratch_reals: Reals
    n_reals: int  # Per worker
    scratch_ints: Ints
    n_ints: int  # Per worker
    scratch_doubles: Doubles
    n_doubles: int  # Per worker
    sums: Doubles
    n_sums: int  # Per task


class Task(NamedTuple):
    """The items from `begin` to `end`, and the buffers for processing them."""

    begin: int
    end: int
    scratch_reals: Reals  # Uninitialized, and aligned to a cache line
    scratch_ints: Ints  # Uninitialized
    scratch_doubles: Doubles  # Uninitialized
    sums: Doubles  # Zeroed accumulators; the caller receives their total over all tasks.


def claim_task(batch: TaskBatch, worker_index: int) -> Task:
    """Return the next unclaimed task of `batch`, or an empty task if none remains."""
    task_index = fetch_and_increment(batch.claim_counter)
    begin = (batch.first_task_index + task_index) * batch.task_size
    end = begin
    sums = batch.sums
    if task_index < batch.n_tasks:
        end = min(begin + batch.task_size, batch.n_items)
        sums = sums + task_index * batch.n_sums
        for i in range(batch.n_sums):
            sums[i] = 0.0
    scratch_reals = batch.scratch_reals + worker_index * batch.n_reals
    scratch_ints = batch.scratch_ints + worker_index * batch.n_ints
    scratch_doubles = batch.scratch_doubles + worker_index * batch.n_doubles
    return Task(begin, end, scratch_reals, scratch_ints, scratch_doubles, sums)


class ReductionJob(NamedTuple):
    totals: Doubles  # (n_sums,)
    partial_sums: Doubles  # (n_tasks, n_sums)
    n_tasks: int
    n_sums: int


@float64_kernel
def reduce_partial_sums(job: ReductionJob, task: Task) -> None:
    """Add the rows of `partial_sums` to `totals` in order. An item is one element of `totals`."""
    for task_index in range(job.n_tasks):
        sums = job.partial_sums + task_index * job.n_sums
        for i in range(task.begin, task.end):
            job.totals[i] += sums[i]
