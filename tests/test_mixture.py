"""`Mixture`, and the synthetic data that is drawn from one."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmix import Background, Mixture, SingularCovarianceError, datasets
from fastmix._distributions.tail_probability import compute_tail_radii

BACKGROUND = Background(np.array([0.15, 0.05]), np.ones(4), np.outer([9, 100], [1, 2, 3, 4.0]))


def get_variance_ratios(mixture):
    degrees = mixture.degrees_of_freedom
    return np.ones(len(mixture.weights)) if degrees is None else 1 / (1 - 2 / degrees)


@pytest.fixture(params=["full", "diag", "spherical", "background", "student", "student_diag"])
def mixture(request, rng):
    weights, means, matrices = reference.make_random_parameters(rng, 4, 3, separation=3.0)
    if request.param == "student":
        return Mixture(0.8 * weights, means, matrices, BACKGROUND, degrees_of_freedom=[9, 12, 40])
    if request.param == "student_diag":
        variances = reference.convert_to_sklearn_shape(matrices, "diag")
        return Mixture(weights, means, variances, degrees_of_freedom=10)
    if request.param == "background":
        return Mixture(0.8 * weights, means, matrices, BACKGROUND)
    return Mixture(weights, means, reference.convert_to_sklearn_shape(matrices, request.param))


def test_covariances_shape_selects_covariance_type():
    x, mean = [0.3, -1.0], [1.0, 2.0]
    for covariance in 2.0, [2.0, 0.5], [[2.0, 0.4], [0.4, 0.5]]:
        expected = stats.multivariate_normal(mean, covariance).logpdf(x)
        assert_allclose(Mixture([1], [mean], [covariance]).logpdf([x]), expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"weights": [1.5, -0.5]}, "negative"),
        ({"weights": [1.0]}, r"weights must have shape \(2,\)"),
        ({"means": [0, 1]}, "means must have shape"),
        ({"means": [[0, 0], [1, np.nan]]}, "NaN"),
        ({"means": [[0, 0], [1, "a"]]}, "means must be an array of numbers"),
        ({"covariances": 1.0}, "covariances must have shape"),
        ({"covariances": [[1, 1], [1]]}, "covariances must be an array of numbers"),
        ({"covariances": np.ones((2, 3))}, r"shape \(2, 2\)"),
        ({"covariances": [1, 0]}, "positive definite"),
        ({"covariances": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]]] * 2}, "symmetric"),
        ({"degrees_of_freedom": [3, 0]}, "at least 0.1, not 0"),
        ({"degrees_of_freedom": [3, 4, 5]}, r"degrees_of_freedom must have shape \(2,\)"),
        ({"background": ([0.1], [0, 0], [[1, 1]])}, "sum to 0.9"),
        ({"background": ([0.1], [0, 0], [[1, 0]])}, "must be positive"),
        ({"background": ([0.1], [0], [[1, 1]])}, "center must have shape"),
    ],
)
def test_invalid_parameter_error_names_cause(overrides, message):
    valid_parameters = {"weights": [0.5, 0.5], "means": [[0, 0], [1, 1]], "covariances": [1, 1]}
    with pytest.raises(ValueError, match=message):
        Mixture(**valid_parameters | overrides)


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        *[
            ("marginal", columns, "distinct indices from 0 to 1")
            for columns in ([], [0, 0], [2], 0)
        ],
        ("conditional", {"a": 1}, "no column names"),
        ("conditional", [0], "column: value"),
        ("conditional", {0: np.nan}, "NaN"),
        ("conditional", {0: 1, 1: 1}, "Every column is given"),
        ("logpdf", np.zeros((1, 3)), "3 columns, but the mixture has 2"),
        ("tail_probability", [[0, 0], [0, np.inf]], "infinity in row 1, column 1"),
        ("cdf", [0.5], "1 column, not 2"),
        ("ppf", [0.5, 1.5], "from 0 to 1, not 1.5"),
        ("predict_moments", np.zeros((3, 1)), "data frame or a mapping"),
        ("predict_moments", {0: [[1.0]]}, "1-D array"),
        ("predict_moments", {0: [1.0, np.inf]}, "infinity in row 1, column 0"),
        ("with_feature_names", "ab", "must be 2 strings"),
        ("sample", 0, "at least 1"),
    ],
)
def test_invalid_argument_error_names_cause(method, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(Mixture([1], [[0, 0]], [1]), method)(argument)


def test_mixture_is_immutable():
    means = np.zeros((1, 2))
    mixture = Mixture([1], means, [np.eye(2)])
    means += 1
    mixture.covariances[...] = 0
    assert_allclose(mixture.logpdf([[0, 0]]), -np.log(2 * np.pi))
    with pytest.raises(AttributeError, match="immutable"):
        mixture.means = means
    with pytest.raises(ValueError, match="read-only"):
        mixture.means[0] = 1


def test_pickle_round_trip_after_scoring(mixture):
    X = mixture.sample(3, 0)[0]
    expected = mixture.logpdf(X)
    assert_array_equal(pickle.loads(pickle.dumps(mixture)).logpdf(X), expected)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_names_no_private_module(mixture, protocol):
    pickled = pickle.dumps(mixture, protocol)
    assert b"fastmix._" not in pickled
    assert not pickle.loads(pickled).means.flags.writeable


def test_results_and_errors_pickle_under_public_names():
    mixture = Mixture([0.5, 0.5], [[0], [4]], [1, 1])
    for value in mixture.evaluate([[0.0]]), mixture.separation(), SingularCovarianceError():
        assert b"fastmix._" not in pickle.dumps(type(value))
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value)


def test_reordering_components_permutes_posterior(mixture):
    X, order = mixture.sample(20, 0)[0], np.array([2, 0, 1])
    assert_allclose(mixture.select_components(order).posterior(X), mixture.posterior(X)[:, order])


def test_zero_weight_component_is_never_predicted_or_sampled():
    mixture = Mixture([0, 1], [[0], [5]], [1, 1])
    assert_array_equal(mixture.predict([[0.0]]), [1])
    assert_array_equal(mixture.sample(100, 0)[1], 1)


def test_sample_moments_match_parameters(mixture):
    X, labels = mixture.sample(100_000, 0)
    for j, weight in enumerate(mixture.weights):
        assert_allclose(np.mean(labels == j), weight, atol=0.006)
        assert_allclose(X[labels == j].mean(axis=0), mixture.means[j], atol=0.04)
        covariance = reference.compute_covariance(X[labels == j]) / get_variance_ratios(mixture)[j]
        assert_allclose(covariance, mixture.covariances[j], atol=0.07)


def test_marginal_density_equals_density_with_missing_values(mixture):
    X = mixture.sample(50, 0)[0]
    expected = mixture.logpdf(X * [1, np.nan, np.nan, 1])
    assert_allclose(mixture.marginal([3, 0]).logpdf(X[:, [3, 0]]), expected)


def test_conditional_density_is_joint_divided_by_marginal(mixture):
    X = mixture.sample(50, 0)[0]
    X[:, [3, 1]] = 0.5, -2.0
    conditional = mixture.conditional({3: 0.5, 1: -2.0})
    expected = mixture.logpdf(X) - mixture.marginal([3, 1]).logpdf(X[:, [3, 1]])
    assert_allclose(conditional.logpdf(X[:, [0, 2]]), expected)


def test_columns_are_selected_by_name(mixture):
    named = pickle.loads(pickle.dumps(mixture.with_feature_names(list("abcd"))))
    assert named.marginal(["d", 0]).feature_names == ("d", "a")
    assert_array_equal(named.marginal(["d", "a"]).means, mixture.marginal([3, 0]).means)
    conditional = named.conditional({"c": 0.5})
    assert conditional.feature_names == ("a", "b", "d")
    assert_array_equal(conditional.weights, mixture.conditional({2: 0.5}).weights)
    with pytest.raises(ValueError, match="0 columns named 'e'"):
        named.marginal(["e"])
    with pytest.raises(ValueError, match="distinct"):
        named.marginal(["a", 0])


@pytest.mark.parametrize("method_name", ["logpdf", "impute", "tail_probability"])
def test_frame_columns_must_match_feature_names(method_name):
    named = Mixture([1], [[0, 5]], [1], feature_names=["a", "b"])
    method, frame = getattr(named, method_name), pd.DataFrame({"a": [0.0], "b": [4.0]})
    assert_array_equal(method(frame), method(frame.to_numpy()))
    with pytest.raises(ValueError, match="order"):
        method(frame[["b", "a"]])
    with pytest.raises(ValueError, match="'c'"):
        method(frame.rename(columns={"a": "c"}))


def test_predicted_moments_are_those_of_the_conditional_distribution(mixture):
    named = mixture.with_feature_names(list("abcd"))
    given = pd.DataFrame({"d": [0.5, np.nan, 3, np.nan], "b": [-2, 1, 0, np.nan]})
    means, variances = named.predict_moments(given)
    for i, row in given.iterrows():
        values = row.dropna().to_dict()
        expected = (named.conditional(values) if values else named).marginal(["a", "c"])
        flattened = expected._flatten_background()
        assert_allclose(means[i], flattened.weights @ flattened.means)
        squares = (
            flattened.covariance_model.get_variances() * get_variance_ratios(flattened)[:, None]
        )
        squares += flattened.means**2
        assert_allclose(variances[i], flattened.weights @ squares - means[i] ** 2)
    assert_array_equal(mixture.predict_moments({3: given["d"], 1: given["b"]}), (means, variances))


def test_cdf_is_the_integral_of_the_density(mixture):
    marginal, x = mixture.marginal([1]), np.linspace(-5, 5, 10_001)
    expected = np.trapezoid(np.exp(marginal.logpdf(x[:, None])), x)
    assert_allclose(np.diff(marginal.cdf([-5, 5])), expected, 1e-6)


def test_ppf_inverts_cdf(mixture):
    marginal, levels = mixture.marginal([1]), np.r_[0, 1e-30, 1e-9, 0.2, 0.5, 0.9, 1, np.nan]
    assert_allclose(marginal.cdf(marginal.ppf(levels)), levels, 1e-10)
    assert np.shape(marginal.ppf(0.3)) == np.shape(marginal.cdf(0.3)) == ()


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_gaussian_quantiles_are_accurate_in_both_tails(scale):
    levels = np.array([1e-300, 0.3, 0.5, 1 - 1e-15])
    quantiles = Mixture([1], [[scale]], [scale**2]).ppf(levels)
    assert_allclose(quantiles, stats.norm.ppf(levels, scale, scale), 1e-12)


def test_impute_returns_conditional_mean(rng):
    mixture = Mixture(*reference.make_random_parameters(rng, 3, 4))
    conditional = mixture.conditional({1: 0.7})
    assert_allclose(
        mixture.impute([[np.nan, 0.7, np.nan]])[0, ::2], conditional.weights @ conditional.means
    )


@pytest.mark.parametrize("d", [1, 5, 60])
def test_single_gaussian_tail_probability_is_chi_squared(d):
    expected = np.array([0.99, 0.5, 0.05, 1e-3, 1e-9, 1e-100])
    X = np.zeros((len(expected), d))
    X[:, 0] = 3 * np.sqrt(stats.chi2.isf(expected, d))
    assert_allclose(Mixture([1], np.zeros((1, d)), [9]).tail_probability(X), expected, 0.02)


@pytest.mark.parametrize("degrees", [None, [1, 2, 5, 1e9]])
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_tail_probabilities_of_samples_are_uniform(rng, missing_fraction, degrees):
    weights, means, matrices = reference.make_random_parameters(rng, 3, 4, separation=3.0)
    mixture = Mixture(
        weights,
        means,
        matrices * np.array([0.01, 1, 1, 9])[:, None, None],
        degrees_of_freedom=degrees,
    )
    X = reference.insert_missing_values(rng, mixture.sample(200_000, rng)[0], missing_fraction)
    probabilities = mixture.tail_probability(X[~np.isnan(X).all(axis=1)])
    for level, tolerance in (0.5, 0.03), (0.05, 0.07), (0.002, 0.2):
        assert_allclose(np.mean(probabilities < level), level, tolerance)


@pytest.mark.parametrize("d", [1, 2, 50])
def test_separation_of_two_equal_spheres(d):
    means = np.zeros((2, d))
    means[1, 0] = 6
    for covariances in [4, 4], [4 * np.eye(d)] * 2:
        separation = Mixture([0.5, 0.5], means, covariances).separation()
        assert_allclose(separation.median_radii, 2 * stats.chi.median(d), 1e-6)
        assert_allclose(separation.sigma_max, 2)
        assert_allclose(separation.overlap, np.exp(-9 / 8 * (1 - np.eye(2))))
        assert_allclose(separation.error_bound, np.exp(-9 / 8) / 2)


def test_tail_probability_is_independent_of_other_rows(mixture):
    X = mixture.sample(140_001, 0)[0]
    assert_allclose(mixture.tail_probability(X)[::1000], mixture.tail_probability(X[::1000]))


@pytest.mark.parametrize("d", [1, 2, 9, 400])
def test_tail_radii_match_chi_distribution(d):
    log_tails = -np.geomspace(1e-3, 700, 50)
    assert_allclose(stats.chi.logsf(compute_tail_radii(log_tails, d), d), log_tails, 2e-5, 1e-6)


@pytest.mark.parametrize("d", [1, 2, 16, 17, 35, 203])
def test_whitening_inverts_cholesky_factor(rng, d):
    cholesky_factors = np.tril(rng.normal(size=(5, d, d)) / d, -1) + np.eye(d)
    cholesky_factors *= 10 ** rng.uniform(-4, 4, (d, 1))  # Columns of very different scales
    factors = Mixture(
        np.full(5, 0.2), np.zeros((5, d)), cholesky_factors @ cholesky_factors.mT
    ).scorer.whitening.factors
    assert_allclose(factors @ cholesky_factors, np.tile(np.eye(d), (5, 1, 1)), atol=1e-12)
    assert not np.triu(factors, 1).any()


@pytest.mark.parametrize("variances", [[1, 1e-9], [5, 1, 0.2], [900, *300 * [1]]])
def test_median_radius_contains_half_of_component(variances):
    mixture = Mixture([1], [np.zeros(len(variances))], [variances])
    radii = np.linalg.norm(mixture.sample(40_000, 0)[0], axis=1)
    assert abs(np.mean(radii < mixture.separation().median_radii[0]) - 0.5) < 0.01


def test_overlap_is_the_bhattacharyya_coefficient():
    x = np.arange(-40, 40, 0.01)
    expected = np.sqrt(stats.norm.pdf(x, 0, 1) * stats.norm.pdf(x, 2, 3)).sum() * 0.01
    assert_allclose(Mixture([0.1, 0.9], [[0], [2]], [1, 9]).separation().overlap[0, 1], expected)


def test_error_bound_exceeds_misclassification_rate(rng):
    for separation in 0.5, 3.0, 6.0:
        mixture = Mixture(*reference.make_random_parameters(rng, 3, 4, separation=separation))
        X, labels = mixture.sample(20_000, rng)
        assert np.mean(mixture.predict(X) != labels) < mixture.separation().error_bound < 1


def test_concurrent_single_row_scoring_matches_batch(backend, dtype, mixture):
    X = mixture.sample(400, 0)[0].astype(dtype)
    with ThreadPoolExecutor(4) as pool:
        posteriors = list(pool.map(mixture.posterior, X[:, None]))
    assert_allclose(np.concatenate(posteriors), mixture.posterior(X), atol=1e-6)


def test_random_mixture_satisfies_its_options():
    options = {"separation": 5, "elongation": 4, "weight_ratio": 6, "radius_ratio": 2}
    mixture = datasets.random_mixture(3, 4, **options, random_state=0)
    deviations = np.sqrt(np.linalg.eigvalsh(mixture.covariances))
    assert_allclose(reference.compute_ball_radii(mixture.means, 2).min(), 5)
    assert_allclose(mixture.weights.max() / mixture.weights.min(), 6)
    assert_allclose(deviations[[0, -1], -1], [1, 0.5])
    assert 1 < (deviations[:, -1] / deviations[:, 0]).max() <= 4


def test_make_mixture_is_reproducible():
    first, repeated, other = (
        datasets.make_mixture(50, 3, 1, random_state=seed)[0] for seed in (0, 0, 1)
    )
    assert first.shape == (50, 3)
    assert_array_equal(first, repeated)
    assert not np.isin(first, other).any()
