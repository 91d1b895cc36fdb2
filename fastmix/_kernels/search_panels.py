"""Operations on rows that a search task holds as panels, with one real for each row as a mask."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    broadcast,
    compute_less_mask,
    compute_scalar_sqrt,
    count_trailing_zeros,
    fma,
    load_vector,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.linear_algebra import compute_dot_product, copy_scaled, fill_doubles
from fastmix._kernels.micro_tile import (
    MicroTile,
    compute_direct_distance_tile,
    compute_dot_product_tile,
)
from fastmix._kernels.panels import RowSelection, load_weights, pack_panel

BALL_ROWS = 10  # The paper's ball holds a fraction of a component; a fixed count needs no w_min.
BALL_POWER_STEPS = 3


class PanelMatrix(NamedTuple):
    values: Reals
    weights: Reals  # Zero for the padding rows
    n: int
    padded_n: int  # The length of every array with one real for each row
    d: int


class PanelScratch(NamedTuple):
    points: Reals  # (4, d)
    outputs: Reals  # (4, padded_n)
    mask: Reals  # (padded_n,)
    indices: Ints  # (padded_n,)
    vectors: Doubles  # (3, d)
    radii: Doubles  # (BALL_ROWS,)


def pad_row_count(n: int) -> int:
    return (n + 63) // 64 * 64  # A multiple of every vector width


def count_panel_reals(n: int, d: int) -> int:
    """Return the scratch reals of a PanelMatrix and its PanelScratch."""
    return pad_row_count(n) * (d + 6) + 64 * (d + 8)


def pack_matrix(rows: RowSelection, weights: Doubles, buffer: Reals, offsets: Ints) -> PanelMatrix:
    padded_n = (rows.n + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH
    matrix = PanelMatrix(buffer + padded_n, buffer, rows.n, padded_n, rows.d)
    for i in range(0, rows.n, VECTOR_WIDTH):
        count = min(VECTOR_WIDTH, rows.n - i)
        store_vector(buffer + i, load_weights(weights, rows, i, count, buffer + i))
        pack_panel(rows, i, count, offsets, matrix.values + i * rows.d)
    return matrix


def get_panel_scratch(matrix: PanelMatrix, ints: Ints, doubles: Doubles) -> PanelScratch:
    outputs = matrix.values + matrix.padded_n * matrix.d
    mask = outputs + 4 * matrix.padded_n
    return PanelScratch(
        mask + matrix.padded_n, outputs, mask, ints, doubles, doubles + 3 * matrix.d
    )


def get_row_values(matrix: PanelMatrix, i: int) -> Reals:
    """Return the address of row i, whose values lie VECTOR_WIDTH apart."""
    return matrix.values + (i // VECTOR_WIDTH * VECTOR_WIDTH * matrix.d + i % VECTOR_WIDTH)


def copy_row(target: Reals, matrix: PanelMatrix, i: int) -> None:
    row = get_row_values(matrix, i)
    for a in range(matrix.d):
        target[a] = row[a * VECTOR_WIDTH]


def scale_columns(matrix: PanelMatrix, factors: Doubles) -> None:
    for i in range(0, matrix.n, VECTOR_WIDTH):
        for a in range(matrix.d):
            column = matrix.values + (i * matrix.d + a * VECTOR_WIDTH)
            store_vector(column, load_vector(column) * broadcast(factors[a]))


def store_tile(target: Reals, stride: int, tile: MicroTile) -> None:
    store_vector(target, tile.v0)
    store_vector(target + stride, tile.v1)
    store_vector(target + 2 * stride, tile.v2)
    store_vector(target + 3 * stride, tile.v3)


def write_distances(matrix: PanelMatrix, points: Reals, outputs: Reals) -> None:
    """Write each row's squared distances to four points."""
    for i in range(0, matrix.n, VECTOR_WIDTH):
        tile = compute_direct_distance_tile(matrix.values + i * matrix.d, points, matrix.d)
        store_tile(outputs + i, matrix.padded_n, tile)


def write_projections(matrix: PanelMatrix, directions: Reals, outputs: Reals) -> None:
    """Write each row's dot products with four directions."""
    d = matrix.d
    for i in range(0, matrix.n, VECTOR_WIDTH):
        tile = compute_dot_product_tile(matrix.values + i * d, directions, d, d)
        store_tile(outputs + i, matrix.padded_n, tile)


def sum_weighted_rows(matrix: PanelMatrix, factors: Reals, target: Doubles) -> None:
    """Set `target` (4, d) to four weighted sums of the rows, for `factors` (4, padded_n)."""
    d = matrix.d
    stride = matrix.padded_n
    for a in range(d):
        v0 = v1 = v2 = v3 = broadcast(0.0)
        for i in range(0, matrix.n, VECTOR_WIDTH):
            x = load_vector(matrix.values + (i * d + a * VECTOR_WIDTH))
            v0 = fma(x, load_vector(factors + i), v0)
            v1 = fma(x, load_vector(factors + (stride + i)), v1)
            v2 = fma(x, load_vector(factors + (2 * stride + i)), v2)
            v3 = fma(x, load_vector(factors + (3 * stride + i)), v3)
        target[a] = reduce_sum(v0)
        target[d + a] = reduce_sum(v1)
        target[2 * d + a] = reduce_sum(v2)
        target[3 * d + a] = reduce_sum(v3)


