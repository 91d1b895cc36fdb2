"""The two nearest points to each row of a panel, from exact or quantized distances."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Reals,
    Vector,
    broadcast,
    fma,
    load_vector,
    maximum,
    minimum,
    select_where_less,
    sqrt,
    store_vector,
)
from fastmix._kernels.micro_tile import (
    MicroTile,
    PackedPoints,
    compute_distance_tile,
    compute_panel_norms,
)
from fastmix._kernels.panels import RowSelection, pack_panel
from fastmix._kernels.quantized import QuantizedPoints, bound_distance_tile, quantize_panel
from fastmix._kernels.tasks import Task
from fastmix._kernels.wide_rows import is_wide, write_wide_distances

SQUARED_NORM_ERROR = 2e-6  # Bounds the relative rounding error of a row's squared norm.


class ScanResult(NamedTuple):
    """One value per lane. The bounds of a quantized scan may overlap or be NaN."""

    labels: Reals  # The index of the nearest point
    nearest_upper: Reals  # Upper bound on the distance to that point
    nearest_lower: Reals  # Lower bound on the distance to any point
    second_lower: Reals  # Lower bound on the distance to any other point


class ScanLayout(NamedTuple):
    """Offsets into the scratch reals, and scratch sizes. The ints belong to `pack_panel`."""

    labels: int
    nearest_upper: int
    nearest_lower: int
    second_lower: int
    panel: int
    n_reals: int
    n_ints: int


class TwoNearest(NamedTuple):
    """The two smallest values so far, and the point index of the smallest."""

    label: Vector
    smallest: Vector
    second_smallest: Vector


def compute_scan_layout(d: int, vector_width: int) -> ScanLayout:
    panel = 4 * vector_width
    n_reals = panel + d * vector_width
    return ScanLayout(
        0, vector_width, 2 * vector_width, 3 * vector_width, panel, n_reals, vector_width
    )


def get_scan_result(task: Task, d: int) -> ScanResult:
    """Return the scratch buffers that `scan_panel` writes."""
    layout = compute_scan_layout(d, VECTOR_WIDTH)
    return ScanResult(
        task.scratch_reals + layout.labels,
        task.scratch_reals + layout.nearest_upper,
        task.scratch_reals + layout.nearest_lower,
        task.scratch_reals + layout.second_lower,
    )


def update_two_nearest(nearest: TwoNearest, distances: Vector, j: int) -> TwoNearest:
    return TwoNearest(
        select_where_less(distances, nearest.smallest, broadcast(j), nearest.label),
        minimum(distances, nearest.smallest),
        minimum(maximum(nearest.smallest, distances), nearest.second_smallest),
    )


def update_two_nearest_from_tile(nearest: TwoNearest, tile: MicroTile, j: int) -> TwoNearest:
    updated = update_two_nearest(nearest, tile.v0, j)
    updated = update_two_nearest(updated, tile.v1, j + 1)
    updated = update_two_nearest(updated, tile.v2, j + 2)
    return update_two_nearest(updated, tile.v3, j + 3)


def store_exact_result(nearest: TwoNearest, out: ScanResult) -> None:
    store_vector(out.labels, nearest.label)
    store_vector(out.nearest_upper, sqrt(nearest.smallest))
    store_vector(out.nearest_lower, load_vector(out.nearest_upper))
    store_vector(out.second_lower, sqrt(nearest.second_smallest))


def scan_exact(panel: Reals, points: PackedPoints, out: ScanResult) -> None:
    squared_norms = compute_panel_norms(panel, points.d)
    nearest = TwoNearest(broadcast(0.0), broadcast(MAX_REAL), broadcast(MAX_REAL))
    for j in range(0, points.n, 4):
        tile = compute_distance_tile(panel, squared_norms, points, j)
        nearest = update_two_nearest_from_tile(nearest, tile, j)
    store_exact_result(nearest, out)


def scan_distances(squared_distances: Reals, point_count: int, out: ScanResult) -> None:
    nearest = TwoNearest(broadcast(0.0), broadcast(MAX_REAL), broadcast(MAX_REAL))
    for j in range(point_count):
        nearest = update_two_nearest(nearest, load_vector(squared_distances + j * VECTOR_WIDTH), j)
    store_exact_result(nearest, out)


def scan_quantized(
    panel: Reals, points: PackedPoints, quantized: QuantizedPoints, out: ScanResult
) -> None:
    squared_norms = compute_panel_norms(panel, points.d)
    row_norms = sqrt(squared_norms)
    quantize_panel(panel, points.d, row_norms)
    nearest = TwoNearest(broadcast(0.0), broadcast(MAX_REAL), broadcast(MAX_REAL))
    for j in range(0, points.n, 4):
        tile = bound_distance_tile(panel, row_norms, points, quantized, j)
        nearest = update_two_nearest_from_tile(nearest, tile, j)
    store_vector(out.labels, nearest.label)
    point_norms = out.nearest_upper  # Temporary use of this buffer
    for lane in range(VECTOR_WIDTH):
        point_norms[lane] = quantized.norms[int(out.labels[lane])]
    # The tiles hold lower bounds on |x - p|² - |x|². The error interval gives the upper bound.
    norm_products = load_vector(point_norms) * row_norms
    upper_term = fma(norm_products, broadcast(4.0 * quantized.max_cosine_error), nearest.smallest)
    upper_factor = broadcast(1.0 + SQUARED_NORM_ERROR)
    lower_factor = broadcast(1.0 - SQUARED_NORM_ERROR)
    store_vector(out.nearest_upper, sqrt(fma(squared_norms, upper_factor, upper_term)))
    store_vector(out.nearest_lower, sqrt(fma(squared_norms, lower_factor, nearest.smallest)))
    store_vector(out.second_lower, sqrt(fma(squared_norms, lower_factor, nearest.second_smallest)))


def scan_panel(
    rows: RowSelection,
    begin: int,
    row_count: int,
    points: PackedPoints,
    quantized: QuantizedPoints,
    use_quantized: bool,
    task: Task,
) -> None:
    """Scan `points` for `row_count` rows from `begin`. `get_scan_result` locates the output."""
    out = get_scan_result(task, rows.d)
    panel = task.scratch_reals + compute_scan_layout(rows.d, VECTOR_WIDTH).panel
    if is_wide(points):
        write_wide_distances(rows, begin, row_count, points, panel)
        scan_distances(panel, points.n, out)
        return
    pack_panel(rows, begin, row_count, task.scratch_ints, panel)
    if use_quantized:
        scan_quantized(panel, points, quantized, out)
    else:
        scan_exact(panel, points, out)
