"""The micro-tile of the distance kernels: one panel against four points, held in registers."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    IS_FLOAT64,
    NAN,
    VECTOR_WIDTH,
    Reals,
    Vector,
    broadcast,
    compute_less_mask,
    fma,
    load_vector,
    minimum,
    select_where_less,
)
from fastmix._kernels.panels import RowSelection, get_row_index

# |x|² - 2 x·y + |y|² needs half the operations of |x - y|². From this column count, the saving
# exceeds the cost of the check for cancellation.
MIN_DOT_PRODUCT_COLUMNS = 24


class PackedPoints(NamedTuple):
    """Row-major points minus the panels' origin, padded with NaN rows to a multiple of four."""

    values: Reals  # (n, d)
    squared_norms: Reals  # (n,)
    n: int
    d: int


class MicroTile(NamedTuple):
    """One Vector per point, with one lane per row of the panel."""

    v0: Vector
    v1: Vector
    v2: Vector
    v3: Vector


def pack_points(rows: RowSelection, begin: int, count: int, scratch: Reals) -> PackedPoints:
    """Copy `count` rows from `begin` into `scratch`, which holds (count + 3) * (d + 1) reals."""
    d = rows.d
    padded_count = (count + 3) // 4 * 4
    squared_norms = scratch + padded_count * d
    for i in range(count):
        source = rows.X + get_row_index(rows, begin + i) * d
        for column in range(d):
            scratch[i * d + column] = source[column] - rows.origin[column]
        squared_norms[i] = 0.0
    for i in range(count * d, padded_count * d):
        scratch[i] = NAN
    for i in range(count, padded_count):
        squared_norms[i] = NAN
    if d >= MIN_DOT_PRODUCT_COLUMNS:
        for i in range(count):
            squared_norm = 0.0
            for column in range(d):
                squared_norm += scratch[i * d + column] * scratch[i * d + column]
            squared_norms[i] = squared_norm
    return PackedPoints(scratch, squared_norms, count, d)


def compute_panel_norms(panel: Reals, d: int) -> Vector:
    """Return the rows' squared norms if `compute_distance_tile` uses them, else zeros."""
    squared_norms = broadcast(0.0)
    if d >= MIN_DOT_PRODUCT_COLUMNS:
        for column in range(d):
            x = load_vector(panel + column * VECTOR_WIDTH)
            squared_norms = fma(x, x, squared_norms)
    return squared_norms


def add_square(x: Vector, accumulator: Vector) -> Vector:
    return fma(x, x, accumulator)


def compute_dot_product_tile(
    panel: Reals, four_rows: Reals, stride: int, n_columns: int
) -> MicroTile:
    """Return the dot products, over `n_columns`, of `panel` with four rows `stride` apart."""
    v0 = v1 = v2 = v3 = broadcast(0.0)
    for column in range(n_columns):
        x = load_vector(panel + column * VECTOR_WIDTH)
        v0 = fma(x, broadcast(four_rows[column]), v0)
        v1 = fma(x, broadcast(four_rows[stride + column]), v1)
        v2 = fma(x, broadcast(four_rows[2 * stride + column]), v2)
        v3 = fma(x, broadcast(four_rows[3 * stride + column]), v3)
    return MicroTile(v0, v1, v2, v3)


def compute_direct_distance_tile(panel: Reals, four_rows: Reals, d: int) -> MicroTile:
    """Return the squared distances from `panel` to four rows, as sums of squared differences."""
    v0 = v1 = v2 = v3 = broadcast(0.0)
    for column in range(d):
        x = load_vector(panel + column * VECTOR_WIDTH)
        v0 = add_square(x - broadcast(four_rows[column]), v0)
        v1 = add_square(x - broadcast(four_rows[d + column]), v1)
        v2 = add_square(x - broadcast(four_rows[2 * d + column]), v2)
        v3 = add_square(x - broadcast(four_rows[3 * d + column]), v3)
    return MicroTile(v0, v1, v2, v3)


def compute_distance_tile(
    panel: Reals, squared_norms: Vector, points: PackedPoints, j: int
) -> MicroTile:
    """Return the squared distances to points j to j + 3. Lanes are independent of each other."""
    d = points.d
    four_rows = points.values + j * d
    if d < MIN_DOT_PRODUCT_COLUMNS:
        return compute_direct_distance_tile(panel, four_rows, d)
    products = compute_dot_product_tile(panel, four_rows, d, d)
    v0 = fma(products.v0, broadcast(-2.0), squared_norms + broadcast(points.squared_norms[j]))
    v1 = fma(products.v1, broadcast(-2.0), squared_norms + broadcast(points.squared_norms[j + 1]))
    v2 = fma(products.v2, broadcast(-2.0), squared_norms + broadcast(points.squared_norms[j + 2]))
    v3 = fma(products.v3, broadcast(-2.0), squared_norms + broadcast(points.squared_norms[j + 3]))
    # Below this threshold, cancellation loses more than a quarter of the significant digits.
    threshold = squared_norms * broadcast(2e-4 if IS_FLOAT64 else 3e-2)
    if compute_less_mask(minimum(v3, minimum(v2, minimum(v1, v0))), threshold) == 0:
        return MicroTile(v0, v1, v2, v3)
    direct = compute_direct_distance_tile(panel, four_rows, d)
    return MicroTile(
        select_where_less(v0, threshold, direct.v0, v0),
        select_where_less(v1, threshold, direct.v1, v1),
        select_where_less(v2, threshold, direct.v2, v2),
        select_where_less(v3, threshold, direct.v3, v3),
    )
