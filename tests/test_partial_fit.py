"""`partial_fit` approximates a fit of all rows, in bounded memory, for any order of the rows."""

import pickle

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix import GaussianMixture
from fastmix._fitting.coreset import Coreset
from fastmix._fitting.coreset_summary import CoresetSummary

ROW_COUNT = 48_000  # Enough for the coreset to be reduced several times


@pytest.fixture(scope="module")
def dataset():
    return fastmix.datasets.make_mixture(ROW_COUNT, 3, 3, separation=4, random_state=0)


def fit_in_batches(X, batch_count, k=3, **options):
    model = GaussianMixture(k, random_state=0, **options)
    for batch in np.array_split(X, batch_count):
        model.partial_fit(batch)
    return model


def assert_matches_full_fit(model, X, tolerance=5e-4):
    full_model = GaussianMixture(**model.get_params()).fit(X)
    assert model.n_components_ == full_model.n_components_
    assert model.n_samples_seen_ == len(X)
    assert model.score(X) > full_model.score(X) - tolerance


@pytest.mark.parametrize("covariance_type", ["auto", "tied", "diag"])
def test_shuffled_batches(dataset, covariance_type):
    assert_matches_full_fit(
        fit_in_batches(dataset[0], 8, covariance_type=covariance_type), dataset[0]
    )


@pytest.mark.parametrize("k", [3, "auto"])
def test_batches_sorted_by_component(dataset, k):
    X = dataset[0][dataset[1].argsort(kind="stable")]
    assert_matches_full_fit(fit_in_batches(X, 6, k), X)


def test_batches_sorted_by_column_with_large_offset(dataset):
    X = dataset[0][dataset[0][:, 0].argsort()] + 1.7e9
    assert_matches_full_fit(fit_in_batches(X, 6), X)


@pytest.mark.parametrize("k", [4, "auto"])
def test_small_component_in_last_batch_is_found(dataset, rng, k):
    last_batch = rng.normal(30, 1, (60, 3))
    model = fit_in_batches(dataset[0], 2, k).partial_fit(last_batch)
    component_index = abs(model.means_ - 30).sum(axis=1).argmin()
    assert_allclose(model.means_[component_index], last_batch.mean(axis=0))
    assert_allclose(model.weights_[component_index], 60 / (ROW_COUNT + 60))


def test_many_small_sorted_batches():
    X, labels = fastmix.datasets.make_mixture(240, 4, 3, separation=5, random_state=0)
    X = X[labels.argsort(kind="stable")]
    assert_matches_full_fit(fit_in_batches(X, 48), X, tolerance=0.02)


def test_missing_values(dataset, rng):
    X = reference.insert_missing_values(rng, dataset[0], 0.2)
    assert_matches_full_fit(fit_in_batches(X, 8), X, tolerance=3e-3)


def test_later_batch_may_have_missing_column_or_zero_weight():
    X, _ = reference.make_two_clusters()
    model = fit_in_batches(X, 1, 2).partial_fit(X[:10] * [1, np.nan])
    initial_means = model.means_
    assert_array_equal(model.partial_fit(X + 50, sample_weight=0).means_, initial_means)
    assert_allclose(np.sort(initial_means[:, 0]), [0, 9], atol=0.1)


def test_noise(dataset, rng):
    X = dataset[0].copy()
    X[::40] = rng.uniform(-80, 80, X[::40].shape)
    model = fit_in_batches(X, 8, noise=True)
    assert_allclose(model.noise_weight_, 1 / 40, atol=2e-3)
    assert_matches_full_fit(model, X)


def test_variance_floor_follows_finer_column_resolution(rng):
    coarse_rows = np.c_[rng.normal(0, 1, 22_000), 10 * rng.integers(2, size=22_000)]
    fine_rows = rng.normal([50, 0], [1, 0.01], (5000, 2))
    model = fit_in_batches(coarse_rows, 1, 1).set_params(n_components=3).partial_fit(fine_rows)
    assert_allclose(model.covariances_[model.means_[:, 0].argmax(), 1, 1], 1e-4, 0.1)


def test_memory_is_bounded_and_single_component_is_exact(rng):
    X = rng.standard_normal((300_000, 2)) @ [[1, 0.5], [0, 2]] + np.arange(300_000)[:, None] / 1e5
    weights, model = rng.uniform(1, 3, len(X)), GaussianMixture(covariance_type="full")
    for rows in np.array_split(np.arange(len(X)), 40):
        model.partial_fit(X[rows], sample_weight=weights[rows])
        assert model._coreset.rows.nbytes < X.nbytes / 8
    assert_allclose(model.means_[0], np.average(X, 0, weights))
    assert_allclose(model.covariances_[0], reference.compute_covariance(X, weights))


def test_batch_of_several_blocks(rng):
    X = rng.standard_normal((45_000, 100), np.float32) + np.arange(45_000, dtype="f4")[:, None]
    model = GaussianMixture(covariance_type="diag").partial_fit(X)
    assert model.n_samples_seen_ == len(X)
    assert_allclose(model.covariances_[0], X.var(axis=0, dtype=float), 1e-6)


