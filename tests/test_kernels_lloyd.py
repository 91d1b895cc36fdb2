"""Lloyd's algorithm against the reference implementation, on both backends and dtypes."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import fastmix

pytestmark = pytest.mark.usefixtures("backend")

# (n, d, k), on both sides of the sizes of registers, micro-tiles and panels
SHAPES = [
    *[(1, 1, 1), (3, 2, 2), (4, 3, 3), (5, 4, 4), (7, 5, 5), (8, 7, 7), (9, 8, 8), (15, 9, 9)],
    *[(16, 15, 1), (17, 16, 15), (23, 17, 16), (24, 23, 17), (25, 24, 3), (31, 25, 23)],
    *[(32, 31, 24), (33, 32, 25), (63, 33, 31), (64, 63, 32), (65, 64, 33), (130, 65, 63)],
    *[(770, 1, 64), (770, 130, 65), (770, 3, 130), (130, 770, 5), (1540, 2, 770)],
    *[(17, 64, 1), (33, 65, 8), (35, 127, 15), (70, 256, 32), (70, 300, 33)],  # Wide rows
]
OFFSETS = {"float32": 2e4, "float64": 1.7e9}
TOLERANCES = {"float32": 2e-5, "float64": 1e-11}


def make_problem(rng, dtype, shape, separation=0.0, offset=0.0):
    """Return rows, and the first k of them as initial centers."""
    n, d, k = shape
    X = rng.standard_normal((n, d)) + separation * rng.standard_normal((k, d))[np.arange(n) % k]
    X = (X + offset).astype(dtype)
    return X, X[:k].astype(float)


def fit_kmeans(X, centers, iteration_count, sample_weight=None):
    model = fastmix.KMeans(len(centers), init=centers, max_iter=iteration_count, tol=0)
    return model.fit(X, sample_weight=sample_weight)


def check_outputs(model, X, sample_weight=None):
    """A row equidistant from two centers, within rounding error, may have either label."""
    tolerance, message = TOLERANCES[X.dtype.name], f"X is {X.shape}"
    squared_distances = reference.compute_squared_distances(X, model.cluster_centers_)
    min_squared_distances = squared_distances.min(axis=1)
    assert_allclose(
        squared_distances[np.arange(len(X)), model.labels_],
        min_squared_distances,
        tolerance,
        err_msg=message,
    )
    assert_array_equal(model.predict(X), model.labels_, message)
    expected_inertia = (
        min_squared_distances.sum()
        if sample_weight is None
        else min_squared_distances @ sample_weight
    )
    inertias = model.inertia_, -model.score(X, sample_weight=sample_weight)
    assert_allclose(inertias, expected_inertia, tolerance, tolerance, err_msg=message)
    assert_allclose(
        model.transform(X), np.sqrt(squared_distances), tolerance, tolerance, err_msg=message
    )


def check_iterations(X, centers, iteration_count, sample_weight=None):
    model, origin = fit_kmeans(X, centers, iteration_count, sample_weight), centers[0]
    expected = reference.run_lloyd(X - origin, centers - origin, iteration_count, sample_weight)
    tolerance = TOLERANCES[X.dtype.name] + 8 * np.spacing(abs(origin).max())
    actual = model.cluster_centers_ - origin
    assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"X is {X.shape}")
    check_outputs(model, X, sample_weight)


@pytest.mark.parametrize("iteration_count", [1, 4])
def test_iterations_at_boundary_sizes(rng, dtype, iteration_count):
    for shape in SHAPES:
        X, centers = make_problem(rng, dtype, shape)
        check_iterations(X, centers, iteration_count)
        check_iterations(X, centers, iteration_count, rng.uniform(1, 3, len(X)))


@pytest.mark.parametrize(
    "shape",
    [(3001, 2, 17), (2003, 9, 33), (1501, 40, 9), (2501, 37, 41), (4001, 3, 150), (901, 70, 40)],
    ids=str,
)
@pytest.mark.parametrize("separation", [0.0, 2.0])
def test_bounds_never_skip_a_label_change(rng, dtype, shape, separation):
    check_iterations(*make_problem(rng, dtype, shape, separation), 40)


@pytest.mark.parametrize("shape", [(100_003, 2, 9), (20_011, 17, 33), (5003, 130, 7)], ids=str)
def test_iterations_in_many_tasks_with_large_offset(rng, dtype, shape):
    X, centers = make_problem(rng, dtype, shape, 30.0, OFFSETS[dtype.name])
    weights = rng.uniform(1, 3, len(X))
    weights[len(centers) :: 7] = 0
    check_iterations(X, centers, 3, weights)


@pytest.mark.parametrize("d", [32, 35, 301])
def test_quantized_scan_defers_near_ties_to_exact_scan(rng, dtype, d):
    """The centers of each pair are closer than int16 resolution, and one row is all zeros."""
    paired_centers = np.repeat(rng.standard_normal((17, d)), 2, axis=0)
    X = np.r_[
        np.repeat(paired_centers, 30, axis=0) + rng.normal(0, 0.03, (1020, d)), np.zeros((1, d))
    ]
    X = X.astype(dtype)
    check_iterations(X, X[:-1:30].astype(float), 6)


@pytest.mark.parametrize("d", [2, 40])
def test_close_centers_in_distant_clusters(rng, dtype, d):
    """The dot-product form of a distance suffers cancellation here for any choice of origin."""
    X, _ = make_problem(rng, dtype, (2000, d, 1))
    X[::2] += OFFSETS[dtype.name] / 100
    model = fit_kmeans(X, X[:10], 20)
    distances = np.sqrt(reference.compute_squared_distances(X, model.cluster_centers_))
    assigned_distances = distances[np.arange(len(X)), model.labels_]
    assert_allclose(
        assigned_distances, distances.min(axis=1), atol=4 * d**0.5 * np.spacing(X.max())
    )


@given(
    X=arrays(int, st.tuples(st.integers(1, 70), st.integers(1, 40)), elements=st.integers(-3, 3)),
    k=st.integers(1, 20),
)
def test_ties_resolve_to_lowest_center_index(dtype, X, k):
    centers = np.unique(X, axis=0)[:k].astype(dtype)
    model = fit_kmeans(centers, centers, 1)
    assert_array_equal(
        model.predict(X.astype(dtype)), reference.compute_squared_distances(X, centers).argmin(1)
    )


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(40, 400), st.integers(1, 40), st.integers(1, 40)),
    separation=st.floats(0, 5),
)
def test_one_iteration_on_random_problems(dtype, seed, shape, separation):
    check_iterations(*make_problem(np.random.default_rng(seed), dtype, shape, separation), 1)
