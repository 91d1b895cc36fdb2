"""`MixtureClustering`: the clusters that it finds, its merge tree, and its interface."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_clustering

import fastmix
from fastmix import MixtureClustering
from fastmix._clustering import cluster_scoring
from fastmix._clustering.boundaries import compute_valley_z_score
from fastmix._clustering.dendrogram import cut_linkage, is_valid_linkage, link_by_average_affinity
from fastmix._clustering.merging import select_cluster_count
from fastmix._utils.progress import register_callback


def fit_clustering(X, n_clusters="auto", sample_weight=None, **params):
    model = MixtureClustering(n_clusters, random_state=0, **params)
    return model.fit(X, sample_weight=sample_weight)


def stack_clusters(*groups):
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))


def make_skewed_clusters(rng):
    sizes_and_offsets = (900, [0, 0, 0]), (600, [20, 0, 20]), (300, [0, 20, 20])
    return stack_clusters(*(rng.gamma(2, size=(n, 3)) + offset for n, offset in sizes_and_offsets))


@pytest.fixture(scope="module")
def fitted():
    X, labels = make_skewed_clusters(np.random.default_rng(0))
    return fit_clustering(X), X, labels


CLUSTERED_DATA = {
    "moons": lambda rng: make_moons(1000, noise=0.07, random_state=0),
    "rings": lambda rng: make_circles(1500, noise=0.05, factor=0.5, random_state=0),
    "concentric": lambda rng: stack_clusters(*(rng.normal(0, s, (500, 40)) for s in (1, 2))),
    "nested": lambda rng: stack_clusters(
        rng.normal(size=(1500, 8)), rng.normal(0.3, 0.15, (80, 8))
    ),
    "parallel": lambda rng: stack_clusters(
        *(rng.normal([offset, 0, 0], [0.1, 3, 3], (400, 3)) for offset in range(3))
    ),
    "rare": lambda rng: stack_clusters(rng.gamma(4, size=(30_000, 2)), rng.normal(-12, 1, (40, 2))),
    "wide": lambda rng: stack_clusters(*(rng.normal(mean, 1, (150, 300)) for mean in (0, 1))),
    "far apart": lambda rng: stack_clusters(*(rng.lognormal(size=(1500, 3)) + x for x in (0, 900))),
    "small": lambda rng: stack_clusters(*(rng.normal(mean, 1, (15, 2)) for mean in (0, 30, 60))),
    "point mass": lambda rng: stack_clusters(rng.normal(9, 1, (200, 2)), np.zeros((60, 2))),
}
UNIMODAL_DATA = {
    "normal": lambda rng: rng.normal(size=(1000, 5)),
    "lognormal": lambda rng: rng.lognormal(size=(3000, 3)),
    "student": lambda rng: rng.normal(size=(2000, 6)) / np.sqrt(rng.chisquare(3, (2000, 1))),
    "uniform": lambda rng: rng.random((2000, 2)),
    "clipped": lambda rng: rng.normal(size=(3000, 4)).clip(-1, None),
    "rounded": lambda rng: rng.normal(0, 3, (3000, 2)).round(),
    "constant": lambda rng: np.ones((50, 2)),
}


@pytest.mark.parametrize("name", CLUSTERED_DATA)
def test_separated_clusters_are_found(rng, name):
    X, expected = CLUSTERED_DATA[name](rng)
    model = fit_clustering(X)
    assert model.n_clusters_ == expected.max() + 1
    assert adjusted_rand_score(expected, model.labels_) > 0.97


@pytest.mark.parametrize("name", UNIMODAL_DATA)
def test_unimodal_data_is_one_cluster(rng, name):
    assert fit_clustering(UNIMODAL_DATA[name](rng)).n_clusters_ == 1


def test_clusters_are_numbered_by_decreasing_weight(fitted):
    model, _, expected = fitted
    assert model.n_components_ > model.n_clusters_ == 3
    assert_array_equal(model.labels_, expected)
    assert_allclose(model.cluster_weights_, [1 / 2, 1 / 3, 1 / 6], atol=0.005)


def test_clusters_do_not_depend_on_units(fitted):
    _, X, expected = fitted
    assert_array_equal(fit_clustering(X * [1e-6, 1, 1e6] + [0, 1e4, 0]).labels_, expected)


@pytest.mark.parametrize("n_clusters", [1, 2, 7])
def test_integer_count_is_exact(rng, n_clusters):
    model = fit_clustering(rng.normal(size=(300, 2)), n_clusters)
    assert model.n_components_ >= model.n_clusters_ == n_clusters
    assert_array_equal(np.unique(model.labels_), np.arange(n_clusters))


@pytest.mark.parametrize("n_clusters", ["auto", 3])
@pytest.mark.parametrize("distance", [500, 1e9])
def test_far_outlier_is_not_a_cluster(rng, n_clusters, distance):
    X, expected = stack_clusters(*(rng.normal(mean, 1, (200, 2)) for mean in 7 * np.eye(3, 2)))
    model = fit_clustering(np.r_[X, [[distance, -distance]]], n_clusters)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(expected, model.labels_[:-1]) > 0.98


def test_far_outlier_does_not_replace_an_overlapping_cluster(rng):
    X = np.r_[rng.normal(size=(300, 2)), [[500, 500]]]
    assert np.bincount(fit_clustering(X, 2).labels_, minlength=2).min() > 5


def test_cluster_that_is_too_rare_for_the_sample_needs_no_extra_component(rng):
    X, expected = stack_clusters(rng.normal(size=(40_000, 2)), rng.normal(30, 1, (25, 2)))
    model = fit_clustering(X, 2)
    assert model.n_components_ == 2
    assert_array_equal(model.labels_, expected)


def test_thin_spirals_get_enough_components():
    angles, arms = np.tile(np.sqrt(np.linspace(4, 90, 170)), 3), np.arange(3).repeat(170)
    points = angles * np.exp(1j * (angles + arms * 2 * np.pi / 3))
    assert (
        adjusted_rand_score(arms, fit_clustering(np.c_[points.real, points.imag], 3).labels_) == 1
    )


def test_predictions_sum_the_component_posteriors(rng, fitted, dtype, monkeypatch):
    monkeypatch.setattr(cluster_scoring, "MAX_POSTERIOR_VALUES", 2000)
    model = fit_clustering(fitted[1], 6)
    X = rng.permutation(fitted[1]).astype(dtype)
    posterior = model.mixture_.posterior(X)
    expected = np.stack([posterior[:, model.component_clusters_ == c].sum(1) for c in range(6)], 1)
    labels, confidence, log_density = model.evaluate(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert_array_equal(labels, expected.argmax(1))
    assert_array_equal(model.predict(X), labels)
    assert_array_equal(model.component_clusters_[model.predict_components(X)], labels)
    assert_allclose(confidence, expected.max(1), atol=1e-5)
    assert_allclose(log_density, model.score_samples(X), atol=1e-4)


def test_sklearn_clustering_check_passes():
    check_clustering("MixtureClustering", MixtureClustering())


def test_sample_returns_cluster_labels(fitted):
    rows, labels = fitted[0].sample(300)
    assert_array_equal(labels, fitted[0].predict(rows))


def test_noise_rows_have_label_minus_one(rng):
    X, expected = stack_clusters(rng.normal(0, 1, (500, 3)), rng.normal(9, 1, (300, 3)))
    model = fit_clustering(np.r_[X, rng.uniform(-60, 60, (40, 3))], noise=True)
    assert model.n_clusters_ == 2
    assert (model.labels_ == np.r_[expected, np.full(40, -1)]).mean() > 0.99
    labels, confidence, _ = model.evaluate([[50, -50, 50]])
    assert (labels[0], confidence[0].round(3)) == (-1, 1)


def test_missing_values_keep_the_clusters(rng, fitted):
    _, X, expected = fitted
    X = np.where(rng.integers(6, size=(len(X), 1)) == np.arange(3), np.nan, X)
    assert adjusted_rand_score(expected, fit_clustering(X).labels_) > 0.99


def test_integer_weights_equal_repeated_rows(rng, fitted):
    _, X, expected = fitted
    weights = rng.integers(4, size=len(X)) * (expected < 2)
    weighted = fit_clustering(X, sample_weight=weights)
    repeated = fit_clustering(X.repeat(weights, axis=0))
    assert weighted.n_clusters_ == repeated.n_clusters_ == 2
    assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_)


def test_files_and_dask_give_the_same_clusters(fitted, tmp_path):
    model, X, _ = fitted
    np.save(tmp_path / "rows.npy", X)
    for source in fastmix.read(tmp_path / "rows.npy"), da.from_array(X, chunks=(500, 3)):
        assert_array_equal(fit_clustering(source).labels_, model.labels_)


def test_thread_count_does_not_change_the_tree(fitted):
    assert_array_equal(fit_clustering(fitted[1], n_threads=1).linkage_, fitted[0].linkage_)


def test_saved_and_pickled_models_keep_the_tree(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path / "model.npz")
    for restored in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
        assert_array_equal(restored.cut_tree(2), model.cut_tree(2))


@pytest.mark.parametrize("key", ["linkage_", "component_clusters_"])
def test_inconsistent_stored_state_is_rejected(fitted, key):
    state = fitted[0]._export_state()
    with pytest.raises(ValueError, match=key):
        MixtureClustering()._import_state(state | {key: state[key] + 1})


def test_components_can_be_reordered_but_not_changed(rng, fitted):
    original, X, expected = fitted
    model, order = pickle.loads(pickle.dumps(original)), rng.permutation(original.n_components_)
    model.mixture_ = model.mixture_.select_components(order)
    assert_array_equal(model.predict(X), expected)
    assert_array_equal(model.cut_tree(4), original.cut_tree(4)[order])
    with pytest.raises(ValueError, match="merge tree"):
        model.mixture_ = fastmix.Mixture(model.weights_, model.means_ + 1, model.covariances_)


def test_fit_resumes_from_a_snapshot(fitted):
    _, X, expected = fitted
    snapshots = []
    with register_callback(lambda event: event.snapshot and snapshots.append(event.snapshot())):
        fit_clustering(X)
    model, stages = MixtureClustering(random_state=0), set()
    model._resume_from(snapshots[0])
    with register_callback(lambda event: stages.add(event.stage)):
        assert_array_equal(model.fit_predict(X), expected)
    assert stages == {"em"}


def test_cut_tree_agrees_with_scipy(fitted):
    model = fitted[0]
    assert hierarchy.is_valid_linkage(model.linkage_)
    assert hierarchy.is_monotonic(model.linkage_)
    assert_array_equal(model.cut_tree(model.n_clusters_), model.component_clusters_)
    for count in range(1, model.n_components_ + 1):
        clusters = model.cut_tree(count)
        expected = hierarchy.fcluster(model.linkage_, count, "maxclust")
        assert adjusted_rand_score(expected, clusters) == 1
        assert (np.diff(np.bincount(clusters, model.weights_)) <= 0).all()
    with pytest.raises(ValueError, match="exceeds n_components_"):
        model.cut_tree(model.n_components_ + 1)


@pytest.mark.parametrize("n_clusters", [0, 2.0, True, "best", None, 6])
def test_invalid_n_clusters_is_rejected(n_clusters):
    with pytest.raises(ValueError, match="n_clusters"):
        fit_clustering(np.arange(5.0)[:, None], n_clusters)


@given(st.integers(2, 20), st.integers(0, 1 << 30))
def test_unweighted_linkage_matches_scipy(k, seed):
    distances = np.random.default_rng(seed).uniform(0, 1, k * (k - 1) // 2)
    linkage = link_by_average_affinity(1 - squareform(distances), np.ones(k))
    expected = hierarchy.linkage(distances, "average")
    expected[:, 2] = np.log1p(1 / (1 - expected[:, 2]))
    assert_allclose(linkage, expected)
    assert is_valid_linkage(linkage, k)
    assert_array_equal(cut_linkage(linkage, np.arange(k, 0, -1), k), np.arange(k))


def test_valley_z_score_grows_only_with_a_dip(rng):
    def compute_z_score(values):
        return compute_valley_z_score(np.sort(values)[::-1], np.ones(2000), 1000)

    assert compute_z_score(rng.normal(size=2000)) < 1
    assert compute_z_score(rng.uniform(-9, 9, 2000)) < 3
    assert compute_z_score(rng.normal([-2, 2], 1, (1000, 2)).ravel()) > 6


@pytest.mark.parametrize(
    ("evidence", "expected"), [([-1, -1], 1), ([-1, 2], 2), ([-5, 3, -1], 3), ([1, -3, 2], 2)]
)
def test_level_with_the_most_evidence_is_selected(evidence, expected):
    assert select_cluster_count(np.array(evidence)) == expected


@pytest.mark.parametrize(("row_count", "side"), [(15_000, 7), (100_000, 10)])
@pytest.mark.parametrize("seed", range(2))
def test_grid_of_touching_clusters_is_resolved(row_count, side, seed):
    rng = np.random.default_rng(seed)
    centers = 4.5 * np.indices((side, side)).reshape(2, -1).T
    X = rng.choice(centers, row_count) + rng.normal(size=(row_count, 2))
    model = MixtureClustering(random_state=seed).fit(X)
    assert abs(model.n_components_ - side**2) <= 2
    assert model.n_clusters_ >= 0.9 * side**2