@pytest.mark.parametrize(("k", "weight"), [(2, 1), (2, 5), ("auto", 1)])
def test_partial_fit_after_fit_preserves_weight_of_fitted_rows(rng, k, weight):
    first_batch, last_batch = rng.normal(0, 1, (600, 2)), rng.normal(12, 1, (600, 2))
    model = (
        GaussianMixture(k, random_state=0)
        .fit(first_batch, sample_weight=weight)
        .partial_fit(last_batch)
    )
    order = model.means_[:, 0].argsort()
    assert_allclose(model.weights_[order], np.array([weight, 1]) / (weight + 1), atol=1e-6)
    assert_allclose(
        model.means_[order], [first_batch.mean(axis=0), last_batch.mean(axis=0)], atol=0.03
    )


def test_fit_discards_earlier_batches():
    X, _ = reference.make_two_clusters()
    model = fit_in_batches(X + 100, 2, 2).fit(X).partial_fit(X)
    assert model.means_.max() < 10
    assert model.n_samples_seen_ == 2 * len(X)


def reload_model(model, path):
    model.save(path)
    return fastmix.load(path)


def list_stored_values(stored_bytes):
    """Return the float64 values at every byte offset."""
    return np.ndarray(len(stored_bytes) - 7, np.float64, stored_bytes, strides=(1,))


@pytest.mark.parametrize(("row_count", "repeat_count"), [(7, 1), (300, 1), (40, 12), (30_000, 1)])
def test_stored_model_holds_no_value_of_the_rows(dataset, tmp_path, row_count, repeat_count):
    X = dataset[0][:row_count].copy()
    X[0] += 40  # The coreset keeps outliers longest.
    model = GaussianMixture(1, noise=row_count > 7, random_state=0)
    model.partial_fit(np.tile(X, (repeat_count, 1))).save(tmp_path / "model.npz")
    assert np.isin(X, model._coreset.rows).any()
    background = model.mixture_.background
    values = np.setdiff1d(X, background.center if background else [])  # It holds column medians.
    for stored_bytes in pickle.dumps(model), (tmp_path / "model.npz").read_bytes():
        assert not np.isin(values, list_stored_values(stored_bytes)).any()


@pytest.mark.parametrize("covariance_type", ["auto", "diag"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_stream_continues_when_reloaded_after_every_batch(
    rng, tmp_path, covariance_type, missing_fraction
):
    # With too few components, each sorted batch moves the boundaries through the earlier rows.
    X, _ = fastmix.datasets.make_mixture(3000, 3, 5, separation=3, random_state=0)
    X = reference.insert_missing_values(rng, X[X[:, 0].argsort()], missing_fraction)
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    for batch in np.array_split(X, 4):
        model = reload_model(model.partial_fit(batch), tmp_path / "model.npz")
    assert model.n_samples_seen_ == len(X)
    assert model.score(X) > fit_in_batches(X, 4, 2, covariance_type=covariance_type).score(X) - 0.01


@pytest.mark.parametrize("seed", range(3))
def test_stream_continues_from_components_of_few_rows(tmp_path, seed):
    X, _ = fastmix.datasets.make_mixture(300, 2, 3, random_state=seed)
    model = fit_in_batches(X[:10], 1)
    loaded = reload_model(model, tmp_path / "model.npz").partial_fit(X[10:])
    assert loaded.score(X) > model.partial_fit(X[10:]).score(X) - 0.01


@given(row_count=st.integers(10, 90), d=st.integers(1, 14), seed=st.integers(0, 99))
def test_summary_preserves_weight_mean_and_covariance(row_count, d, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(1000, 1, (row_count, d + 1)), rng.uniform(1, 9, row_count)
    X[:, 0] = 0.1
    mixture = fastmix.Mixture([1], [X.mean(axis=0)], [1])
    summary = CoresetSummary.from_coreset(Coreset.from_rows(X, weights), mixture)
    rows, row_weights, *_ = summary.draw_coreset(rng)
    assert summary.is_valid(1, d + 1) and summary.row_counts.min() >= 10
    assert_array_equal(rows[:, 0], 0.1)
    assert_allclose(row_weights @ rows, weights @ X)
    expected = reference.compute_covariance(X, weights)
    assert_allclose(reference.compute_covariance(rows, row_weights), expected, atol=1e-9)


def test_reloaded_stream_keeps_variance_floor_of_rounded_column(rng, tmp_path):
    X = np.c_[rng.normal(0, 1, 2000), rng.integers(2, size=2000)]
    model = fit_in_batches(X[:1900], 1, 2)
    loaded = reload_model(model, tmp_path / "model.npz").partial_fit(X[1900:])
    assert_allclose(loaded.score(X), model.partial_fit(X[1900:]).score(X), atol=0.01)


def test_n_components_may_change_between_batches(dataset):
    model = fit_in_batches(dataset[0][:3000], 1, 2).set_params(n_components=3)
    assert_matches_full_fit(model.partial_fit(dataset[0][3000:3010]), dataset[0][:3010], 2e-3)


def test_fixed_means_are_unchanged():
    means = [[0.5, 0], [8, 0]]
    model = fit_in_batches(
        reference.make_two_clusters()[0], 4, 2, means_init=means, fixed=["means"]
    )
    assert_array_equal(model.means_, means)


def test_input_buffer_may_be_reused():
    X, model, buffer = (
        reference.make_two_clusters()[0],
        GaussianMixture(2, random_state=0),
        np.empty((300, 2)),
    )
    for buffer[:] in np.split(X, 4):
        model.partial_fit(buffer)
    assert_array_equal(model.means_, fit_in_batches(X, 4, 2).means_)
