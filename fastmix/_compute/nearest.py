"""Assignment of dense rows to their nearest centers."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastmix._compute.rows import make_kernel_rows, round_up
from fastmix._kernels import lloyd
from fastmix._kernels.centers import SCAN_ALL as SCAN_ALL
from fastmix._kernels.centers import SCAN_BY_BOUNDS as SCAN_BY_BOUNDS
from fastmix._kernels.centers import SCAN_UNASSIGNED as SCAN_UNASSIGNED
from fastmix._kernels.centers import CenterPackingJob, CenterShifts, pack_centers
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._kernels.micro_tile import PackedPoints
from fastmix._kernels.quantized import QUANTIZED_NORM, QuantizedPoints
from fastmix._runtime.launch import Workload, create_launcher
from fastmix._utils.types import Array

# A quantized scan is faster from this many centers and columns. It needs the squared norms, so
# this must be at least MIN_DOT_PRODUCT_COLUMNS.
MIN_QUANTIZED_SIZE = 32
ROW_OVERHEAD = 400  # The cost of packing a row and updating its bounds, in multiply-adds

# Updates an assignment to the current centers, given a scan mode. Returns the inertia, which is 0
# unless the mode is SCAN_ALL.
type Assigner = Callable[[int], float]


class Assignment(NamedTuple):
    """Each row's nearest center, and its distances to the nearest and second-nearest centers."""

    labels: Array
    nearest_distances: Array
    second_distances: Array

    @classmethod
    def create_unassigned(cls, row_count: int, dtype: np.dtype) -> Self:
        return cls(np.full(row_count, -1), np.empty(row_count, dtype), np.empty(row_count, dtype))

    def slice_rows(self, span: slice) -> Self:
        """Return a view of the rows in `span`."""
        return type(self)(
            self.labels[span], self.nearest_distances[span], self.second_distances[span]
        )


class CenterState(NamedTuple):
    """The float64 buffers that an assigner shares with its caller, who writes them in place."""

    centers: Array  # (k, d)
    shifts: Array  # (k,) since the previous assignment; nonzero for every center that changed
    # (k, d + 2) the weighted residuals from the center, the weight and the count of rows with
    # nonzero weight. The assigner adds the effect of each label change.
    cluster_sums: Array | None = None


def create_center_shifts(distances: Array, dtype: np.dtype) -> CenterShifts:
    k = len(distances)
    return CenterShifts(distances, np.empty((k, 2), dtype), np.zeros(1, int), np.empty(k, int))


class _PointBuffer:
    """Storage for up to k points in the packed and quantized formats of the kernel."""

    def __init__(self, k: int, d: int, dtype: np.dtype, use_quantized: bool) -> None:
        padded_k = round_up(k, 4)
        self._values = np.full((padded_k, d), np.nan, dtype)
        self._squared_norms = np.full(padded_k, np.nan, dtype)
        self.packed = PackedPoints(self._values, self._squared_norms, k, d)
        self.quantized = QuantizedPoints(None, 0, None, 0)
        if use_quantized:
            self._norms = np.zeros(padded_k, dtype)
            self._int16_values = np.zeros((padded_k, round_up(d, dtype.itemsize // 2)), np.int16)
            reals = self._int16_values.view(dtype)
            # The error norm of a unit vector when every column has the largest rounding error
            max_error = math.sqrt(d) / 2 / QUANTIZED_NORM
            max_cosine_error = max_error * (2.01 + max_error)
            self.quantized = QuantizedPoints(reals, reals.shape[1], self._norms, max_cosine_error)

    def quantize_points(self, count: int) -> None:
        """Derive the quantized form of the first `count` packed points."""
        values = self._values[:count]
        norms = np.sqrt(np.maximum(self._squared_norms[:count], np.finfo(values.dtype).tiny))
        self._norms[:count] = norms
        scales = QUANTIZED_NORM / norms[:, None]
        self._int16_values[:count, : values.shape[1]] = np.rint(values * scales)


def create_dense_assigner(
    X: Array, weights: Array | None, state: CenterState, assignment: Assignment
) -> Assigner:
    """Return a function that updates `assignment`, and the sums in `state`, in place."""
    (k, d), cluster_sums = state.centers.shape, state.cluster_sums
    use_quantized = cluster_sums is not None and min(k, d) >= MIN_QUANTIZED_SIZE
    # The jobs are packed once and point to these buffers, so they are only written in place.
    origin, mode_buffer = np.empty(d, X.dtype), np.zeros(1, int)
    centers, moved_centers = (_PointBuffer(n, d, X.dtype, use_quantized) for n in (k, k // 2))
    shifts = create_center_shifts(state.shifts, X.dtype)
    packing_job = CenterPackingJob(
        state.centers, origin, shifts, mode_buffer, centers.packed, moved_centers.packed
    )
    launch_packing = create_launcher(pack_centers, packing_job, X.dtype, Workload(1, 20 * k * d))
    job = lloyd.AssignmentJob(
        make_kernel_rows(X, origin),
        centers.packed,
        centers.quantized,
        lloyd.DistanceBounds(*assignment),
        shifts,
        mode_buffer,
        moved_centers.packed,
        moved_centers.quantized,
        weights,
        None if cluster_sums is None else state.centers,
    )
    layout = lloyd.compute_assignment_layout(d, MAX_VECTOR_WIDTH)
    workload = Workload(
        len(X),
        item_cost=estimate_row_cost(k, d, X.itemsize),
        granularity=MAX_VECTOR_WIDTH,
        n_reals=layout.n_reals,
        n_ints=layout.n_ints,
        n_sums=1 + (0 if cluster_sums is None else cluster_sums.size),
    )
    launch_assignment = create_launcher(lloyd.update_assignment, job, X.dtype, workload)
    flat_sums = None if cluster_sums is None else cluster_sums.reshape(-1)

    def assign_rows(scan_mode: int) -> float:
        mode_buffer[0] = scan_mode
        launch_packing()
        if use_quantized and scan_mode == SCAN_BY_BOUNDS:
            centers.quantize_points(k)
            moved_centers.quantize_points(shifts.moved_count[0])
        sums = launch_assignment()
        if flat_sums is not None:
            np.add(flat_sums, sums[1:], flat_sums)
        return sums.item(0)

    return assign_rows


def estimate_row_cost(k: int, d: float, itemsize: int) -> float:
    """Return the cost, in multiply-adds, of comparing a row of d values with k centers."""
    return (k + 8) * (d + 4) * itemsize / 8 + ROW_OVERHEAD


def find_nearest_centers(X: Array, centers: Array) -> Assignment:
    """Return the exact assignment of the rows of `X` to `centers`."""
    assignment = Assignment.create_unassigned(len(X), X.dtype)
    state = CenterState(np.ascontiguousarray(centers, np.float64), np.zeros(len(centers)))
    create_dense_assigner(X, None, state, assignment)(SCAN_ALL)
    return assignment
