"""Small inputs on which other mixture libraries fail, fitted with default settings."""

import math

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import GaussianMixture, KMeans, Mixture


def fit_model(k, X, **options):
    return GaussianMixture(k, random_state=1, **options).fit(X)


def test_integer_input_scores_as_float():
    model = fit_model(1, [[0], [6]], covariance_type="full", reg_covar=0)
    assert_allclose(model.score([[4]]), -math.log(18 * math.pi) / 2 - 1 / 18)


@pytest.mark.parametrize("covariance_type", ["auto", *reference.COVARIANCE_TYPES])
@pytest.mark.parametrize(("offset", "dtype_name"), [(2e4, "float32"), (1.7e9, "float64")])
def test_offset_changes_only_the_means(covariance_type, offset, dtype_name):
    shifted = (reference.make_two_clusters()[0] + offset).astype(dtype_name)
    centered = shifted.astype(float) - offset
    actual, expected = (
        fit_model(2, X, covariance_type=covariance_type) for X in (shifted, centered)
    )
    assert_allclose(actual.means_ - offset, expected.means_, atol=1e-4)
    assert_allclose(actual.covariances_, expected.covariances_, atol=1e-4)
    assert_allclose(actual.score_samples(shifted), expected.score_samples(centered), atol=1e-3)


def test_kmeans_predict_matches_labels_at_a_large_offset(rng):
    X = (rng.standard_normal((3000, 3)) + 2e5).astype(np.float32)
    model = KMeans(5, random_state=1).fit(X)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.predict(X.astype(float)), model.labels_)


@pytest.mark.parametrize("units", [(1, 300), (1e-5, 1e-5), (1e-7, 1e7)], ids=str)
def test_column_scales_do_not_affect_recovery(units):
    X, labels = reference.make_two_clusters()
    assert reference.is_same_partition(fit_model(2, X * units).predict(X * units), labels)


def test_redundant_and_constant_columns_are_fitted_and_reported():
    X, labels = reference.make_two_clusters()
    X = np.c_[X, X @ [2, -1], np.full(len(X), -3.0)] * 1e4
    model = fit_model(2, X)
    assert reference.is_same_partition(model.predict(X), labels)
    assert "column 2 is redundant" in " ".join(model.notes_)
    assert "column 3 is constant" in model.notes_


@pytest.mark.parametrize("k", [3, "auto"])
def test_parallel_elongated_clusters_are_recovered(rng, k):
    labels = rng.integers(3, size=1800)
    major_axis, minor_axis = rng.normal(0, 20, len(labels)), rng.normal(4 * labels, 0.35)
    X = np.c_[0.8 * major_axis - 0.6 * minor_axis, 0.6 * major_axis + 0.8 * minor_axis]
    assert reference.is_same_partition(fit_model(k, X).predict(X), labels)


def test_rare_cluster_at_the_end_of_sorted_rows_is_recovered(rng):
    labels = np.repeat([0, 1, 2], [120_000, 179_700, 300])
    X = rng.standard_normal((len(labels), 4)) + 9 * np.eye(4)[labels]
    assert reference.is_same_partition(fit_model(3, X).predict(X), labels)


def test_rounding_adds_no_components(rng):
    assert fit_model("auto", rng.normal(170, 2.5, (3000, 1)).round()).n_components_ == 1


def test_small_overlapping_cluster_weight_is_recovered(rng):
    model = fit_model(2, rng.normal(np.repeat([0, -2.5], [25_500, 4500]))[:, None])
    assert model.converged_
    assert_allclose(model.weights_.min(), 0.15, atol=0.02)


def test_sentinel_rows_are_outliers():
    X = np.r_[np.full((6, 2), -9999.0), reference.make_two_clusters()[0]]
    assert_array_equal(np.flatnonzero(fit_model(2, X, noise=True).predict(X) < 0)[:6], range(6))
    log_densities = fit_model("auto", X).score_samples(X)
    assert log_densities[0] < np.median(log_densities)


def test_two_weighted_rows_give_weighted_moments():
    model = GaussianMixture(1).fit([[2.0], [6.0]], sample_weight=[300, 100])
    assert_allclose([model.means_.item(), model.covariances_.item()], [3, 3], 1e-2)


def test_missing_values_are_marginalized(rng):
    X = rng.multivariate_normal([5, -5], [[1, -0.7], [-0.7, 1]], 20_000)
    X[X[:, 1] < -5.2, 0] = np.nan
    model = fit_model(1, X)
    assert_allclose(model.means_[0], [5, -5], atol=0.05)
    assert_allclose(model.covariances_[0], [[1, -0.7], [-0.7, 1]], atol=0.05)


def test_partial_fit_on_sorted_batches_keeps_both_clusters(rng):
    model = GaussianMixture(2, random_state=1)
    for mean in [40] * 6 + [49] * 2:
        model.partial_fit(rng.normal(mean, 1, (400, 1)))
    order = model.means_[:, 0].argsort()
    assert_allclose(model.means_[order, 0], [40, 49], atol=0.1)
    assert_allclose(model.weights_[order], [0.75, 0.25], atol=1e-3)


def test_empty_component_is_reseeded():
    X, labels = reference.make_two_clusters()
    X += 300 + 400 * labels[:, None]
    model = fit_model(2, X, warm_start=True).fit(X[labels == 0])
    assert_allclose(model.means_, 300, atol=5)


def test_samples_differ_between_calls_and_are_shuffled():
    model = fit_model(2, reference.make_two_clusters()[0])
    (first, labels), (second, _) = model.sample(1000), model.sample(1000)
    assert not np.isin(first, second).any()
    assert 400 < np.count_nonzero(np.diff(labels)) < 600


def test_mixture_from_parameters_supports_marginal_and_conditional():
    bivariate = Mixture([1], [[1, 2]], [[[4, 1.2], [1.2, 1]]])
    assert_allclose(bivariate.marginal([0]).logpdf([[1]]), -math.log(8 * math.pi) / 2)
    conditional = bivariate.conditional({1: 3})
    assert_allclose([conditional.means.item(), conditional.covariances.item()], [2.2, 2.56])


def test_results_are_bitwise_equal_across_thread_counts(backend, dtype, rng):
    X = (
        reference.make_random_parameters(rng, 6, 5, separation=6.0)
        .sample_rows(rng, 40_000)[0]
        .astype(dtype)
    )
    incomplete, results = reference.insert_missing_values(rng, X, 0.01), []
    for n_threads in 1, 3:
        mixture = fit_model(5, incomplete, n_threads=n_threads)
        kmeans = KMeans(12, random_state=1, n_threads=n_threads).fit(X)
        results.append(
            [mixture.means_, mixture.covariances_, mixture.score(X), kmeans.cluster_centers_]
        )
    for serial, parallel in zip(*results, strict=True):
        assert_array_equal(serial, parallel)


@pytest.mark.parametrize("covariance_type", ["auto", *reference.COVARIANCE_TYPES])
@pytest.mark.parametrize("fill_value", [1e9, 1e20, 9.97e36])
def test_fill_value_magnitude_does_not_change_other_densities(rng, covariance_type, fill_value):
    X = rng.standard_normal((2000, 3)) + 9 * (np.arange(2000) % 4)[:, None]
    datasets = [np.r_[np.full((30, 3), value), X] for value in (-999, -fill_value)]
    expected, actual = (
        fit_model(5, Y, covariance_type=covariance_type).score_samples(X) for Y in datasets
    )
    assert_allclose(actual, expected, atol=1e-3)
