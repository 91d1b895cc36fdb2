"""Tail probabilities of rows with missing values, and the kernels that compute them."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from fastmix import GaussianMixture, Mixture
from fastmix._compute.interpolation import interpolate_tables
from fastmix._compute.marginals import compute_marginal_log_densities

pytestmark = pytest.mark.usefixtures("backend")

# (draws, d, k), on both sides of the vector widths
SHAPES = [(1, 2, 1), (7, 3, 2), (9, 5, 7), (33, 9, 8), (65, 4, 9), (130, 17, 33), (70, 70, 65)]


def make_mixture(parameters, covariance_type):
    model = GaussianMixture(
        **parameters.get_init_arguments(covariance_type), max_iter=0, reg_covar=0
    )
    return model.fit(parameters.means).mixture_


def check_marginals(rng, shape, covariance_type):
    n, d, k = shape
    parameters = reference.make_random_parameters(rng, d, k, covariance_type, separation=2.0)
    missing_masks = rng.permuted(np.arange(d) < rng.integers(1, d, (6, 1)), axis=1)
    labels, directions = rng.integers(k, size=n), rng.standard_normal((n, d))
    squared_radii = rng.uniform(0.01, 30, n)
    scorer = make_mixture(parameters, covariance_type).scorer
    actual = compute_marginal_log_densities(
        scorer, missing_masks, labels, directions, lambda c: c * squared_radii
    )
    for pattern, log_densities in zip(missing_masks, actual, strict=True):
        observed = directions[:, ~pattern]
        matrices = parameters.covariances[:, ~pattern][..., ~pattern]
        squared_norms = np.vecdot(
            observed, np.linalg.solve(matrices[labels], observed[..., None])[..., 0]
        )
        scales = np.sqrt(observed.shape[1] * squared_radii / squared_norms)
        X = np.where(pattern, np.nan, parameters.means[labels] + scales[:, None] * directions)
        assert_allclose(log_densities, reference.run_e_step(parameters, X).log_density, 1e-6, 1e-6)


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
def test_marginal_densities_at_boundary_sizes(rng, covariance_type):
    for shape in SHAPES:
        check_marginals(rng, shape, covariance_type)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 80), st.integers(2, 12), st.integers(1, 20)),
    covariance_type=st.sampled_from(reference.COVARIANCE_TYPES),
)
def test_marginal_densities_on_random_problems(seed, shape, covariance_type):
    check_marginals(np.random.default_rng(seed), shape, covariance_type)


@pytest.mark.parametrize("table_size", [2, 3, 4, 17, 1000])
@pytest.mark.parametrize("n", [1, 15, 17, 20_003])
def test_interpolation_matches_numpy(rng, dtype, table_size, n):
    table_x, table_y = (
        np.sort(rng.standard_normal((3, table_size))),
        rng.standard_normal((3, table_size)),
    )
    values, table_indices = (2 * rng.standard_normal(n)).astype(dtype), rng.integers(3, size=n)
    expected = np.array([np.interp(values, *table) for table in zip(table_x, table_y, strict=True)])
    assert_allclose(
        interpolate_tables(table_x, table_y, values, table_indices),
        expected[table_indices, np.arange(n)],
        atol=1e-9,
    )
    assert_allclose(interpolate_tables(table_x[0], table_y[0], values), expected[0], atol=1e-9)


def test_interpolation_with_repeated_knots_and_out_of_range_values():
    table_x, values = np.array([0.0, 0, 1, 1]), np.array([-1e308, 0.5, 1e308])
    assert_allclose(interpolate_tables(table_x, np.arange(4.0), values), [0, 1.5, 3])


def test_single_gaussian_tail_is_chi_squared_in_observed_columns(rng, dtype):
    parameters = reference.make_random_parameters(rng, 14, 1)
    X = parameters.means + rng.uniform(0.5, 3, (900, 1)) * rng.standard_normal((900, 14))
    X = np.where(rng.random(X.shape) < rng.random((900, 1)), np.nan, X).astype(dtype)
    X = X[~np.isnan(X).all(axis=1)]
    at_mean = np.where(np.isnan(X), np.nan, parameters.means)
    squared_distances = 2 * np.subtract(
        *(reference.run_e_step(parameters, Y).log_density for Y in (at_mean, X))
    )
    expected = stats.chi2.sf(squared_distances, (~np.isnan(X)).sum(axis=1))
    actual = Mixture(*parameters).tail_probability(X)
    assert_allclose(actual[expected > 1e-12], expected[expected > 1e-12], 0.02)


@pytest.mark.parametrize("variance", [1, 1e-6, 1e-12, 1e-30])
def test_tail_is_independent_of_missing_column_variance(rng, variance):
    variances = [[1, 1, 1, 1], [1, 2, 1, variance]]
    mixture = Mixture([0.5, 0.5], [[0, 0, 0, 0], [1, 0, 0, -999]], variances)
    X = mixture.sample(300, rng)[0]
    expected = mixture.marginal([0, 1, 2]).tail_probability(X[:, :3])
    X[:, 3] = np.nan
    assert_allclose(mixture.tail_probability(X), expected, 0.2)


def test_tail_of_incomplete_row_is_independent_of_other_rows(rng):
    parameters = reference.make_random_parameters(rng, 12, 3, separation=2.0)
    X = reference.insert_missing_values(rng, parameters.sample_rows(rng, 1500)[0], 0.4)
    tail_probability = Mixture(*parameters).tail_probability
    assert_allclose(tail_probability(X)[::100], tail_probability(X[::100]))
