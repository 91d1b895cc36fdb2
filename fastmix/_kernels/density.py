"""Gaussian log-densities of panels, and the softmax that turns them into responsibilities.

A *term* is log(weight * density) of one component at one row. Terms are written to
`Panels.responsibilities`, where `apply_softmax` converts them in place.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Ints,
    Reals,
    Vector,
    broadcast,
    fma,
    is_not_null,
    load_vector,
    maximum,
    minimum,
    store_vector,
)
from fastmix._kernels.elementary import compute_log, compute_truncated_exp
from fastmix._kernels.micro_tile import add_square, compute_dot_product_tile
from fastmix._kernels.panels import Panels

LOG_2PI = 1.8378770664093453


class PackedComponents(NamedTuple):
    """Weighted Gaussians, each whitened by a lower triangular factor or by per-column scales."""

    k: int
    means: Reals  # (k, d), minus the rows' origin
    log_normalizers: Reals  # (k,) the term at the mean
    factor_indices: Ints  # (k,) the index in `factors`, or -1 to use `scales`
    factors: Reals  # (n_factors, d, d)
    scales: Reals  # (k, d)
    centers: Reals  # (k, d) the means in the coordinates to which `scales` applies
    intercepts: Reals  # (k, d) -centers * scales, or None if its rounding error is too large
    is_tied: int  # If nonzero, factor 0 is applied once, about mean 0, before `scales`.


class SoftmaxResult(NamedTuple):
    log_density: Vector  # The log-sum-exp of the terms
    entropy: Vector  # Of the responsibilities


def center_column(panel: Reals, mean: Reals, column: int, centered: Reals) -> Vector:
    """Return one column of x - mean, and store it in the panel `centered`."""
    z = load_vector(panel + column * VECTOR_WIDTH) - broadcast(mean[column])
    store_vector(centered + column * VECTOR_WIDTH, z)
    return z


def add_whitened_column(
    y: Vector, column: int, out: Reals, write_out: bool, norms: Vector
) -> Vector:
    """Return `norms` + y². If `write_out`, also store `y` in the panel `out`."""
    if write_out:
        store_vector(out + column * VECTOR_WIDTH, y)
    return add_square(y, norms)


def whiten_panel(
    panel: Reals, mean: Reals, factor: Reals, d: int, centered: Reals, out: Reals, write_out: bool
) -> Vector:
    """Return the squared norm of y = factor · (x - mean), and store y in `out` if `write_out`.

    `centered` is scratch for one panel.
    """
    norms = broadcast(0.0)
    if d % 4 > 0:  # Process the d % 4 remainder rows at the top of `factor`, where they are short.
        z0 = center_column(panel, mean, 0, centered)
        norms = add_whitened_column(z0 * broadcast(factor[0]), 0, out, write_out, norms)
        if d % 4 > 1:
            z1 = center_column(panel, mean, 1, centered)
            y = fma(z1, broadcast(factor[d + 1]), z0 * broadcast(factor[d]))
            norms = add_whitened_column(y, 1, out, write_out, norms)
            if d % 4 > 2:
                y = fma(z1, broadcast(factor[2 * d + 1]), z0 * broadcast(factor[2 * d]))
                y = fma(center_column(panel, mean, 2, centered), broadcast(factor[2 * d + 2]), y)
                norms = add_whitened_column(y, 2, out, write_out, norms)
    for column in range(d % 4, d, 4):
        tile = compute_dot_product_tile(centered, factor + column * d, d, column)
        diagonal_block = factor + (column * d + column)
        z = center_column(panel, mean, column, centered)
        y0 = fma(z, broadcast(diagonal_block[0]), tile.v0)
        norms = add_whitened_column(y0, column, out, write_out, norms)
        y1 = fma(z, broadcast(diagonal_block[d]), tile.v1)
        y2 = fma(z, broadcast(diagonal_block[2 * d]), tile.v2)
        y3 = fma(z, broadcast(diagonal_block[3 * d]), tile.v3)
        z = center_column(panel, mean, column + 1, centered)
        y1 = fma(z, broadcast(diagonal_block[d + 1]), y1)
        norms = add_whitened_column(y1, column + 1, out, write_out, norms)
        y2 = fma(z, broadcast(diagonal_block[2 * d + 1]), y2)
        y3 = fma(z, broadcast(diagonal_block[3 * d + 1]), y3)
        z = center_column(panel, mean, column + 2, centered)
        y2 = fma(z, broadcast(diagonal_block[2 * d + 2]), y2)
        norms = add_whitened_column(y2, column + 2, out, write_out, norms)
        y3 = fma(z, broadcast(diagonal_block[3 * d + 2]), y3)
        z = center_column(panel, mean, column + 3, centered)
        y3 = fma(z, broadcast(diagonal_block[3 * d + 3]), y3)
        norms = add_whitened_column(y3, column + 3, out, write_out, norms)
    return norms


def compute_scaled_norms(panel: Reals, center: Reals, scales: Reals, d: int) -> Vector:
    """Return the squared norm of (x - center) * scales."""
    even = odd = broadcast(0.0)  # Two accumulators hide the latency of the additions.
    for column in range(0, d - 1, 2):
        z = load_vector(panel + column * VECTOR_WIDTH) - broadcast(center[column])
        even = add_square(z * broadcast(scales[column]), even)
        z = load_vector(panel + (column + 1) * VECTOR_WIDTH) - broadcast(center[column + 1])
        odd = add_square(z * broadcast(scales[column + 1]), odd)
    if d % 2:
        z = load_vector(panel + (d - 1) * VECTOR_WIDTH) - broadcast(center[d - 1])
        even = add_square(z * broadcast(scales[d - 1]), even)
    return even + odd


def write_term(target: Reals, squared_norms: Vector, log_normalizer: float) -> None:
    # The squared norm of a distant row can overflow, and its log-density must remain finite.
    clamped_norms = minimum(squared_norms, broadcast(MAX_REAL))
    store_vector(target, fma(clamped_norms, broadcast(-0.5), broadcast(log_normalizer)))


def write_terms(model: PackedComponents, j: int, panels: Panels, d: int, centered: Reals) -> None:
    """Write the terms of component `j`."""
    terms = panels.responsibilities + j * panels.component_stride
    log_normalizer = model.log_normalizers[j]
    if model.factor_indices[j] < 0:
        center = model.centers + j * d
        for panel_index in range(panels.n):
            panel = panels.values + panel_index * panels.stride
            norms = compute_scaled_norms(panel, center, model.scales + j * d, d)
            write_term(terms + panel_index * VECTOR_WIDTH, norms, log_normalizer)
    else:
        mean = model.means + j * d
        factor = model.factors + model.factor_indices[j] * d * d
        for panel_index in range(panels.n):
            panel = panels.values + panel_index * panels.stride
            norms = whiten_panel(panel, mean, factor, d, centered, centered, False)
            write_term(terms + panel_index * VECTOR_WIDTH, norms, log_normalizer)


def add_scaled_square(x: Vector, model: PackedComponents, offset: int, norms: Vector) -> Vector:
    y = fma(x, broadcast(model.scales[offset]), broadcast(model.intercepts[offset]))
    return add_square(y, norms)


def write_four_diagonal_terms(model: PackedComponents, j: int, panels: Panels, d: int) -> None:
    """Write the terms of the diagonal components j to j + 3, loading each column once."""
    for panel_index in range(panels.n):
        v0 = v1 = v2 = v3 = broadcast(0.0)
        for column in range(d):
            x = load_vector(panels.values + (panel_index * panels.stride + column * VECTOR_WIDTH))
            v0 = add_scaled_square(x, model, j * d + column, v0)
            v1 = add_scaled_square(x, model, (j + 1) * d + column, v1)
            v2 = add_scaled_square(x, model, (j + 2) * d + column, v2)
            v3 = add_scaled_square(x, model, (j + 3) * d + column, v3)
        terms = panels.responsibilities + (j * panels.component_stride + panel_index * VECTOR_WIDTH)
        write_term(terms, v0, model.log_normalizers[j])
        write_term(terms + panels.component_stride, v1, model.log_normalizers[j + 1])
        write_term(terms + 2 * panels.component_stride, v2, model.log_normalizers[j + 2])
        write_term(terms + 3 * panels.component_stride, v3, model.log_normalizers[j + 3])


def write_all_terms(model: PackedComponents, panels: Panels, d: int, centered: Reals) -> None:
    """Write the terms of every component, four at a time where they are diagonal."""
    for j in range(0, model.k, 4):
        factor_indices = model.factor_indices + j
        if (
            is_not_null(model.intercepts)
            and j + 4 <= model.k
            and max(factor_indices[0], factor_indices[1], factor_indices[2], factor_indices[3]) < 0
        ):
            write_four_diagonal_terms(model, j, panels, d)
        else:
            for component in range(j, min(j + 4, model.k)):
                write_terms(model, component, panels, d, centered)


def apply_softmax(
    terms: Reals, stride: int, k: int, cutoff: float, weights: Vector
) -> SoftmaxResult:
    """Replace `k` terms, `stride` apart, by their responsibilities times the rows' `weights`.

    A responsibility is zero if its term minus the row's maximum term is at most `cutoff`.
    """
    max_term = load_vector(terms)
    for j in range(1, k):
        max_term = maximum(load_vector(terms + j * stride), max_term)
    ratio_sum = weighted_log_sum = broadcast(0.0)
    for j in range(k):
        log_ratio = maximum(load_vector(terms + j * stride) - max_term, broadcast(cutoff))
        ratio = compute_truncated_exp(log_ratio, broadcast(cutoff))
        store_vector(terms + j * stride, ratio)
        ratio_sum += ratio
        weighted_log_sum = fma(ratio, log_ratio, weighted_log_sum)
    inverse_sum = broadcast(1.0) / ratio_sum
    for j in range(k):
        store_vector(terms + j * stride, load_vector(terms + j * stride) * (inverse_sum * weights))
    log_sum = compute_log(ratio_sum)
    return SoftmaxResult(max_term + log_sum, log_sum - weighted_log_sum * inverse_sum)
