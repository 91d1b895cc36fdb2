"""Linear interpolation in many tables at once."""

import numpy as np

from fastmix._compute.em_pass import FLOAT64
from fastmix._kernels import interpolation
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array


def interpolate_tables(
    table_x: Array, table_y: Array, x: Array, table_indices: Array | None = None
) -> Array:
    """Return `np.interp(x[i], table_x[t], table_y[t])` for each i, with `t = table_indices[i]`.

    Without `table_indices`, `table_x` and `table_y` are a single table.
    """
    out = np.empty(len(x))
    job = interpolation.InterpolationJob(
        table_x, table_y, table_x.shape[-1], np.asarray(x, float), table_indices, out
    )
    workload = Workload(len(out), item_cost=1000, n_ints=interpolation.INTERLEAVED_SEARCH_COUNT)
    run_kernel(interpolation.interpolate_linearly, job, FLOAT64, workload)
    return out
