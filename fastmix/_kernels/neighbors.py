"""Exact nearest neighbors among points that are sorted by their first coordinate."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Ints,
    Reals,
    broadcast,
    compute_less_mask,
    count_trailing_zeros,
    fma,
    kernel,
    load_vector,
    store_vector,
)
from fastmix._kernels.tasks import Task


class NeighborJob(NamedTuple):
    columns: Reals  # (d, stride) the transposed points, padded with NaN
    stride: int  # A multiple of VECTOR_WIDTH
    n: int
    d: int
    neighbor_count: int  # Below n
    indices: Ints  # (n, neighbor_count) by rising distance
    squared_distances: Reals  # (n, neighbor_count)


def insert_nearer_points(job: NeighborJob, point: int, first: int, lane_buffer: Reals) -> None:
    """Update the neighbors of `point` with the VECTOR_WIDTH candidates from index `first`."""
    last = job.neighbor_count - 1
    indices = job.indices + point * job.neighbor_count
    distances = job.squared_distances + point * job.neighbor_count
    sums = broadcast(0.0)
    for column in range(job.d):
        values = job.columns + column * job.stride
        differences = load_vector(values + first) - broadcast(values[point])
        sums = fma(differences, differences, sums)
    mask = compute_less_mask(sums, broadcast(distances[last]))
    store_vector(lane_buffer, sums)
    while mask != 0:
        lane = count_trailing_zeros(mask)
        mask = mask & (mask - 1)
        distance = lane_buffer[lane]
        if distance < distances[last] and first + lane != point:
            rank = last
            while rank > 0 and distance < distances[rank - 1]:
                distances[rank] = distances[rank - 1]
                indices[rank] = indices[rank - 1]
                rank -= 1
            distances[rank] = distance
            indices[rank] = first + lane


def may_be_neighbor(job: NeighborJob, point: int, candidate: int) -> bool:
    """Return whether the first coordinate alone leaves `candidate` nearer than a neighbor."""
    difference = job.columns[candidate] - job.columns[point]
    return difference * difference < job.squared_distances[(point + 1) * job.neighbor_count - 1]


@kernel
def write_nearest_neighbors(job: NeighborJob, task: Task) -> None:
    """Scan outward from each point, in both directions, until no nearer point can remain."""
    for point in range(task.begin, task.end):
        for rank in range(job.neighbor_count):
            job.squared_distances[point * job.neighbor_count + rank] = MAX_REAL
            job.indices[point * job.neighbor_count + rank] = point
        lower = point // VECTOR_WIDTH * VECTOR_WIDTH
        upper = lower
        is_scanning = True
        while is_scanning:
            is_scanning = False
            if upper < job.n and may_be_neighbor(job, point, upper):
                insert_nearer_points(job, point, upper, task.scratch_reals)
                upper += VECTOR_WIDTH
                is_scanning = True
            if lower > 0 and may_be_neighbor(job, point, lower - 1):
                lower -= VECTOR_WIDTH
                insert_nearer_points(job, point, lower, task.scratch_reals)
                is_scanning = True
