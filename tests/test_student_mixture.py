"""`StudentMixture`: recovery of the parameters, and the interface of an estimator."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import reference
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import GaussianMixture, StudentMixture


def make_rows(n, d, k, degrees, separation=12):
    gaussian = fastmix.datasets.random_mixture(d, k, separation=separation, random_state=d)
    truth = fastmix.Mixture(
        gaussian.weights, gaussian.means, gaussian.covariances, degrees_of_freedom=degrees
    )
    return truth.sample(n, random_state=0)


X, LABELS = make_rows(900, 3, 2, 3)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*does not inherit")
    for_each_sklearn_check = parametrize_with_checks([StudentMixture()])


@for_each_sklearn_check
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("d", "k", "degrees"), [(1, 2, 1), (2, 4, 2), (8, 3, 5)])
@pytest.mark.parametrize("is_selected", [False, True])
def test_heavy_tailed_groups_are_recovered(dtype, d, k, degrees, is_selected):
    rows, labels = make_rows(4000, d, k, degrees, separation=40)
    model = StudentMixture("auto" if is_selected else k, random_state=0).fit(rows.astype(dtype))
    assert model.n_components_ == k
    assert adjusted_rand_score(labels, model.labels_) > 0.9
    assert_allclose(np.median(model.degrees_of_freedom_), degrees, 0.25)
    assert (np.diff(model.weights_) <= 0).all()
    assert min(model.selection_, key=model.selection_.get, default=None) == (
        k if is_selected else None
    )


def test_fit_of_gaussian_rows_matches_gaussian_mixture():
    rows = make_rows(6000, 4, 3, None)[0]
    student, gaussian = (
        cls("auto", random_state=0).fit(rows) for cls in (StudentMixture, GaussianMixture)
    )
    assert student.degrees_of_freedom_.min() > 30
    assert {2, 3, 4} <= student.selection_.keys()
    assert_allclose(student.means_, gaussian.means_, atol=0.01)
    assert_allclose(student.score(rows), gaussian.score(rows), atol=1e-3)


def test_fit_with_gross_outlier_matches_scipy(rng):
    x = np.append(rng.standard_normal(1000), 1e4)
    model = StudentMixture(covariance_type="full", reg_covar=0, tol=1e-12).fit(x[:, None])
    fitted = model.degrees_of_freedom_[0], model.means_.item(), model.covariances_.item() ** 0.5
    assert model.n_iter_ < 40
    assert_allclose(fitted, stats.t.fit(x, 5, loc=0, scale=1), 1e-3, 1e-3)


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_fit_is_a_local_maximum_of_the_likelihood(rng, covariance_type, missing_fraction):
    rows = reference.insert_missing_values(
        rng, make_rows(900, 3, 2, [2, 6], 5)[0], missing_fraction
    )
    model = StudentMixture(
        2, covariance_type=covariance_type, reg_covar=0, tol=1e-12, random_state=0
    )
    fitted = model.fit(rows).mixture_

    def compute_score(steps):
        scales, degrees = (
            fitted.covariances * np.exp(steps[0]),
            fitted.degrees_of_freedom * np.exp(steps[1:3]),
        )
        mixture = fastmix.Mixture(
            fitted.weights, fitted.means + steps[3:], scales, degrees_of_freedom=degrees
        )
        return mixture.logpdf(rows).mean()

    assert_allclose(optimize.approx_fprime(np.zeros(6), compute_score, 1e-6), 0, atol=1e-4)


def test_fixed_degrees_of_freedom_are_kept_and_not_counted():
    fixed = StudentMixture(2, degrees_of_freedom=3, covariance_type="full", random_state=0).fit(X)
    assert_array_equal(fixed.degrees_of_freedom_, [3, 3])
    assert_allclose(fixed.aic(X), -2 * len(X) * fixed.score(X) + 2 * 19)
    estimated = fixed.set_params(degrees_of_freedom="auto", warm_start=True).fit(X)
    assert_allclose(estimated.aic(X), -2 * len(X) * estimated.score(X) + 2 * 21)


@pytest.mark.parametrize("value", [0, -1, np.inf, np.nan, "fixed", None, [3, 4]])
def test_invalid_degrees_of_freedom_are_rejected(value):
    with pytest.raises(ValueError, match="degrees_of_freedom must be 'auto' or a finite number"):
        StudentMixture(degrees_of_freedom=value).fit(X)


def test_weights_files_and_dask_give_the_fit_of_the_array(rng, tmp_path):
    repeats = rng.integers(1, 4, len(X))
    rows = X.repeat(repeats, axis=0)
    np.save(tmp_path / "rows.npy", rows)
    expected = StudentMixture(2, random_state=0).fit(rows)
    for data, weights in (
        (X, repeats),
        (fastmix.read(tmp_path / "rows.npy"), None),
        (da.from_array(rows, (700, 3)), None),
    ):
        model = StudentMixture(2, random_state=0).fit(data, sample_weight=weights)
        assert_allclose(model.score_samples(X), expected.score_samples(X), 1e-6)


def test_result_is_independent_of_thread_count():
    rows = make_rows(30_000, 6, 3, 4)[0]
    first, second = (
        StudentMixture(3, random_state=0, n_threads=count).fit(rows) for count in (1, 3)
    )
    assert_array_equal(first.degrees_of_freedom_, second.degrees_of_freedom_)
    assert_array_equal(first.covariances_, second.covariances_)


@pytest.mark.parametrize("noise", [False, True])
def test_saved_and_pickled_models_score_equally(tmp_path, noise):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = StudentMixture(2, noise=noise, random_state=0).fit(frame)
    model.save(tmp_path / "model.npz")
    for restored in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert type(restored) is StudentMixture
        assert_array_equal(restored.evaluate(frame), model.evaluate(frame))
        assert restored.summary() == model.summary()
    assert model.summary().startswith("StudentMixture: 2 ")
    assert model.plot(frame, figure=Figure()).axes


def test_assigned_parameters_define_the_density():
    model = StudentMixture(covariance_type="spherical")
    model.weights_, model.means_, model.covariances_ = [1], [[2]], [9]
    with pytest.raises(fastmix.NotFittedError, match="degrees_of_freedom_"):
        model.score_samples([[0.0]])
    for degrees in 3, 7:
        model.degrees_of_freedom_ = [degrees]
        assert_allclose(model.score_samples([[0.0]]), stats.t.logpdf(0, degrees, 2, 3))


@pytest.mark.parametrize(
    "rows",
    [
        np.zeros((30, 2)),
        np.eye(3).repeat(10, axis=0),
        X[:3],
        np.c_[X[:60], X[:60], np.ones(60)],
        X[:100].round(),
    ],
    ids=["constant", "point_masses", "three_rows", "redundant_columns", "rounded"],
)
@pytest.mark.parametrize("n_components", [3, "auto"])
def test_degenerate_rows_give_a_finite_density(rows, n_components):
    model = StudentMixture(n_components, random_state=0).fit(rows)
    assert model.converged_ and n_components in ("auto", model.n_components_)
    assert np.isfinite(model.score_samples(rows)).all()
