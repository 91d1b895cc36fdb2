"""`BayesianGaussianMixture`, with scikit-learn's class as the reference implementation."""

import copy
import inspect
import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import mixture
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import BayesianGaussianMixture
from fastmix._utils.progress import register_callback

COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
WEIGHT_PRIORS = "dirichlet_process", "dirichlet_distribution"
X, LABELS = fastmix.datasets.make_mixture(600, 3, 3, separation=8, random_state=0)

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
for_each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*does not inherit")
    for_each_sklearn_check = parametrize_with_checks([BayesianGaussianMixture()])


def fit_model(rows=X, sample_weight=None, **params):
    model = BayesianGaussianMixture(**{"n_components": 6, "random_state": 0} | params)
    return model.fit(rows, sample_weight=sample_weight)


def list_fitted_names(reference):
    return [name for name in vars(reference) if name.endswith("_")]


def create_equal_starts(rows, **params):
    """Return an estimator of each library, with the posterior of scikit-learn's initialization."""
    params = {"n_components": 5, "tol": 0, "reg_covar": 1e-3, "random_state": 0} | params
    reference = mixture.BayesianGaussianMixture(max_iter=0, init_params="k-means++", **params)
    reference.fit(rows).set_params(warm_start=True)
    model = BayesianGaussianMixture(warm_start=True, **params)
    for name in list_fitted_names(reference):
        setattr(model, name, copy.deepcopy(getattr(reference, name)))
    return model, reference


def assert_equal_fits(model, reference, rows, tolerance):
    for name in list_fitted_names(reference):
        actual, expected = getattr(model, name), getattr(reference, name)
        if name.startswith("lower_bound"):  # For "tied", scikit-learn's bounds have shape (1,).
            actual, expected = np.ravel(actual), np.ravel(expected)
        assert np.shape(actual) == np.shape(expected), name
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)
    for name in "score_samples", "predict_proba", "score", "predict":
        actual, expected = getattr(model, name)(rows), getattr(reference, name)(rows.astype(float))
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@for_each_sklearn_check
def test_estimator_checks(estimator, check):
    check(estimator)


def test_constructor_accepts_every_sklearn_parameter():
    expected = set(inspect.signature(mixture.BayesianGaussianMixture).parameters)
    assert set(BayesianGaussianMixture().get_params()) == expected | {"n_threads"}


@for_each_covariance_type
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_steps_equal_sklearn(backend, dtype, covariance_type, weight_prior):
    rows = X.astype(dtype)
    model, reference = create_equal_starts(
        rows.astype(float),
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
    )
    for step_count in 1, 1, 4:
        model.set_params(max_iter=step_count).fit(rows)
        reference.set_params(max_iter=step_count).fit(rows.astype(float))
        assert_equal_fits(model, reference, rows, 1e-8 if dtype == np.float64 else 2e-3)
    assert_array_equal(model.labels_, model.predict(rows))


@given(
    seed=st.integers(0, 1000),
    d=st.sampled_from([1, 2, 9]),
    k=st.sampled_from([1, 2, 7]),
    row_count=st.sampled_from([7, 17, 130]),
    covariance_type=st.sampled_from(COVARIANCE_TYPES),
    weight_prior=st.sampled_from(WEIGHT_PRIORS),
)
def test_steps_with_given_priors_equal_sklearn(
    seed, d, k, row_count, covariance_type, weight_prior
):
    rng = np.random.default_rng(seed)
    rows, variances = rng.normal(3, 2, (row_count, d)), rng.uniform(0.5, 2, d)
    vector_priors = {"diag": variances, "spherical": variances[0]}
    model, reference = create_equal_starts(
        rows,
        n_components=k,
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
        weight_concentration_prior=10 ** rng.uniform(-3, 3),
        mean_precision_prior=10 ** rng.uniform(-2, 1),
        mean_prior=rng.normal(size=d),
        degrees_of_freedom_prior=d - 1 + rng.uniform(0.1, 5),
        covariance_prior=vector_priors.get(covariance_type, np.diag(variances) + 0.3),
    )
    for estimator in model, reference:
        estimator.set_params(max_iter=3).fit(rows)
    assert_equal_fits(model, reference, rows, 1e-7)


