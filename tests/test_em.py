"""`GaussianMixture`: EM, sample weights, missing values, noise and information criteria."""

import numpy as np
import pytest
import reference
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr

from fastmix import ConvergenceWarning, GaussianMixture, Mixture
from fastmix.datasets import make_mixture

ignore_convergence_warning = pytest.mark.filterwarnings("ignore:.*did not converge")
parametrize_named_types = pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
parametrize_all_types = pytest.mark.parametrize(
    "covariance_type", ["auto", *reference.COVARIANCE_TYPES]
)


def make_overlapping_data(rng, covariance_type="full", n=600):
    """Return rows from overlapping components, and unrelated initial parameters."""
    truth = reference.make_random_parameters(rng, 3, 3, separation=3.0)
    return truth.sample_rows(rng, n)[0], reference.make_random_parameters(
        rng, 3, 3, covariance_type
    )


def fit_model(k, X, sample_weight=None, **options):
    return GaussianMixture(k, random_state=0, **options).fit(X, sample_weight=sample_weight)


def assert_same_fit(actual, expected, tolerance):
    for name in "weights_", "means_", "covariances_":
        assert_allclose(getattr(actual, name), getattr(expected, name), tolerance, tolerance)


@ignore_convergence_warning
@parametrize_named_types
@pytest.mark.parametrize("iteration_count", [1, 2, 25])
def test_plain_em_matches_scikit_learn(rng, covariance_type, iteration_count):
    X, initial = make_overlapping_data(rng, covariance_type)
    options = {
        **initial.get_init_arguments(covariance_type),
        "reg_covar": 1e-6,
        "tol": 0,
        "max_iter": iteration_count,
    }
    actual = GaussianMixture(**options).fit(X)
    expected = sklearn.mixture.GaussianMixture(**options, init_params="random").fit(X)
    for name in (name for name in vars(expected) if name.endswith("_")):
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name)), name
        assert_allclose(getattr(actual, name), getattr(expected, name), 1e-8, 1e-10, err_msg=name)
    for name in "predict", "predict_proba", "score", "score_samples", "aic", "bic":
        assert_allclose(
            getattr(actual, name)(X), getattr(expected, name)(X), 1e-8, 1e-10, err_msg=name
        )


@ignore_convergence_warning
@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
@pytest.mark.parametrize("tol", [0, 1e-9])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_log_likelihood_is_monotone(rng, covariance_type, tol, missing_fraction):
    X, initial = make_overlapping_data(rng)
    X = reference.insert_missing_values(rng, X, missing_fraction)
    options = {"means_init": initial.means, "reg_covar": 0, "tol": tol, "max_iter": 60}
    model = fit_model(3, X, covariance_type=covariance_type, **options)
    assert np.diff([*model.lower_bounds_, model.score(X)]).min() > -1e-8
    assert model.lower_bounds_[-1] > model.lower_bounds_[0] + 1e-3


@ignore_convergence_warning
def test_converged_fit_has_negligible_remaining_gain(rng):
    X, _ = make_overlapping_data(rng)
    model = fit_model(3, X, covariance_type="full")
    score = model.score(X)
    assert model.converged_
    assert model.set_params(warm_start=True, tol=0, max_iter=300).fit(X).score(X) < score + 1e-4


@pytest.mark.parametrize("separation", [2.5, 3, 4])
def test_remaining_gain_is_below_tol_at_convergence(separation):
    X = make_mixture(100_000, 8, 5, separation=separation, random_state=1)[0]
    model = fit_model(5, X, covariance_type="full", reg_covar=0, tol=1e-6)
    converged_score = model.score(X)
    assert model.set_params(warm_start=True, tol=1e-12).fit(X).score(X) < converged_score + 1e-6


def test_mostly_missing_column_does_not_cause_early_convergence():
    X = make_mixture(3000, 8, 3, separation=15, random_state=47)[0]
    X[X[:, 0] > np.quantile(X[:, 0], 0.3), 1] = np.nan
    model = fit_model(3, X, covariance_type="full", noise=True, reg_covar=1e-9, tol=1e-6)
    converged_score = model.score(X)
    assert model.set_params(warm_start=True, tol=1e-9).fit(X).score(X) < converged_score + 1e-4


def test_reaching_max_iter_warns_at_the_call_site(rng):
    X, initial = make_overlapping_data(rng)
    with pytest.warns(ConvergenceWarning, match="max_iter") as records:
        model = GaussianMixture(**initial.get_init_arguments("full"), max_iter=3).fit(X)
    assert (model.converged_, model.n_iter_, records[0].filename) == (False, 3, __file__)


@pytest.mark.parametrize(
    "init_method", ["peel", "kmeans", "k-means++", "random", "random_from_data"]
)
def test_every_init_method_recovers_two_separated_clusters(init_method):
    X, labels = reference.make_two_clusters()
    model = GaussianMixture(2, init_params=init_method, n_init=2, random_state=0)
    assert reference.is_same_partition(model.fit_predict(X), labels)


