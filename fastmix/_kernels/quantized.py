"""Lower bounds on squared distances from int16 dot products, which are twice as fast as float32.

Rows and points are scaled to the norm QUANTIZED_NORM and rounded, so no dot product overflows.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    INT16_PER_REAL,
    VECTOR_WIDTH,
    Reals,
    Vector,
    add_int16_products,
    broadcast,
    fma,
    load_vector,
    push_int16,
    reduce_int32_sums,
    store_vector,
)
from fastmix._kernels.micro_tile import MicroTile, PackedPoints

QUANTIZED_NORM = 32000.0


class QuantizedPoints(NamedTuple):
    """The int16 form of a PackedPoints."""

    int16_values: Reals  # (n, reals_per_point) with INT16_PER_REAL columns in each real, or None
    reals_per_point: int
    norms: Reals  # (n,) before scaling; not squared
    max_cosine_error: float  # Caused by quantization


def quantize_panel(panel: Reals, d: int, row_norms: Vector) -> None:
    """Convert a panel to int16 in place."""
    scales = broadcast(QUANTIZED_NORM) / row_norms
    for packed_column in range((d + INT16_PER_REAL - 1) // INT16_PER_REAL):
        packed = broadcast(0.0)
        for i in range(INT16_PER_REAL):
            # Padding repeats the last column, and is multiplied by zeros in the points.
            column = min(packed_column * INT16_PER_REAL + i, d - 1)
            packed = push_int16(packed, load_vector(panel + column * VECTOR_WIDTH) * scales)
        store_vector(panel + packed_column * VECTOR_WIDTH, packed)


def bound_distance_term(
    int32_sums: Vector, row_norms: Vector, points: PackedPoints, quantized: QuantizedPoints, j: int
) -> Vector:
    """Return a lower bound on |p|² - 2 x · p for point j, from its quantized dot products."""
    scale = -2.0 / (QUANTIZED_NORM * QUANTIZED_NORM)
    cosine_terms = fma(
        reduce_int32_sums(int32_sums),
        broadcast(scale),
        broadcast(-2.0 * quantized.max_cosine_error),
    )
    return fma(
        cosine_terms * row_norms, broadcast(quantized.norms[j]), broadcast(points.squared_norms[j])
    )


def bound_distance_tile(
    panel: Reals, row_norms: Vector, points: PackedPoints, quantized: QuantizedPoints, j: int
) -> MicroTile:
    """Return lower bounds on |x - p|² - |x|² for the panel's rows x and points p = j to j + 3."""
    stride = quantized.reals_per_point
    four_points = quantized.int16_values + j * stride
    v0 = v1 = v2 = v3 = broadcast(0.0)
    for packed_column in range(stride):
        x = load_vector(panel + packed_column * VECTOR_WIDTH)
        v0 = add_int16_products(v0, x, four_points + packed_column)
        v1 = add_int16_products(v1, x, four_points + (stride + packed_column))
        v2 = add_int16_products(v2, x, four_points + (2 * stride + packed_column))
        v3 = add_int16_products(v3, x, four_points + (3 * stride + packed_column))
    return MicroTile(
        bound_distance_term(v0, row_norms, points, quantized, j),
        bound_distance_term(v1, row_norms, points, quantized, j + 1),
        bound_distance_term(v2, row_norms, points, quantized, j + 2),
        bound_distance_term(v3, row_norms, points, quantized, j + 3),
    )
