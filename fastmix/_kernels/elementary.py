"""Vectorized exp and log, with a relative error of 4e-14 in float64 and 3e-7 in float32."""

from fastmix._kernels.dialect import (
    IS_FLOAT64,
    Vector,
    broadcast,
    compute_power_of_two,
    extract_exponent,
    fma,
    select_where_less,
)

LN2 = 0.6931471805599453
SQRT2 = 1.4142135623730951


def evaluate_linear(x: Vector, intercept: float, slope: float) -> Vector:
    return fma(x, broadcast(slope), broadcast(intercept))


def compute_fractional_exp2(x: Vector) -> Vector:
    """Return 2 ** x for |x| <= 1/2, by a Chebyshev-economized Taylor series."""
    # Separate Horner chains for the even and odd terms, because one chain is latency-bound.
    square = x * x
    if IS_FLOAT64:
        even = evaluate_linear(square, 0.00015403455848056116, 1.325522588388635e-06)
        odd = evaluate_linear(square, 1.5252672922171308e-05, 1.020590594966105e-07)
        even = fma(even, square, broadcast(0.009618129159408056))
        odd = fma(odd, square, broadcast(0.001333355820079878))
        even = fma(even, square, broadcast(0.24022650695812972))
        odd = fma(odd, square, broadcast(0.05550410866465165))
    else:
        even = evaluate_linear(square, 0.24022348940946983, 0.00966637369320806)
        odd = evaluate_linear(square, 0.05550357104253053, 0.0013390867351353245)
    odd = fma(odd, square, broadcast(0.6931471805599462 if IS_FLOAT64 else 0.6931471880293425))
    return fma(odd, x, fma(even, square, broadcast(1.0)))


def compute_truncated_exp(x: Vector, cutoff: Vector) -> Vector:
    """Return exp(x) for `cutoff` < x <= 0, and zero at `cutoff`, which avoids slow denormals."""
    # Adding and subtracting 1.5 * 2 ** (mantissa bits) rounds to the nearest integer.
    rounding_shift = broadcast(6755399441055744.0 if IS_FLOAT64 else 12582912.0)
    exponent = x * broadcast(1.0 / LN2)
    integer_part = exponent + rounding_shift - rounding_shift
    scale = select_where_less(cutoff, x, compute_power_of_two(integer_part), broadcast(0.0))
    return scale * compute_fractional_exp2(exponent - integer_part)


def extract_nearest_exponent(x: Vector) -> Vector:
    """Return the e for which the mantissa x / 2 ** e lies between 1 / √2 and √2."""
    return extract_exponent(x * broadcast(SQRT2))


def compute_log(x: Vector) -> Vector:
    """Return log(x) for positive normal numbers."""
    exponent = extract_nearest_exponent(x)
    mantissa = x * compute_power_of_two(broadcast(0.0) - exponent)
    return evaluate_log_series(exponent, (mantissa - broadcast(1.0)) / (mantissa + broadcast(1.0)))


def evaluate_log_series(exponent: Vector, t: Vector) -> Vector:
    """Return log(m · 2 ** exponent), using log(m) = 2 atanh(t) with t = (m - 1) / (m + 1)."""
    t2 = t * t
    t4 = t2 * t2
    t8 = t4 * t4
    low_terms = fma(
        evaluate_linear(t2, 2.0 / 5.0, 2.0 / 7.0), t4, evaluate_linear(t2, 2.0, 2.0 / 3.0)
    )
    high_terms = broadcast(2.0 / 9.0)
    if IS_FLOAT64:
        high_terms = fma(
            evaluate_linear(t2, 2.0 / 13.0, 2.0 / 15.0),
            t4,
            evaluate_linear(t2, 2.0 / 9.0, 2.0 / 11.0),
        )
        high_terms = fma(evaluate_linear(t2, 2.0 / 17.0, 2.0 / 19.0), t8, high_terms)
    return fma(exponent, broadcast(LN2), fma(high_terms, t8, low_terms) * t)