def test_component_count_range_is_scored():
    model = fit_model(range(1, 5), reference.make_two_clusters()[0])
    assert model.n_components_ == min(model.selection_, key=model.selection_.get) == 2
    assert set(model.selection_) <= {1, 2, 3, 4}
    assert model.covariances_.shape == model.precisions_.shape == (2, 2, 2)
    assert_allclose(model.covariances_ @ model.precisions_, [np.eye(2)] * 2, atol=1e-12)


def test_verbose_prints_iterations(capsys):
    X, _ = reference.make_two_clusters()
    fit_model(2, X)
    assert capsys.readouterr().out == ""
    fit_model(2, X, verbose=1, verbose_interval=1)
    assert "em 2 " in capsys.readouterr().out


@ignore_convergence_warning
@parametrize_named_types
def test_warm_start_resumes_from_the_previous_fit(rng, covariance_type):
    X, initial = make_overlapping_data(rng, covariance_type)
    options = {**initial.get_init_arguments(covariance_type), "reg_covar": 1e-6, "tol": 0}
    resumed = GaussianMixture(**options, max_iter=3, warm_start=True).fit(X).fit(X)
    assert_same_fit(resumed, GaussianMixture(**options, max_iter=6).fit(X), 1e-10)


def test_warm_start_rejects_a_different_component_count():
    X, _ = reference.make_two_clusters()
    with pytest.raises(ValueError, match="warm_start=False"):
        fit_model(2, X, warm_start=True).set_params(n_components=3).fit(X)


@ignore_convergence_warning
@parametrize_named_types
@pytest.mark.parametrize("name", reference.MixtureParameters._fields)
def test_em_iteration_updates_only_free_parameters(rng, covariance_type, name):
    X, initial = make_overlapping_data(rng, covariance_type)
    options = {
        **initial.get_init_arguments(covariance_type),
        "reg_covar": 0,
        "tol": 0,
        "max_iter": 1,
    }
    model = GaussianMixture(**options, fixed=(name,)).fit(X)
    expected = reference.run_em_step(initial, X, covariance_type)[0]
    if name == "means":  # The covariances are then centered on the fixed means.
        offsets = expected.means - initial.means
        correction = reference.constrain_covariances(
            offsets[:, :, None] * offsets[:, None], expected.weights, covariance_type
        )
        expected = expected._replace(covariances=expected.covariances + correction)
    for attribute, values in expected._replace(**{name: getattr(initial, name)})._asdict().items():
        assert_allclose(getattr(model.mixture_, attribute), values, atol=1e-10)


def test_fixed_means_are_constant_and_excluded_from_aic():
    X, means = reference.make_two_clusters()[0], [[0.5, 0], [8, 0]]
    model = fit_model(2, X, covariance_type="full", means_init=means, fixed="means")
    assert_array_equal(model.means_, means)
    assert_allclose(model.aic(X), -2 * len(X) * model.score(X) + 2 * (1 + 2 * 3))


@parametrize_all_types
def test_integer_weights_equal_repeated_rows(rng, covariance_type):
    X, _ = make_overlapping_data(rng, n=300)
    counts = rng.integers(0, 4, len(X))
    repeated = np.repeat(X, counts, axis=0)
    weighted = fit_model(3, X, counts, covariance_type=covariance_type)
    assert_same_fit(weighted, fit_model(3, repeated, covariance_type=covariance_type), 1e-6)
    for criterion in weighted.score, weighted.aic, weighted.bic, weighted.icl:
        assert_allclose(criterion(X, sample_weight=counts), criterion(repeated))


def test_zero_weight_rows_are_ignored(dtype):
    X = reference.make_two_clusters()[0].astype(dtype)
    padded = np.r_[[[1e12, -1e12], [np.nan, 50]], X].astype(dtype)
    weights = np.r_[0, 0, np.ones(len(X))]
    assert_same_fit(fit_model("auto", padded, weights), fit_model("auto", X), 1e-5)


@pytest.mark.parametrize("weight", [1e-60, 1 / 1200, 0.5])
def test_fractional_weights_are_rescaled_to_the_row_count(dtype, weight):
    X = reference.make_two_clusters()[0].astype(dtype)
    model = fit_model("auto", X, np.full(len(X), weight))
    assert_same_fit(model, fit_model("auto", X), 1e-5)
    assert_allclose(model.bic(X, sample_weight=weight), model.bic(X), 1e-5)


def test_values_missing_at_random_cause_no_bias(rng):
    matrix = [[1, 0.7, 0], [0.7, 1, 0.4], [0, 0.4, 1]]
    truth = Mixture([0.3, 0.7], [[0, 0, 0], [7, 0, 0]], [matrix] * 2)
    X, labels = truth.sample(20_000, rng)
    X[X[:, 0] - 7 * labels > 0.5, 1] = X[rng.random(len(X)) < 0.3, 2] = np.nan
    model = fit_model(2, X)
    assert_allclose(model.means_[model.weights_.argsort()], truth.means, atol=0.06)
    assert_allclose(model.covariances_, truth.covariances, atol=0.08)


