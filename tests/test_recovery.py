"""The default fit recovers clusters that EM from k-means misses, and the component count."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from fastmix import GaussianMixture, Mixture
from fastmix._fitting.row_collection import RowSubset
from fastmix.datasets import make_mixture, random_mixture


def rotate_mixture(rng, mixture):
    rotation = np.linalg.qr(rng.standard_normal(mixture.covariances.shape[1:]))[0]
    return Mixture(
        mixture.weights, mixture.means @ rotation, rotation.T @ mixture.covariances @ rotation
    )


def replace_weights(mixture, weights):
    return Mixture(np.divide(weights, np.sum(weights)), mixture.means, mixture.covariances)


def make_many_components(rng):
    return random_mixture(5, 30, random_state=rng)


def make_unequal_weights(rng):
    return replace_weights(random_mixture(7, 6, random_state=rng), [60, 20, 10, 5, 3, 2])


def make_unequal_radii(rng):
    return random_mixture(6, 5, radius_ratio=50, separation=5, random_state=rng)


def make_concentric(rng):
    return Mixture([0.3, 0.3, 0.4], np.zeros((3, 40)), [1, 3.5, 12])


def make_nested(rng):
    return Mixture([0.94, 0.03, 0.03], rng.normal(0, 0.4, (3, 7)), [1, 0.03, 0.02])


def make_parallel_flat(rng):
    means = np.outer(range(4), np.eye(12)[0])
    return rotate_mixture(rng, Mixture([0.25] * 4, means, [[0.015] + [4] * 11] * 4))


def make_overlapping(rng):
    return rotate_mixture(rng, Mixture([0.25] * 4, 2.7 * np.eye(4, 25), np.ones(4)))


def make_swapped_axes(rng):
    return rotate_mixture(rng, Mixture([0.5, 0.5], np.zeros((2, 24)), 150 - 149 * np.eye(2, 24)))


SEPARATED_FACTORIES = [
    make_many_components,
    make_unequal_weights,
    make_unequal_radii,
    make_concentric,
    make_nested,
    make_parallel_flat,
]


def compute_ari_loss(truth, labels, X, predicted):
    """Return the loss in adjusted Rand index relative to labeling with the true parameters."""
    return adjusted_rand_score(labels, truth.predict(X)) - adjusted_rand_score(labels, predicted)


@pytest.mark.parametrize("in_mixed_units", [False, True])
@pytest.mark.parametrize("make_truth", [*SEPARATED_FACTORIES, make_overlapping, make_swapped_axes])
def test_clusters_are_recovered(rng, make_truth, in_mixed_units):
    truth = make_truth(rng)
    X, labels = truth.sample(4000, rng)
    units = 10 ** rng.uniform(-2, 2, X.shape[1]) if in_mixed_units else 1
    predicted = GaussianMixture(len(truth.weights), random_state=0).fit_predict(X * units)
    assert compute_ari_loss(truth, labels, X, predicted) < 0.04


@pytest.mark.parametrize("make_truth", SEPARATED_FACTORIES)
def test_component_count_is_recovered(rng, make_truth):
    truth = make_truth(rng)
    model = GaussianMixture("auto", random_state=0).fit(truth.sample(4000, rng)[0])
    assert model.n_components_ == len(truth.weights)
    assert min(model.selection_, key=model.selection_.get) == model.n_components_


@pytest.mark.parametrize("d", [1, 3, 30])
def test_single_gaussian_selects_one_component(d):
    X = make_mixture(2000, d, 1, random_state=d)[0]
    assert GaussianMixture("auto", random_state=0).fit(X).n_components_ == 1


def test_selected_component_count_is_an_allowed_value():
    X = make_mixture(2000, 3, 5, random_state=0)[0]
    models = [GaussianMixture(k, random_state=0).fit(X) for k in (range(1, 4), [2, 5, 9], [7, 8])]
    assert [model.n_components_ for model in models] == [3, 5, 7]


def test_outliers_are_labeled_as_noise(rng):
    X, labels = make_mixture(3000, 5, 6, random_state=rng)
    outliers = rng.uniform(-1, 1, (200, 5)) * 2 * abs(X).max()
    model = GaussianMixture(6, noise=True, random_state=0).fit(np.r_[X, outliers])
    assert adjusted_rand_score(labels, model.predict(X)) > 0.98
    assert np.mean(model.predict(outliers) == -1) > 0.95


@pytest.mark.parametrize(("n", "weights"), [(5000, [45, 25, 15, 7, 5, 3]), (80_000, [1] * 6)])
def test_heavy_tails_do_not_displace_a_component(rng, n, weights):
    truth = replace_weights(random_mixture(6, 6, separation=9, random_state=rng), weights)
    X, labels = truth.sample(n, rng)
    means = truth.means[labels]
    X = means + (X - means) / np.sqrt(rng.chisquare(5, (n, 1)) / 5)
    assert (
        compute_ari_loss(truth, labels, X, GaussianMixture(6, random_state=0).fit_predict(X)) < 0.02
    )


@pytest.mark.parametrize("k", [7, "auto"])
@pytest.mark.parametrize("d", [2, 12])
def test_clusters_too_rare_for_the_sample_are_recovered(rng, d, k):
    cluster_sizes = [70_000, 60_000, 90_000, 60, 80, 130, 250]
    truth = replace_weights(random_mixture(d, 7, separation=12, random_state=rng), cluster_sizes)
    X, labels = truth.sample(sum(cluster_sizes), rng)
    X, labels = X[labels.argsort()], np.sort(labels)
    predicted = GaussianMixture(k, random_state=0).fit_predict(X)
    is_rare = labels >= 3
    assert adjusted_rand_score(labels, predicted) > 0.999
    assert adjusted_rand_score(labels[is_rare], predicted[is_rare]) > 0.99


@pytest.mark.parametrize("n", [1, 7, 223, 224, 225, 5003])
@pytest.mark.parametrize("transform", [np.sort, np.round, np.asarray])
def test_select_outliers_returns_the_rows_of_lowest_density(rng, n, transform):
    values = transform(rng.normal(size=n))
    outliers = RowSubset(values, np.ones(n), values, np.arange(n)).select_outliers(7)
    assert sorted(outliers.X) == sorted(values)[:7] and (np.diff(outliers.labels) > 0).all()
