"""Fits depend only on the relative weights of the distinct rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix import GaussianMixture, KMeans
from fastmix._data import base

CENTERS = np.array([[0.0, 0.0], [9.0, 0.0], [0.0, 9.0]])


def make_three_clusters(rng, row_count):
    labels = np.arange(row_count) * 3 // row_count
    return rng.normal(size=(row_count, 2)) + CENTERS[labels], labels


@pytest.mark.parametrize("factor", [1e-300, 1e-30, 7.0, 1e30, 1e300])
def test_common_factor_changes_nothing(rng, dtype, factor):
    X, weights = make_three_clusters(rng, 300)[0].astype(dtype), rng.uniform(50, 150, 300)
    expected, actual = (
        GaussianMixture("auto", random_state=0).fit(X, sample_weight=weights * scale)
        for scale in (1, factor)
    )
    assert actual.n_components_ == 3
    assert_allclose(actual.score_samples(X), expected.score_samples(X), 1e-4)
    assert_allclose(actual.bic(X, weights * factor), expected.bic(X, weights), 1e-4)
    assert_allclose(actual.tail_probability(X), expected.tail_probability(X), 1e-2)


@pytest.mark.parametrize("estimator_class", [GaussianMixture, KMeans])
@pytest.mark.parametrize("excluded_weight", [0, 1e-300])
def test_blocks_without_weight_are_ignored(rng, monkeypatch, estimator_class, excluded_weight):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 4000)
    X, labels = make_three_clusters(rng, 15_000)
    weights = np.where(labels == 0, excluded_weight, 1e300)
    model = estimator_class(2, random_state=0).fit(np.asfortranarray(X), sample_weight=weights)
    means = model.mixture_.means
    assert_allclose(means[means[:, 1].argsort()], CENTERS[1:], atol=0.1)


def test_single_weighted_cluster_gives_one_component(rng):
    X, labels = make_three_clusters(rng, 600)
    model = GaussianMixture("auto", random_state=0).fit(X, sample_weight=labels == 1)
    assert_allclose(model.means_, CENTERS[[1]], atol=0.3)
