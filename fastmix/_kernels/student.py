"""Student-t components: their terms, and the row weights and sums of their M-step.

With squared Mahalanobis distance δ in c observed columns and ν degrees of freedom, let
y = 1 + δ / ν. The term is the log-normalizer minus (ν + c) / 2 · log(y), and the moments weight
the row by its expected precision scale, (1 + c / ν) / y.
"""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Doubles,
    Reals,
    Vector,
    broadcast,
    compute_power_of_two,
    fma,
    load_vector,
    minimum,
    reduce_sum,
    store_vector,
)
from fastmix._kernels.elementary import evaluate_log_series, extract_nearest_exponent
from fastmix._kernels.panels import Panels

FAMILY_GAUSSIAN = 0
FAMILY_STUDENT = 1

# Per component, with responsibility r and b = 1 - 1 / y: the sums of r, r log(y), r b and r b / y
STUDENT_SUM_COUNT = 4


class ComponentFamily(NamedTuple):
    """For FAMILY_STUDENT, `PackedComponents.log_normalizers` must be zero."""

    code: int
    inverse_degrees: Doubles  # (k,) 1 / ν; zero for a Gaussian, such as a background layer
    log_normalizers: Reals  # (k,)
    observed_count: int  # c, which is equal for all rows of a job


def compute_student_base(half_negative_norms: Vector, inverse_degrees: Vector) -> Vector:
    """Return y from -δ / 2, limited to the range of `compute_log`."""
    base = fma(half_negative_norms, inverse_degrees * broadcast(-2.0), broadcast(1.0))
    return minimum(base, broadcast(MAX_REAL * 0.01))


def convert_to_student_terms(family: ComponentFamily, j: int, panels: Panels, bases: Reals) -> None:
    """Replace the values -δ / 2 of component `j` by terms. Store 1 / y and log(y) in `bases`."""
    terms = panels.responsibilities + j * panels.component_stride
    inverse_degrees = family.inverse_degrees[j]
    log_normalizer = broadcast(family.log_normalizers[j])
    out = bases + 2 * j * panels.n * VECTOR_WIDTH
    length = panels.n * VECTOR_WIDTH
    if inverse_degrees == 0.0:
        for i in range(0, length, VECTOR_WIDTH):
            store_vector(terms + i, load_vector(terms + i) + log_normalizer)
            store_vector(out + 2 * i, broadcast(1.0))
            store_vector(out + (2 * i + VECTOR_WIDTH), broadcast(0.0))
        return
    # This is `compute_log` in two loops, because one is latency-bound, with a shared division.
    for i in range(0, length, VECTOR_WIDTH):
        base = compute_student_base(load_vector(terms + i), broadcast(inverse_degrees))
        exponent = extract_nearest_exponent(base)
        mantissa = base * compute_power_of_two(broadcast(0.0) - exponent)
        denominator = mantissa + broadcast(1.0)
        reciprocal = broadcast(1.0) / (denominator * base)
        store_vector(out + 2 * i, reciprocal * denominator)
        store_vector(out + (2 * i + VECTOR_WIDTH), (mantissa - broadcast(1.0)) * base * reciprocal)
        store_vector(terms + i, exponent)
    slope = broadcast(-0.5 * (1.0 / inverse_degrees + family.observed_count))
    for i in range(0, length, VECTOR_WIDTH):
        target = out + (2 * i + VECTOR_WIDTH)
        log_base = evaluate_log_series(load_vector(terms + i), load_vector(target))
        store_vector(target, log_base)
        store_vector(terms + i, fma(log_base, slope, log_normalizer))


def apply_student_weights(
    family: ComponentFamily, k: int, panels: Panels, bases: Reals, sums: Doubles
) -> None:
    """Add the responsibilities to `sums`, and then multiply them by the rows' Student weights."""
    for j in range(k):
        max_weight = broadcast(1.0 + family.observed_count * family.inverse_degrees[j])
        sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
        for panel_index in range(panels.n):
            offset = j * panels.component_stride + panel_index * VECTOR_WIDTH
            source = bases + 2 * (j * panels.n + panel_index) * VECTOR_WIDTH
            responsibility = load_vector(panels.responsibilities + offset)
            inverse_base = load_vector(source)
            complement = responsibility * (broadcast(1.0) - inverse_base)
            sum0 += responsibility
            sum1 = fma(responsibility, load_vector(source + VECTOR_WIDTH), sum1)
            sum2 += complement
            sum3 = fma(complement, inverse_base, sum3)
            store_vector(
                panels.responsibilities + offset, responsibility * inverse_base * max_weight
            )
        sums[j] += reduce_sum(sum0)
        sums[k + j] += reduce_sum(sum1)
        sums[2 * k + j] += reduce_sum(sum2)
        sums[3 * k + j] += reduce_sum(sum3)