def test_fully_missing_rows_carry_no_information():
    X, missing_rows = reference.make_two_clusters()[0], np.full((60, 2), np.nan)
    model = fit_model(2, np.r_[missing_rows, X], covariance_type="full", tol=1e-10)
    assert_allclose(model.score(X), fit_model(2, X, covariance_type="full").score(X), atol=1e-6)
    assert_allclose(model.score_samples(missing_rows), 0, atol=1e-12)
    assert_allclose(model.predict_proba(missing_rows)[0], model.weights_)
    assert_allclose(model.impute(missing_rows)[0], model.weights_ @ model.means_)
    assert_array_equal(model.tail_probability(missing_rows), 1)


def test_icl_adds_twice_the_entropy(rng):
    X, _ = make_overlapping_data(rng)
    model = fit_model(3, X)
    assert_allclose(model.icl(X) - model.bic(X), 2 * entr(model.predict_proba(X)).sum())


@parametrize_all_types
def test_density_matches_the_fitted_attributes(rng, covariance_type):
    X, _ = make_overlapping_data(rng)
    model = fit_model(3, X, covariance_type=covariance_type)
    dense = model.mixture_.covariances
    assert_array_equal(
        model.covariances_, reference.convert_to_sklearn_shape(dense, covariance_type)
    )
    expected = reference.run_e_step((model.weights_, model.means_, dense), X)
    assert_allclose(model.score_samples(X), expected.log_density)
    assert model.noise_weight_ == 0


def test_samples_are_reproducible_and_follow_the_model():
    first, second = (fit_model(2, reference.make_two_clusters()[0]) for _ in range(2))
    X, labels = first.sample(20_000)
    assert_array_equal(X, second.sample(20_000)[0])
    assert_allclose([X[labels == j].mean(axis=0) for j in range(2)], first.means_, atol=0.04)


@pytest.fixture(scope="module", params=["auto", *reference.COVARIANCE_TYPES])
def noisy_fit(request):
    outliers = np.random.default_rng(0).uniform(-60, 60, (100, 2))
    X = np.r_[reference.make_two_clusters(1900)[0], outliers]
    return fit_model(2, X, noise=True, covariance_type=request.param), X


def test_outliers_do_not_bias_components_with_noise(noisy_fit):
    model, X = noisy_fit
    assert_allclose(np.sort(model.means_[:, 0]), [0, 9], atol=0.1)
    assert_allclose(model.mixture_.covariances, [np.eye(2)] * 2, atol=0.12)
    assert_allclose(model.noise_weight_, 0.05, atol=0.01)
    is_noise = model.predict(X) == -1
    assert is_noise[:1900].mean() < 0.005
    assert is_noise[1900:].mean() > 0.9


def test_background_accounts_for_the_remaining_probability(noisy_fit):
    model, X = noisy_fit
    assert_allclose(model.weights_.sum() + model.noise_weight_, 1)
    gaussians = reference.run_e_step((model.weights_, model.means_, model.mixture_.covariances), X)
    component_probability = np.exp(gaussians.log_density - model.score_samples(X))
    assert_allclose(model.predict_proba(X).sum(axis=1), component_probability, atol=1e-12)
    assert_allclose(np.mean(model.sample(20_000)[1] == -1), model.noise_weight_, atol=0.006)


def test_background_density_is_normalized_and_decreasing(noisy_fit):
    model, grid = noisy_fit[0], np.arange(-600, 600, 0.1)[:, None]
    assert_allclose(np.exp(model.mixture_.marginal([0]).logpdf(grid)).sum() * 0.1, 1, 1e-6)
    assert (np.diff(model.score_samples(np.geomspace([20, 20], [1e9, 1e9]))) < 0).all()


def test_tail_probability_ignores_the_background(noisy_fit):
    model, X = noisy_fit
    without_background = Mixture(
        model.weights_ / model.weights_.sum(), model.means_, model.mixture_.covariances
    )
    assert_allclose(
        model.mixture_.tail_probability(X), without_background.tail_probability(X), 1e-6
    )


@pytest.mark.parametrize(("covariance_type", "shape"), [("diag", (2, 1)), ("spherical", (2,))])
def test_component_of_one_row_is_fitted_without_regularization(covariance_type, shape):
    options = {"means_init": [[1.0], [50.0]], "precisions_init": np.ones(shape), "reg_covar": 0}
    model = GaussianMixture(2, covariance_type=covariance_type, weights_init=[0.5, 0.5], **options)
    variances = model.fit([[0.0], [2.0], [50.0]]).covariances_.ravel()
    assert_allclose(variances, [1, 0], atol=1e-20)