def find_nearest_rows(distances: Reals, n: int, count: int, radii: Doubles, rows: Ints) -> None:
    """Set `radii` to the `count` least of n `distances`, ascending, and `rows` to their indices."""
    fill_doubles(radii, MAX_REAL, count)
    for first in range(0, n, VECTOR_WIDTH):
        bits = compute_less_mask(load_vector(distances + first), broadcast(radii[count - 1]))
        while bits != 0:
            i = first + count_trailing_zeros(bits)
            bits &= bits - 1
            position = count - 1
            if i < n and distances[i] < radii[position]:
                while position > 0 and distances[i] < radii[position - 1]:
                    radii[position] = radii[position - 1]
                    rows[position] = rows[position - 1]
                    position -= 1
                radii[position] = distances[i]
                rows[position] = i


def find_balls(
    matrix: PanelMatrix,
    n_centers: int,
    size: int,
    radii: Doubles,
    members: Ints,
    scratch: PanelScratch,
) -> None:
    """Step 1 of the paper: find the ball of `size` rows about each of the first rows.

    Write the squared `radii` (n_centers,) and the `members` (n_centers, size).
    """
    for first in range(0, n_centers, 4):
        for i in range(4):
            copy_row(scratch.points + i * matrix.d, matrix, min(first + i, n_centers - 1))
        write_distances(matrix, scratch.points, scratch.outputs)
        for i in range(first, min(first + 4, n_centers)):
            distances = scratch.outputs + (i - first) * matrix.padded_n
            find_nearest_rows(distances, matrix.n, size, scratch.radii, members + i * size)
            radii[i] = scratch.radii[size - 1]


def estimate_max_variance(matrix: PanelMatrix, size: int, scratch: PanelScratch) -> float:
    """Return the largest variance of the rows `scratch.indices[:size]` about `scratch.points`."""
    d = matrix.d
    axis = scratch.vectors
    product = scratch.vectors + d
    offset = scratch.vectors + 2 * d
    variance = 0.0
    for step in range(BALL_POWER_STEPS):
        fill_doubles(product, 0.0, d)
        for member in range(size):
            row = get_row_values(matrix, scratch.indices[member])
            for a in range(d):
                offset[a] = row[a * VECTOR_WIDTH] - scratch.points[a]
            if step + member == 0:
                copy_scaled(axis, offset, 1.0, d)
            projection = compute_dot_product(offset, axis, d)
            for a in range(d):
                product[a] += projection * offset[a]
        norm = compute_scalar_sqrt(compute_dot_product(product, product, d)) + 1e-300
        variance = norm / (size - 1)
        copy_scaled(axis, product, 1.0 / norm, d)
    return variance


def grow_ball(matrix: PanelMatrix, first_size: int, margin: float, scratch: PanelScratch) -> int:
    """Steps 2 to 5, repeated: add the rows within `margin` times σ_max beyond the members' radius.

    The members are `scratch.indices[:size]`, and `scratch.mask` is 1 for each row that may still
    join. Return the final size. `scratch.outputs` holds the squared distances to the center.
    """
    d = matrix.d
    size = first_size
    previous_size = 0
    while size > 1 and size > previous_size + previous_size // 50:
        previous_size = size
        fill_doubles(scratch.vectors, 0.0, d)
        for member in range(size):
            row = get_row_values(matrix, scratch.indices[member])
            for a in range(d):
                scratch.vectors[a] += row[a * VECTOR_WIDTH]
        for i in range(4 * d):
            scratch.points[i] = scratch.vectors[i % d] / size
        write_distances(matrix, scratch.points, scratch.outputs)
        trace = 0.0
        for member in range(size):
            trace += scratch.outputs[scratch.indices[member]] / (size - 1)
        sampled_size = min(size, 128)  # Enough for an estimate of σ_max
        inflation = 1.0 + compute_scalar_sqrt(1.0 * d / sampled_size)  # Of σ_max, by sampling
        max_variance = estimate_max_variance(matrix, sampled_size, scratch)
        max_variance = max(max_variance - trace / d * (inflation * inflation - 1.0), trace / d)
        radius = compute_scalar_sqrt(trace * (size + 1) / size)
        radius += margin * compute_scalar_sqrt(max_variance)
        for i in range(matrix.n):
            if scratch.outputs[i] <= radius * radius and scratch.mask[i] > 0.0:
                scratch.mask[i] = 0.0
                scratch.indices[size] = i
                size += 1
    return size
