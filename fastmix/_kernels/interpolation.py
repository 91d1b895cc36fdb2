"""Linear interpolation in sorted tables."""

from typing import NamedTuple

from fastmix._kernels.dialect import Doubles, Ints, float64_kernel, is_not_null
from fastmix._kernels.tasks import Task

INTERLEAVED_SEARCH_COUNT = 16  # Binary searches are interleaved to hide their load latency.


class InterpolationJob(NamedTuple):
    table_x: Doubles  # (tables, table_size), each row ascending
    table_y: Doubles  # (tables, table_size)
    table_size: int  # At least 2
    x: Doubles  # (n,)
    table_indices: Ints  # (n,) the table for each x, or None for the first table
    out: Doubles  # (n,)


@float64_kernel
def interpolate_linearly(job: InterpolationJob, task: Task) -> None:
    """Interpolate at each x. Outside a table's range, use its first or last y."""
    offsets = task.scratch_ints  # The start of each search's interval
    for begin in range(task.begin, task.end, INTERLEAVED_SEARCH_COUNT):
        search_count = min(INTERLEAVED_SEARCH_COUNT, task.end - begin)
        for i in range(search_count):
            table_index = job.table_indices[begin + i] if is_not_null(job.table_indices) else 0
            offsets[i] = table_index * job.table_size
        interval_length = job.table_size - 1
        while interval_length > 1:
            half_length = interval_length // 2
            for i in range(search_count):
                midpoint = job.table_x[offsets[i] + half_length]
                offsets[i] += half_length * int(midpoint <= job.x[begin + i])
            interval_length -= half_length
        for i in range(search_count):
            segment_x = job.table_x + offsets[i]
            segment_y = job.table_y + offsets[i]
            fraction = (job.x[begin + i] - segment_x[0]) / max(segment_x[1] - segment_x[0], 1e-300)
            fraction = min(max(fraction, 0.0), 1.0)
            job.out[begin + i] = segment_y[0] + fraction * (segment_y[1] - segment_y[0])
