"""Calibrated tail probabilities."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmix
from fastmix import GaussianMixture, Mixture
from fastmix._distributions.tail_calibration import (
    decode_calibration,
    encode_calibration,
    score_as_complete,
)
from fastmix._fitting import calibration
from fastmix._fitting.calibration import (
    CovarianceComplexity,
    compute_held_out_log_densities,
    tabulate_quantiles,
)

LEVELS = np.array([0.05, 0.01, 0.001])


def fit_gaussian(X, is_spherical):
    covariance = X.var(axis=0).mean() if is_spherical else np.cov(X.T, bias=True)
    return Mixture([1], [X.mean(axis=0)], [covariance])


@pytest.mark.parametrize(("is_spherical", "parameter_count"), [(False, 6), (True, 1)])
def test_held_out_log_density_matches_refit(rng, monkeypatch, is_spherical, parameter_count):
    monkeypatch.setattr(calibration, "OPTIMISM_FACTOR", 1)
    X = rng.standard_t(3, (20, 3))
    scores = score_as_complete(fit_gaussian(X, is_spherical).scorer, X)
    freedom = CovarianceComplexity(parameter_count)
    expected = [fit_gaussian(np.delete(X, i, 0), is_spherical).logpdf(X[[i]])[0] for i in range(20)]
    assert_allclose(compute_held_out_log_densities(scores, np.array([20.0]), freedom, 3), expected)


@pytest.mark.parametrize("observed_count", [1, 3, 7])
def test_incomplete_rows_are_scored_at_the_same_tail_probability(observed_count):
    mixture = Mixture([0.3, 0.7], [[0] * 8, [900] * 8], [4, 9])
    X = np.full((len(LEVELS), 8), np.nan)
    X[:, :observed_count] = (
        2 * np.sqrt(stats.chi2.isf(LEVELS, observed_count) / observed_count)[:, None]
    )
    deviances = score_as_complete(mixture.scorer, X).deviances
    assert_allclose(np.log(stats.chi2.sf(deviances, 8)), np.log(LEVELS), atol=0.5)


def test_quantile_table_matches_distribution_function(rng):
    values, counts = -rng.exponential(size=5000), rng.integers(1, 9, 5000)
    queries = np.log([0.02, 0.1, 0.5, 0.9])
    for table in tabulate_quantiles(values, None), tabulate_quantiles(values, counts * 1.0):
        assert table.is_valid()
        assert_allclose(table.compute_log_probabilities(queries), queries, atol=0.2)
        extremes = table.compute_log_probabilities(-np.geomspace(5, 1e200, 50))
        assert (np.diff(extremes) < 0).all()


def test_tied_values_get_the_probability_of_all_their_ties():
    table = tabulate_quantiles(np.array([-9.0, -2.0, -1.0]), np.array([200.0, 1800.0, 8000.0]))
    log_probabilities = table.compute_log_probabilities(np.array([-9.00001, -2.00001, -1.0]))
    assert_allclose(np.exp(log_probabilities), [0.02, 0.2, 1], rtol=0.02)


def draw_skewed_rows(rng, row_count, missing_fraction=0.0):
    """Return two heavy-tailed clusters, with a zero-inflated column and a count column."""
    X = rng.standard_t(4, (row_count, 4)) + 8 * (rng.random((row_count, 1)) < 0.3)
    X[:, 2] = np.where(rng.random(row_count) < 0.4, 0, rng.lognormal(size=row_count))
    X[:, 3] = rng.poisson(0.5, row_count)
    X[:, 1:][rng.random((row_count, 3)) < missing_fraction] = np.nan
    return X


def assert_calibrated(model, X):
    rates = (model.tail_probability(X)[:, None] < LEVELS).mean(axis=0)
    assert rates[0] > LEVELS[0] / 2
    assert (rates < 2 * LEVELS).all()


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize(
    "options", [{}, {"noise": True}, {"covariance_type": "tied"}, {"reg_covar": 1e-3}], ids=str
)
def test_false_alarm_rate_holds_on_new_rows(rng, options, missing_fraction):
    X, new_rows = np.split(draw_skewed_rows(rng, 22_000, missing_fraction), [2000])
    assert_calibrated(GaussianMixture(5, random_state=0, **options).fit(X), new_rows)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_false_alarm_rate_holds_for_student_mixture(rng, missing_fraction):
    X, new_rows = np.split(draw_skewed_rows(rng, 22_000, missing_fraction), [2000])
    assert_calibrated(fastmix.StudentMixture(3, random_state=0).fit(X), new_rows)


def test_false_alarm_rate_holds_for_weighted_rows(rng, dtype):
    X, new_rows = np.split(draw_skewed_rows(rng, 26_000).astype(dtype), [6000])
    is_oversampled = abs(X[:, 1]) > 2
    is_kept = is_oversampled | (rng.random(len(X)) < 0.25)
    weights = np.where(is_oversampled, 1e200, 4e200)[is_kept]
    model = GaussianMixture(4, random_state=0).fit(X[is_kept], sample_weight=weights)
    assert_calibrated(model, new_rows)


def test_false_alarm_rate_holds_for_a_large_source_and_a_stream(rng, monkeypatch):
    monkeypatch.setattr(calibration, "SOURCE_FRACTION", 0.5)
    X, new_rows = np.split(draw_skewed_rows(rng, 80_000), 2)
    assert_calibrated(GaussianMixture(3, random_state=0).fit(X), new_rows)
    model = GaussianMixture(3, random_state=0)
    for batch in np.split(X, 5):
        model.partial_fit(batch)
    assert_calibrated(model, new_rows)


def test_extreme_rows_keep_their_order(rng):
    X = rng.normal(size=(1000, 2)) + 20 * (np.arange(1000) % 2)[:, None]
    model = GaussianMixture(2, random_state=0).fit(X)
    assert (np.diff(model.tail_probability(-np.geomspace([3, 3], 1e20, 30))) < 0).all()
    assert model.tail_probability([[10, 10]]) < 0.001  # Between the clusters
    assert model.tail_probability([[np.nan, np.nan]]) == 1


@pytest.mark.parametrize("row_count", [1, 2, 3, 10])
def test_tiny_fits_give_ordered_probabilities(rng, row_count):
    X = rng.normal(size=(row_count, 2))
    model = GaussianMixture(min(row_count, 2), random_state=0).fit(X)
    near, far = pickle.loads(pickle.dumps(model)).tail_probability([X[0], [1e4, 1e4]])
    assert 0 < far < near <= 1


def test_calibration_is_saved_without_rows(rng, tmp_path):
    X = draw_skewed_rows(rng, 500)
    model = GaussianMixture(3, random_state=0).fit(X)
    pickled = pickle.dumps(model)
    assert not any(value.tobytes() in pickled for value in X[:, 0])
    model.save(tmp_path / "model.npz")
    for restored in pickle.loads(pickled), fastmix.load(tmp_path / "model.npz"):
        assert_array_equal(restored.tail_probability(X), model.tail_probability(X))
    fields = encode_calibration(model._tail_calibration)
    fields["tables"][0][0] = fields["tables"][0][0][1:]
    with pytest.raises(ValueError, match="table of tail probabilities is invalid"):
        decode_calibration(fields, is_trusted=False)


def test_fit_from_initial_parameters_is_model_based(rng):
    X = draw_skewed_rows(rng, 500)
    model = GaussianMixture(2, means_init=X[:2], random_state=0).fit(X)
    assert_array_equal(model.tail_probability(X), model.mixture_.tail_probability(X))
