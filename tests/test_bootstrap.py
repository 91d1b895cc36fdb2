"""`bootstrap` agrees with standard errors that are known in closed form."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastmix
from fastmix import GaussianMixture
from fastmix._estimators.bootstrap import match_components

TRUTH = fastmix.Mixture([0.7, 0.3], [[0, 0], [20, 0]], [1, 4])
X, LABELS = TRUTH.sample(1000, random_state=0)


def fit_model(rows=X, sample_weight=None, **options):
    model = GaussianMixture(2, **{"covariance_type": "full", "random_state": 0} | options)
    return model.fit(rows, sample_weight=sample_weight)


def test_standard_errors_of_separated_components():
    model = fit_model()
    result = model.bootstrap(X)
    counts, variances = np.bincount(LABELS)[:, None], model.covariances_.diagonal(0, 1, 2)
    weights, means, covariances = result.standard_errors
    assert_allclose(weights, np.sqrt(0.7 * 0.3 / len(X)), 0.15)
    assert_allclose(means, np.sqrt(variances / counts), 0.15)
    assert_allclose(covariances.diagonal(0, 1, 2), variances * np.sqrt(2 / counts), 0.25)
    lower, upper = result.confidence_interval(0.9).means
    assert_allclose(upper - lower, 2 * 1.645 * means, 0.15)
    assert_allclose((upper + lower) / 2, model.means_, atol=0.04)


def test_weights_count_as_repeated_rows(rng):
    counts = rng.multinomial(2000, np.full(40, 1 / 40))
    values = np.arange(40.0)[:, None]
    model = GaussianMixture(random_state=0).fit(values, sample_weight=counts)
    errors = model.bootstrap(values, 100, sample_weight=counts).standard_errors
    assert_allclose(errors.means.item(), np.sqrt(model.covariances_.item() / 2000), 0.2)


def test_result_does_not_depend_on_threads_or_source(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    model = fit_model(n_threads=1)
    means, expected = model.means_.copy(), model.bootstrap(X, 5).resamples
    assert_equal(model.set_params(n_threads=3).bootstrap(X, 5).resamples, expected)
    from_file = model.bootstrap(fastmix.read(tmp_path / "rows.npy"), 5)
    assert_allclose(from_file.resamples.means, expected.means)
    assert (model.bootstrap(X, 5, random_state=1).resamples.means != expected.means).all()
    assert_array_equal(model.means_, means)


def test_fixed_parameter_has_no_error_and_missing_values_are_accepted():
    rows = X.copy()
    rows[::5, 1] = np.nan
    model = fit_model(rows, means_init=TRUTH.means[::-1], fixed=["means"], noise=True)
    result = model.bootstrap(rows, 5)
    assert_allclose(result.standard_errors.means, 0, atol=1e-12)
    assert (result.standard_errors.weights > 0).all()
    assert_allclose(result.resamples.weights, [[0.3, 0.7]] * 5, atol=0.07)


def test_frame_lists_parameters_by_name():
    table = pd.DataFrame(X, columns=["a", "b"])
    result = fit_model(table).bootstrap(table, 5)
    frame = result.to_frame(0.5)
    assert len(frame) == 2 * (1 + 2 + 3)
    assert frame.loc[(1, "mean", "b", ""), "standard_error"] == result.standard_errors.means[1, 1]
    limits = frame.loc[(1, "covariance", "a", "b"), ["lower", "upper"]]
    assert_array_equal(limits, result.confidence_interval(0.5).covariances[:, 1, 0, 1])


@given(order=st.permutations(range(4)))
def test_components_with_equal_means_are_matched(order):
    weights, means = np.array([0.1, 0.2, 0.3, 0.4]), np.array([[0.0], [0.0], [0.0], [5.0]])
    variances = np.array([1.0, 9.0, 81.0, 1.0])
    refit = fastmix.Mixture(weights[order], means[order] + 0.1, 1.1 * variances[order])
    assert_array_equal(
        match_components(fastmix.Mixture(weights, means, variances), refit), np.argsort(order)
    )


def test_invalid_arguments_are_rejected():
    model = fit_model()
    with pytest.raises(fastmix.NotFittedError):
        GaussianMixture().bootstrap(X)
    with pytest.raises(ValueError, match="n_resamples"):
        model.bootstrap(X, 1)
    with pytest.raises(MemoryError, match="fewer resamples"):
        model.bootstrap(X, 10**13)
    with pytest.raises(ValueError, match="level"):
        model.bootstrap(X, 2).confidence_interval(95)
