"""Distances from wide rows to a few points, where transposing the rows would cost more."""

from fastmix._kernels.dialect import (
    VECTOR_WIDTH,
    Reals,
    Vector,
    broadcast,
    load_vector,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.micro_tile import MicroTile, PackedPoints, add_square
from fastmix._kernels.panels import RowSelection, get_row_index

MIN_WIDE_COLUMNS = 64  # At least MAX_VECTOR_WIDTH
MIN_WIDE_COLUMNS_PER_POINT = 8  # Amortizes the sum over the lanes of each distance.
MAX_WIDE_POINTS = 12  # With more, the faster micro-tile of a panel repays its transposition.


def is_wide(points: PackedPoints) -> bool:
    min_columns = max(MIN_WIDE_COLUMNS, MIN_WIDE_COLUMNS_PER_POINT * points.n)
    return points.d >= min_columns and points.n <= MAX_WIDE_POINTS


def copy_centered_row(rows: RowSelection, i: int, target: Reals) -> None:
    source = rows.X + get_row_index(rows, i) * rows.d
    for start in range(0, rows.d, VECTOR_WIDTH):
        column = min(start, rows.d - VECTOR_WIDTH)
        store_vector(
            target + column, load_vector(source + column) - load_vector(rows.origin + column)
        )


def compute_wide_tile(two_rows: Reals, two_points: Reals, d: int, tail_mask: Vector) -> MicroTile:
    """Return the partial sums of four squared distances, for point 0 and then for point 1."""
    tail = d - VECTOR_WIDTH
    x0 = load_vector(two_rows + tail)
    x1 = load_vector(two_rows + (d + tail))
    p0 = load_vector(two_points + tail)
    p1 = load_vector(two_points + (d + tail))
    v0 = add_square((x0 - p0) * tail_mask, broadcast(0.0))
    v1 = add_square((x1 - p0) * tail_mask, broadcast(0.0))
    v2 = add_square((x0 - p1) * tail_mask, broadcast(0.0))
    v3 = add_square((x1 - p1) * tail_mask, broadcast(0.0))
    for column in range(0, tail, VECTOR_WIDTH):
        x0 = load_vector(two_rows + column)
        x1 = load_vector(two_rows + (d + column))
        p0 = load_vector(two_points + column)
        v0 = add_square(x0 - p0, v0)
        v1 = add_square(x1 - p0, v1)
        p1 = load_vector(two_points + (d + column))
        v2 = add_square(x0 - p1, v2)
        v3 = add_square(x1 - p1, v3)
    return MicroTile(v0, v1, v2, v3)


def write_wide_distances(
    rows: RowSelection, begin: int, row_count: int, points: PackedPoints, out: Reals
) -> None:
    """Write one Vector of squared distances for each point. `out` has the size of a panel."""
    d = points.d
    two_rows = out + (points.n + 1) * VECTOR_WIDTH
    for lane in range(VECTOR_WIDTH):  # The last Vector of a row overlaps the previous one.
        out[lane] = 1.0 if lane >= VECTOR_WIDTH - 1 - (d - 1) % VECTOR_WIDTH else 0.0
    tail_mask = load_vector(out)
    for j in range(points.n):
        store_vector(out + j * VECTOR_WIDTH, broadcast(0.0))
    for lane in range(0, row_count, 2):
        copy_centered_row(rows, begin + lane, two_rows)
        copy_centered_row(rows, begin + min(lane + 1, row_count - 1), two_rows + d)
        for j in range(0, points.n, 2):
            tile = compute_wide_tile(two_rows, points.values + j * d, d, tail_mask)
            distances = out + (j * VECTOR_WIDTH + lane)
            distances[0] = reduce_sum(tile.v0)
            distances[1] = reduce_sum(tile.v1)
            distances[VECTOR_WIDTH] = reduce_sum(tile.v2)
            distances[VECTOR_WIDTH + 1] = reduce_sum(tile.v3)