def test_distant_rows_score_as_in_sklearn_when_weights_underflow():
    rows = np.r_[X[:, :1], X[:, :1] + 1000]
    model = fit_model(rows, weight_concentration_prior=1e-3)
    reference = model.to_sklearn()
    assert reference._estimate_log_weights().min() < -1000
    assert_equal_fits(model, reference, np.array([[1e4], [1e6]]), 1e-9)


@for_each_covariance_type
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("rows", [X, X[LABELS == 0]], ids=["three groups", "one group"])
def test_accelerated_fit_is_a_fixed_point_of_sklearn(covariance_type, weight_prior, rows):
    model = fit_model(
        rows,
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
        weight_concentration_prior=1e-3,
        tol=1e-8,
        reg_covar=0,
    )
    reference = model.to_sklearn()
    assert model.converged_
    assert_equal_fits(model, reference, rows, 1e-9)
    reference.set_params(warm_start=True, max_iter=1).fit(rows)
    assert_allclose(reference.lower_bound_, model.lower_bound_, rtol=0, atol=1e-5)


@for_each_covariance_type
@pytest.mark.parametrize("value_count", [2, 5])
def test_each_value_of_a_discrete_column_gets_a_component(rng, covariance_type, value_count):
    rows = rng.integers(value_count, size=(3000, 1)).astype(float)
    model = fit_model(rows, covariance_type=covariance_type)
    assert_allclose(np.sort(model.means_[:value_count, 0]), range(value_count), atol=0.01)


@for_each_covariance_type
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_imported_sklearn_model_scores_identically(tmp_path, covariance_type, weight_prior):
    reference = mixture.BayesianGaussianMixture(
        n_components=4,
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
        max_iter=3,
        random_state=0,
    ).fit(X)
    fastmix.from_sklearn(reference).save(tmp_path / "model.npz")
    assert_equal_fits(fastmix.load(tmp_path / "model.npz"), reference, X, 1e-9)


def test_offset_of_the_rows_changes_only_the_means():
    assert_allclose(fit_model(X + 1e9).covariances_, fit_model().covariances_, atol=1e-3)


@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_unneeded_components_get_no_weight(dtype, weight_prior, scale):
    model = fit_model((X * scale).astype(dtype), weight_concentration_prior_type=weight_prior)
    assert model.converged_
    expected = np.r_[np.sort(np.bincount(LABELS))[::-1] / len(X), 0, 0, 0]
    assert_allclose(model.weights_, expected, atol=0.01)


@for_each_covariance_type
@pytest.mark.parametrize("tol", [0, "auto"])
def test_lower_bound_rises_with_missing_values(rng, covariance_type, tol):
    rows = np.where(rng.random(X.shape) < 0.3, np.nan, X)
    model = fit_model(rows, covariance_type=covariance_type, tol=tol, max_iter=15, reg_covar=0)
    assert np.diff(model.lower_bounds_).min() > -1e-4
    assert_allclose(model.mean_prior_, X.mean(axis=0), atol=0.1 * X.std(axis=0).max())


def test_missing_values_are_integrated_out():
    model, grid = fit_model(X[:, :2]), np.linspace(-200, 200, 20_001)
    rows = np.c_[np.full(len(grid), X[0, 0]), grid]
    expected = special.logsumexp(model.score_samples(rows)) + np.log(grid[1] - grid[0])
    assert_allclose(model.score_samples([[X[0, 0], np.nan]]), expected, rtol=1e-8)


def test_mixture_is_the_plug_in_distribution():
    model = fit_model()
    parameters = zip(model.weights_, model.means_, model.covariances_, strict=True)
    density = sum(w * stats.multivariate_normal(mean, cov).pdf(X) for w, mean, cov in parameters)
    assert_allclose(model.mixture_.logpdf(X), np.log(density))
    assert model.score(X) < np.log(density).mean()


def test_integer_weights_equal_repeated_rows(rng):
    weights = rng.integers(0, 4, len(X))
    weighted, repeated = fit_model(X, weights), fit_model(X.repeat(weights, axis=0))
    assert_allclose(weighted.mean_precision_, repeated.mean_precision_)
    assert_allclose(weighted.lower_bound_, repeated.lower_bound_)
    weighted.set_params(warm_start=True, reg_covar=1e-6).fit(X, sample_weight=weights)
    assert_allclose(weighted.mean_precision_.sum(), weights.sum() + 6)


