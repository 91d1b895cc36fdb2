"""The matrix-vector product of power iteration on wide rows, in one pass over memory."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    VECTOR_WIDTH,
    Reals,
    Vector,
    broadcast,
    fma,
    kernel,
    load_vector,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.tasks import Task


class PowerIterationJob(NamedTuple):
    centered_rows: Reals  # (n, d)
    d: int  # At least VECTOR_WIDTH
    direction: Reals  # (d,)


class PowerIterationLayout(NamedTuple):
    """Offsets into the scratch reals, and their number."""

    direction: int
    product: int
    padded_d: int  # The length of both
    n_reals: int


def compute_power_iteration_layout(d: int, vector_width: int) -> PowerIterationLayout:
    padded_d = (d + vector_width - 1) // vector_width * vector_width
    return PowerIterationLayout(0, padded_d, padded_d, 2 * padded_d)


def get_clamped_row(job: PowerIterationJob, i: int, task: Task) -> Reals:
    """Return row i, or the task's last row if i is beyond it."""
    return job.centered_rows + min(i, task.end - 1) * job.d


def broadcast_projection(partial_sums: Vector, i: int, task: Task) -> Vector:
    """Return row i's dot product in every lane, or 0 if i is beyond the task's last row."""
    return broadcast(reduce_sum(partial_sums) if i < task.end else 0.0)


@kernel
def multiply_by_scatter(job: PowerIterationJob, task: Task) -> None:
    """Sum z (z · direction) over the centered rows z, four at a time to share the other loads."""
    d = job.d
    layout = compute_power_iteration_layout(d, VECTOR_WIDTH)
    direction = task.scratch_reals + layout.direction
    product = task.scratch_reals + layout.product
    # The last Vector of a row overlaps the previous one. `direction` is 0 in the repeated lanes.
    tail_start = layout.padded_d - VECTOR_WIDTH
    overlap = layout.padded_d - d
    for offset in range(layout.padded_d):
        direction[offset] = product[offset] = 0.0
    for column in range(d):
        direction[column if column < tail_start else column + overlap] = job.direction[column]
    for i in range(task.begin, task.end, 4):
        z0 = get_clamped_row(job, i, task)
        z1 = get_clamped_row(job, i + 1, task)
        z2 = get_clamped_row(job, i + 2, task)
        z3 = get_clamped_row(job, i + 3, task)
        dot0 = dot1 = dot2 = dot3 = broadcast(0.0)
        for offset in range(0, d, VECTOR_WIDTH):
            column = min(offset, d - VECTOR_WIDTH)
            direction_values = load_vector(direction + offset)
            dot0 = fma(load_vector(z0 + column), direction_values, dot0)
            dot1 = fma(load_vector(z1 + column), direction_values, dot1)
            dot2 = fma(load_vector(z2 + column), direction_values, dot2)
            dot3 = fma(load_vector(z3 + column), direction_values, dot3)
        dot0 = broadcast_projection(dot0, i, task)
        dot1 = broadcast_projection(dot1, i + 1, task)
        dot2 = broadcast_projection(dot2, i + 2, task)
        dot3 = broadcast_projection(dot3, i + 3, task)
        for offset in range(0, d, VECTOR_WIDTH):
            column = min(offset, d - VECTOR_WIDTH)
            sums = fma(load_vector(z0 + column), dot0, load_vector(product + offset))
            sums = fma(load_vector(z1 + column), dot1, sums)
            sums = fma(load_vector(z2 + column), dot2, sums)
            store_vector(product + offset, fma(load_vector(z3 + column), dot3, sums))
    for column in range(d):
        task.sums[column] = product[column if column < tail_start else column + overlap]
