"""The four public kernels against reference implementations, on both backends and dtypes."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import kernels

pytestmark = pytest.mark.usefixtures("backend")

# On both sides of the sizes of registers, micro-tiles and panels
SIZES = 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 64, 65, 130, 770
SHAPES = [
    (n, SIZES[(7 * i + shift) % len(SIZES)]) for shift in (0, 10) for i, n in enumerate(SIZES)
]
OFFSETS = {"float32": 2e4, "float64": 1.7e9}
TOLERANCES = {"float32": 2e-5, "float64": 1e-12}

parametrize_column_count = pytest.mark.parametrize("d", [2, 9, 40])
# A small integer range gives ties, duplicate rows and exact squared distances.
integer_matrices = arrays(
    int,
    st.tuples(st.integers(1, 70), st.integers(1, 40)),
    elements=st.integers(-3, 3),
)


def make_normal_rows(rng, n, d, dtype, offset=0.0):
    return (rng.standard_normal((n, d)) + offset).astype(dtype)


def check_pairwise(X, Y=None):
    actual = kernels.pairwise_sq_distances(X, Y)
    assert actual.dtype == X.dtype
    expected = reference.compute_squared_distances(X, X if Y is None else Y)
    assert_allclose(actual, expected, rtol=TOLERANCES[X.dtype.name], err_msg=str(X.shape))


def check_ball(X, m):
    row, radius = kernels.smallest_ball(X, m)
    radii = reference.compute_ball_radii(X, m)
    message = f"{X.shape}, m={m}"
    assert_allclose([radius, radii[row]], radii.min(), TOLERANCES[X.dtype.name], err_msg=message)


def check_annuli(X, center, start, step, count):
    """A row within rounding error of an edge may be counted in either annulus."""
    actual = kernels.annulus_counts(X, center, start=start, step=step, count=count)
    sorted_distances, edges = (
        np.sort(reference.compute_distances(X, center)),
        start + step * np.arange(count + 1),
    )
    tolerance = abs(edges) * TOLERANCES[X.dtype.name] / 10
    min_counts, max_counts = (
        np.searchsorted(sorted_distances, edges + side * tolerance, "right") for side in (-1, 1)
    )
    assert (min_counts[1:] - max_counts[:-1] <= actual).all(), X.shape
    assert (actual <= max_counts[1:] - min_counts[:-1]).all(), X.shape


def check_variance(X):
    variance, direction = kernels.max_variance(X)
    directional_variance = direction @ reference.compute_covariance(X) @ direction
    assert_allclose(
        [variance, directional_variance],
        reference.compute_max_variance(X),
        1e-3,
        err_msg=str(X.shape),
    )
    assert_allclose(np.linalg.norm(direction), 1)


def test_pairwise_at_boundary_sizes(rng, dtype):
    for i, (n, d) in enumerate(SHAPES):
        X = make_normal_rows(rng, n, d, dtype)
        check_pairwise(X)
        check_pairwise(X, make_normal_rows(rng, SIZES[5 * i % len(SIZES)], d, dtype))


@parametrize_column_count
def test_pairwise_in_many_tasks(rng, dtype, d):
    check_pairwise(make_normal_rows(rng, 1031, d, dtype), make_normal_rows(rng, 1543, d, dtype))


@parametrize_column_count
def test_pairwise_of_close_rows_in_distant_clusters(rng, dtype, d):
    X = make_normal_rows(rng, 131, d, dtype, OFFSETS[dtype.name] * rng.integers(1, 4, (131, 1)))
    check_pairwise(np.r_[X, X[:9]])


def test_pairwise_of_mixed_dtypes_uses_float64(rng):
    check_pairwise(make_normal_rows(rng, 9, 5, np.float64), make_normal_rows(rng, 7, 5, np.float32))


@given(X=integer_matrices)
def test_pairwise_is_exact_on_integers(dtype, X):
    assert_array_equal(
        kernels.pairwise_sq_distances(X.astype(dtype)), reference.compute_squared_distances(X, X)
    )


def test_ball_at_boundary_sizes(rng, dtype):
    for n, d in SHAPES:
        X = make_normal_rows(rng, n, d, dtype)
        for m in {1, min(2, n), n // 3 + 1, n}:
            check_ball(X, m)


@parametrize_column_count
def test_ball_in_many_tasks_with_large_offset(rng, dtype, d):
    check_ball(
        make_normal_rows(rng, 2053, d, dtype, OFFSETS[dtype.name] * rng.integers(1, 3, (2053, 1))),
        99,
    )


@pytest.mark.parametrize("separation", [0, 300, 1e7])
def test_ball_with_float32_candidate_pruning(rng, separation):
    """The smallest radii of the two clusters differ by less than float32 resolution."""
    cluster = rng.standard_normal((2201, 3))
    check_ball(np.r_[cluster * (1 + 1e-8), cluster + separation] + 1e3, 99)


@given(X=integer_matrices, data=st.data())
def test_ball_ties_resolve_to_lowest_index(dtype, X, data):
    m = data.draw(st.integers(1, len(X)))
    radii = reference.compute_ball_radii(X, m)
    assert kernels.smallest_ball(X.astype(dtype), m) == (radii.argmin(), radii.min())


def test_annuli_at_boundary_sizes(rng, dtype):
    for i, (n, d) in enumerate(SHAPES):
        X, count = make_normal_rows(rng, n, d, dtype), SIZES[3 * i % len(SIZES)]
        check_annuli(X, X[-1], d**0.5, 0.7 * d**0.5 / count, count)
        check_annuli(X, rng.standard_normal(d), -1.0, 3 * d**0.5 / count, count)


@parametrize_column_count
def test_annuli_in_many_tasks_with_large_offset(rng, dtype, d):
    X = make_normal_rows(rng, 100_003, d, dtype, OFFSETS[dtype.name])
    check_annuli(X, X[5], 0.5, 0.1, 100)
    check_annuli(X, X.mean(axis=0, dtype=float), 0.5, 0.1, 100)


@given(X=integer_matrices, start=st.integers(-2, 5), step=st.sampled_from([0.25, 1.0, 3.0]))
def test_annuli_include_outer_edge_and_exclude_inner_edge(dtype, X, start, step):
    actual = kernels.annulus_counts(X.astype(dtype), X[0], start=start, step=step, count=20)
    assert_array_equal(actual, reference.count_rows_in_annuli(X, X[0], start, step, 20))


def test_variance_at_boundary_sizes(rng, dtype):
    for n, d in SHAPES:
        check_variance(make_normal_rows(rng, n, d, dtype))


@pytest.mark.parametrize(("n", "d"), [(100_003, 3), (20_011, 33), (1501, 770)])
def test_variance_in_many_tasks_with_large_offset(rng, dtype, n, d):
    check_variance(make_normal_rows(rng, n, d, dtype, OFFSETS[dtype.name]))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_variance_when_squares_exceed_float32_range(rng, dtype, scale):
    for d in 5, 770:
        check_variance(make_normal_rows(rng, 40, d, dtype) * dtype.type(scale))


def test_variance_with_clustered_top_eigenvalues(rng, dtype):
    variances = np.r_[3.03, np.full(49, 3.0), rng.random(720)]
    for _ in range(4):
        X = np.diag(np.sqrt(rng.permutation(variances) * len(variances))).astype(dtype)
        assert_allclose(kernels.max_variance(np.r_[X, -X])[0], 3.03, 1e-3)


@given(X=integer_matrices)
def test_variance_with_repeated_and_zero_eigenvalues(dtype, X):
    check_variance(X.astype(dtype))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_balls_and_annuli_when_squares_exceed_float32_range(rng, dtype, scale):
    X = make_normal_rows(rng, 70, 5, dtype) * dtype.type(scale)
    check_ball(X, 9)
    check_annuli(X, X[0], 0.0, scale / 2, 12)


@pytest.mark.parametrize(("value", "description"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("d", [3, 770])
def test_error_locates_non_finite_value(rng, dtype, value, description, d):
    X = make_normal_rows(rng, 70, d, dtype)
    X[66, 2] = value
    for kernel_function in (
        kernels.pairwise_sq_distances,
        kernels.max_variance,
        lambda X: kernels.smallest_ball(X, 3),
        lambda X: kernels.annulus_counts(X, X[0], start=0, step=1, count=3),
    ):
        with pytest.raises(ValueError, match=f"{description} in row 66, column 2"):
            kernel_function(X)