@pytest.mark.parametrize("scale", [1e-30, 0.5, 1e30])
def test_scale_of_fractional_weights_has_no_effect(rng, scale):
    weights = rng.uniform(0.5, 2, len(X))
    assert_allclose(fit_model(X, weights * scale).lower_bound_, fit_model(X, weights).lower_bound_)


def test_repeated_rows_count_as_in_sklearn():
    rows = X[:, :1].round().repeat(3, axis=0)
    model, reference = create_equal_starts(rows)
    for estimator in model, reference:
        estimator.set_params(max_iter=2).fit(rows)
    assert_equal_fits(model, reference, rows, 1e-8)


def test_files_dask_and_threads_give_the_same_fit(tmp_path):
    expected = fit_model(n_threads=1)
    assert_array_equal(fit_model(n_threads=2).covariances_, expected.covariances_)
    pd.DataFrame(X, columns=list("abc")).to_parquet(path := tmp_path / "rows.parquet")
    for source in fastmix.read(path), da.from_array(X, chunks=(250, 3)):
        model = fit_model(source)
        assert_allclose(model.means_, expected.means_, atol=1e-6)
        assert_allclose(model.score(source), expected.score(X))


@for_each_covariance_type
@pytest.mark.parametrize("weight_prior", WEIGHT_PRIORS)
def test_saved_model_scores_identically(tmp_path, covariance_type, weight_prior):
    model = fit_model(
        covariance_type=covariance_type,
        weight_concentration_prior_type=weight_prior,
        weight_concentration_prior=1e-200,
    )
    expected = model.score_samples(X)
    model.save(tmp_path / "model.npz")
    for restored in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.score_samples(X), expected)
        assert_array_equal(restored.covariance_prior_, model.covariance_prior_)


@pytest.mark.parametrize("value", [np.ones(5), -np.ones(6), np.full(6, np.nan), "text"])
def test_invalid_stored_posterior_is_rejected(tmp_path, value):
    model = fit_model()
    model.mean_precision_ = value
    model.save(tmp_path / "model.npz")
    with pytest.raises(fastmix.ModelFileError, match="mean_precision_"):
        fastmix.load(tmp_path / "model.npz")


def test_snapshot_resumes_the_iteration():
    snapshots = []

    def record_snapshot(event):
        if event.stage == "em":
            snapshots.append(event.snapshot())

    with register_callback(record_snapshot):
        expected = fit_model(X[:, :1], tol=0, max_iter=5)
    resumed = snapshots[1].set_params(warm_start=True, max_iter=3).fit(X[:, :1])
    assert_allclose(resumed.lower_bounds_, expected.lower_bounds_[2:])


def test_warm_start_calibrates_the_tails(rng):
    rows = rng.laplace(size=(2000, 2))
    model = fit_model(rows, n_components=1, warm_start=True).fit(rows)
    assert np.mean(model.tail_probability(rows) < 0.005) < 0.012


def test_assigned_weights_discard_the_posterior():
    model = fit_model()
    expected = model.score(X)
    model.means_ += 1
    assert_allclose(model.score(X + 1), expected)
    model.weights_ = np.full(6, 1 / 6)
    assert_allclose(model.score_samples(X), model.mixture_.logpdf(X))
    assert not hasattr(model, "weight_concentration_")


@for_each_covariance_type
@pytest.mark.parametrize("column", [np.full(len(X), 7.1), X[:, 0] * 1e6], ids=["constant", "copy"])
def test_redundant_column_gives_a_valid_fit(covariance_type, column):
    rows = np.c_[X, column]
    model = fit_model(rows, covariance_type=covariance_type)
    assert np.isfinite(model.score(rows))
    assert len(set(model.labels_)) > 1


def test_summary_and_plot_describe_the_fit():
    model = fit_model()
    assert "The rows use 3 of 6 components." in " ".join(model.summary().split())
    assert model.plot(X).axes
    assert 0.02 < np.mean(model.tail_probability(X) < 0.05) < 0.08


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", "auto"),
        ("n_components", [1, 2]),
        ("n_components", 601),
        ("covariance_type", "auto"),
        ("weight_concentration_prior_type", "uniform"),
        ("weight_concentration_prior", 0),
        ("mean_precision_prior", np.nan),
        ("mean_prior", [0, 0]),
        ("degrees_of_freedom_prior", 2),
        ("covariance_prior", 1.0),
        ("covariance_prior", -np.eye(3)),
        ("tol", -1),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fit_model(**{name: value})
