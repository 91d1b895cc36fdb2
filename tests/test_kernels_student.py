"""Student-t components in the fused EM pass and in `Mixture`, against SciPy and plain formulas."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from fastmix import Mixture
from fastmix._compute.em_pass import ROUNDING_LOG_CUTOFF
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL, SCATTER_FULL, get_diagonals

TOLERANCES = {"float32": 3e-4, "float64": 1e-9}
# (n, d, k), on both sides of the sizes of vectors, batches and cache blocks
SHAPES = [(1, 1, 1), (7, 2, 3), (9, 3, 4), (17, 5, 5), (65, 8, 9), (130, 17, 2), (1100, 4, 3)]


def make_problem(rng, dtype, shape, covariance_type, separation, missing_fraction):
    n, d, k = shape
    weights, means, matrices = reference.make_random_parameters(
        rng, d, k, covariance_type, separation
    )
    matrices = reference.convert_to_sklearn_shape(matrices, covariance_type)
    mixture = Mixture(weights, means, matrices, degrees_of_freedom=2 * 30 ** rng.random(k))
    X = mixture.sample(n, rng)[0].astype(dtype)
    return mixture, reference.insert_missing_values(rng, X, missing_fraction)


def compute_reference_terms(mixture, X):
    """Return each component's log(weight * density) and Student weight for each row."""
    terms, student_weights = np.zeros((2, len(X), len(mixture.weights)))
    patterns, pattern_indices = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for j, (mean, matrix, degrees) in enumerate(
        zip(mixture.means, mixture.covariances, mixture.degrees_of_freedom, strict=True)
    ):
        for i, observed in enumerate(patterns):
            rows, scale = pattern_indices == i, matrix[observed][:, observed]
            z = X[rows][:, observed] - mean[observed]
            squared_distances = np.vecdot(z, z @ np.linalg.inv(scale))
            student_weights[rows, j] = (degrees + observed.sum()) / (degrees + squared_distances)
            if observed.any():
                terms[rows, j] = stats.multivariate_t.logpdf(z, None, scale, degrees)
    return terms + np.log(mixture.weights), student_weights


def check_pass(rng, mixture, X, scatter_type):
    tolerance, row_weights = TOLERANCES[X.dtype.name], rng.uniform(1, 3, len(X))
    terms, student_weights = compute_reference_terms(mixture, X.astype(float))
    log_density, posterior = special.logsumexp(terms, axis=1), special.softmax(terms, axis=1)
    assert_allclose(mixture.logpdf(X), log_density, tolerance, tolerance)
    assert_allclose(mixture.posterior(X), posterior, tolerance, tolerance)

    statistics = mixture.scorer.run_pass(
        X, row_weights, scatter_type, log_responsibility_cutoff=ROUNDING_LOG_CUTOFF
    )
    assert_allclose(statistics.log_likelihood, row_weights @ log_density, tolerance)
    assert_allclose(
        statistics.student_sums[0].sum(axis=1), row_weights @ posterior, tolerance, tolerance
    )
    imputed = 0
    for j, covariance in enumerate(mixture.covariances):
        gaussian = reference.MixtureParameters(np.ones(1), mixture.means[[j]], covariance[None])
        completed = reference.run_e_step(gaussian, X, row_weights * posterior[:, j])
        rows, weights = (
            completed.completed_rows[0],
            row_weights * posterior[:, j] * student_weights[:, j],
        )
        imputed += posterior[:, [j]] * rows
        z = rows - mixture.means[j]
        scatter = z.T * weights @ z + completed.missing_covariances[0]
        actual = statistics.recenter_scatter(mixture.means).scatter[j]
        expected = scatter if scatter_type == SCATTER_FULL else get_diagonals(scatter[None])[0]
        shift = statistics.counts[j] * (statistics.means[j] - mixture.means[j])
        assert_allclose(statistics.counts[j], weights.sum(), tolerance, tolerance)
        assert_allclose(shift, weights @ z, tolerance, tolerance * len(X))
        assert_allclose(actual, expected, tolerance, tolerance * len(X))
    assert_allclose(mixture.impute(X), imputed, tolerance, tolerance)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_pass_at_boundary_sizes(rng, dtype, covariance_type, missing_fraction):
    for shape in SHAPES:
        fraction = min(missing_fraction, 0.5 / shape[1])
        problem = make_problem(rng, dtype, shape, covariance_type, 2.0, fraction)
        check_pass(rng, *problem, SCATTER_FULL if covariance_type == "full" else SCATTER_DIAGONAL)


@pytest.mark.usefixtures("backend")
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 200), st.integers(1, 4), st.integers(1, 4)),
    covariance_type=st.sampled_from(["full", "diag"]),
    separation=st.sampled_from([1, 1e4]),
    missing_fraction=st.sampled_from([0, 0.5]),
    scatter_type=st.sampled_from([SCATTER_DIAGONAL, SCATTER_FULL]),
)
def test_pass_on_random_problems(
    seed, shape, covariance_type, separation, missing_fraction, scatter_type
):
    rng = np.random.default_rng(seed)
    problem = make_problem(rng, float, shape, covariance_type, separation, missing_fraction)
    check_pass(rng, *problem, scatter_type)


@pytest.mark.parametrize("degrees", [1e6, 1e12, 1e300])
def test_density_approaches_gaussian(dtype, degrees):
    X = np.linspace(-4, 4, 9, dtype=dtype)[:, None]
    log_density = Mixture([1], [[0]], [1], degrees_of_freedom=degrees).logpdf(X)
    assert_allclose(log_density, stats.norm.logpdf(X[:, 0]), atol=1e-4)


@pytest.mark.usefixtures("backend")
def test_log_density_of_distant_row_is_finite(dtype):
    X = np.array([[1e30 if dtype == np.float32 else 1e200]], dtype)
    assert -1e4 < Mixture([1], [[0]], [1e-6], degrees_of_freedom=0.5).logpdf(X)[0] < -50


@pytest.mark.parametrize("degrees", [0.5, 3, 200])
def test_single_component_matches_scipy_distributions(degrees):
    levels = np.array([0.9, 0.5, 0.05, 1e-3, 1e-9])
    univariate = Mixture([1], [[2]], [9], degrees_of_freedom=degrees)
    assert_allclose(univariate.ppf(levels), stats.t.ppf(levels, degrees, 2, 3), 1e-9)
    mixture, X = Mixture([1], np.zeros((1, 5)), [1], degrees_of_freedom=degrees), np.zeros((5, 5))
    X[:, 0] = np.sqrt(5 * stats.f.isf(levels, 5, degrees))
    assert_allclose(mixture.tail_probability(X), levels, 0.02)
    assert_allclose(mixture.separation().median_radii, X[1, 0], 0.03)


def test_separation_matches_numerical_integral():
    x = np.sinh(np.linspace(-12, 12, 20_001))
    expected = np.trapezoid(np.sqrt(stats.t.pdf(x, 2) * stats.t.pdf(x, 5, 8, 2)), x)
    mixture = Mixture([0.3, 0.7], [[0], [8]], [1, 4], degrees_of_freedom=[2, 5])
    X, labels = mixture.sample(20_000, 0)
    assert_allclose(mixture.separation().overlap[0, 1], expected, 0.02)
    assert np.mean(mixture.predict(X) != labels) < mixture.separation().error_bound


def test_conditional_variance_is_infinite_without_second_moment():
    mixture = Mixture([0.5, 0.5], [[0, 0], [1e9, 0]], [1, 1], degrees_of_freedom=[1e9, 1])
    assert mixture.predict_moments({0: [0.0, 1e9]})[1].tolist() == [[np.inf], [np.inf]]
