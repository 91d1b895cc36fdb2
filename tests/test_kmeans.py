"""`KMeans`, which implements section 4 of the paper."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare, norm

from fastmix import ConvergenceWarning, KMeans, load
from fastmix._clustering.seeding import run_kmeans_plus_plus, run_local_search
from fastmix._data.array import ArraySource
from fastmix._data.inputs import split_into_blocks
from fastmix._estimators import kmeans


def compute_min_inertia(X, k, weights):
    """Return the minimum inertia over all assignments of the rows."""
    assignments = np.array(list(itertools.product(range(k), repeat=len(X))))
    membership_weights = np.eye(k)[assignments].mT * weights
    explained_squares = np.square(membership_weights @ X).sum(axis=2) / membership_weights.sum(
        axis=2
    ).clip(1e-300)
    return weights @ np.square(X).sum(axis=1) - explained_squares.sum(axis=1).max()


@pytest.mark.parametrize("weighted", [False, True])
def test_inertia_is_near_brute_force_minimum(rng, weighted):
    """The problem is NP-hard, so a fit may exceed the minimum, but rarely and by a small ratio."""
    ratios = []
    for seed in range(20):
        X, k = rng.standard_normal((8, 2)), 2 + seed % 2
        weights = rng.integers(1, 5, 8) if weighted else np.ones(8)
        models = (KMeans(k, n_init=n_init, random_state=seed) for n_init in (1, 20))
        inertias = [model.fit(X, sample_weight=weights).inertia_ for model in models]
        ratios.append(np.divide(inertias, compute_min_inertia(X, k, weights)))
    single_run, best_run = np.transpose(ratios)
    assert_allclose([single_run.min(), np.median(single_run), np.quantile(best_run, 0.9)], 1)
    assert single_run.mean() < 1.05 and best_run.max() < 1.05


@pytest.mark.parametrize("seed", range(3))
def test_high_dimensional_clusters_are_recovered(rng, seed):
    labels = np.arange(900) % 9
    X = rng.standard_normal((900, 400)) + 9 * np.eye(9, 400)[labels]
    assert reference.is_same_partition(KMeans(9, random_state=seed).fit_predict(X), labels)


@pytest.mark.parametrize("seed", range(3))
def test_many_separated_clusters_are_recovered(rng, seed):
    labels = np.repeat(np.arange(36), rng.integers(20, 200, 36))
    X = 14 * np.c_[labels // 6, labels % 6] + rng.standard_normal((len(labels), 2))
    assert reference.is_same_partition(KMeans(36, random_state=seed).fit_predict(X), labels)


def test_rare_distant_cluster_gets_center(rng):
    X = rng.standard_normal((200_000, 2))
    X[-3:] += 1e4
    assert sorted(np.bincount(KMeans(2, random_state=0).fit(X).labels_)) == [3, 199_997]


@pytest.mark.parametrize(
    "options", [{"max_iter": 1}, {"max_iter": 5}, {}, {"tol": 1e-2}, {"tol": 0}]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_explicit_init_matches_sklearn(rng, options, weighted):
    X = rng.standard_normal((900, 4))
    weights = rng.uniform(0.9, 1.1, len(X)) if weighted else None
    model, sklearn_model = (
        estimator_class(7, init=X[:7], n_init=1, **options).fit(X, sample_weight=weights)
        for estimator_class in (KMeans, sklearn.cluster.KMeans)
    )
    for name in (name for name in vars(sklearn_model) if name.endswith("_")):
        assert_allclose(getattr(model, name), getattr(sklearn_model, name), 1e-9, err_msg=name)
    for name in "predict", "transform", "score":
        assert_allclose(
            getattr(model, name)(X), getattr(sklearn_model, name)(X), 1e-9, err_msg=name
        )
    assert_array_equal(model.get_feature_names_out(), sklearn_model.get_feature_names_out())


def test_empty_cluster_relocation_matches_sklearn(rng):
    X = rng.standard_normal((200, 2))
    initial_centers = np.r_[X[:3], [[99.0, 99.0]]]
    model, sklearn_model = (
        estimator_class(4, init=initial_centers, n_init=1).fit(X)
        for estimator_class in (KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(model.cluster_centers_, sklearn_model.cluster_centers_)


def test_identical_initial_centers_separate(rng):
    model = KMeans(5, init=np.zeros((5, 2))).fit(rng.standard_normal((200, 2)))
    assert set(model.labels_) == set(range(5))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_as_many_clusters_as_distinct_rows(rng, dtype, init):
    labels = rng.permutation(np.repeat(range(6), [1, 1, 2, 50, 300, 7]))
    model = KMeans(6, init=init, random_state=0).fit(rng.random((6, 3)).astype(dtype)[labels])
    assert reference.is_same_partition(model.labels_, labels)
    assert model.inertia_ < 1e-10


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_warns(init):
    X = np.eye(3)[np.arange(30) % 3]
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\) found"):
        model = KMeans(5, init=init, random_state=0).fit(X)
    assert_allclose(model.cluster_centers_[model.labels_], X, atol=1e-15)
    assert np.isfinite(model.evaluate(X).log_density).all()


def test_weights_equal_repeated_rows(rng):
    X, counts = rng.standard_normal((300, 3)), np.r_[[1] * 4, rng.integers(0, 4, 296)]
    weighted = KMeans(4, init=X[:4]).fit(X, sample_weight=counts)
    repeated = KMeans(4, init=X[:4]).fit(np.repeat(X, counts, axis=0))
    for name in "cluster_centers_", "inertia_", "variance_", "log_likelihood_":
        assert_allclose(getattr(weighted, name), getattr(repeated, name))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_zero_weight_rows_get_no_center(dtype, init):
    X, labels = reference.make_two_clusters()
    padded, weights = np.r_[[[1e9, 1e9]] * 50, X].astype(dtype), np.r_[[0] * 50, [1] * len(X)]
    predicted_labels = KMeans(2, init=init, random_state=0).fit_predict(
        padded, sample_weight=weights
    )
    assert reference.is_same_partition(predicted_labels[50:], labels)


def test_callable_init():
    X, random_draws = reference.make_two_clusters()[0], []

    def select_first_rows(rows, k, random_state):
        random_draws.append(random_state.rand())
        return rows[:k]

    model = KMeans(2, init=select_first_rows, n_init=3, random_state=0).fit(X)
    assert_array_equal(model.labels_, KMeans(2, init=X[:2]).fit(X).labels_)
    assert len(set(random_draws)) == 3


def test_mixture_has_shared_spherical_variance():
    X, _ = reference.make_two_clusters(d=3)
    model = KMeans(3, random_state=0).fit(X)
    residuals = X - model.cluster_centers_[model.labels_]
    assert_allclose(model.variance_, np.mean(residuals**2))
    assert_allclose(model.log_likelihood_, norm.logpdf(residuals, scale=model.variance_**0.5).sum())
    assert_allclose(model.mixture_.weights, np.bincount(model.labels_) / len(X))
    assert_array_equal(model.mixture_.means, model.cluster_centers_)
    assert_allclose(model.mixture_.covariances, [model.variance_ * np.eye(3)] * 3)


def test_evaluate_returns_posterior_of_nearest_center(rng):
    X = rng.exponential(size=(500, 1))
    model = KMeans(3, random_state=0).fit(X)
    labels, confidence, log_density = model.evaluate(X)
    assert_array_equal(labels, model.labels_)
    assert (labels != model.mixture_.predict(X)).any()
    assert_allclose(confidence, model.mixture_.posterior(X)[np.arange(len(X)), labels])
    assert_allclose(log_density, model.mixture_.logpdf(X))


def test_float32_rows_with_centers_whose_squares_overflow():
    model = KMeans(2, init=[[3e25], [1e25]]).fit([[3e25], [1e25]])
    X = np.ones((3, 1), np.float32)
    assert_array_equal(model.predict(X), 1)
    assert_allclose(model.transform(X)[0], [3e25, 1e25])


def test_seeds_have_kmeans_plus_plus_distribution(rng):
    X, weights = np.array([[0.0], [1.0], [2.5], [4.0]]), np.array([1.0, 2.0, 1.0, 0.5])
    squared_distances, probabilities = reference.compute_squared_distances(X, X), {}
    for order in itertools.permutations(range(4), 3):
        probability = weights[order[0]] / weights.sum()
        for count in 1, 2:
            scores = weights * squared_distances[list(order[:count])].min(axis=0)
            probability *= scores[order[count]] / scores.sum()
        probabilities[tuple(X[order, 0])] = probability
    source, draw_count = ArraySource(X, weights), 1000
    draws = [tuple(run_kmeans_plus_plus(source, 3, rng)[:, 0]) for _ in range(draw_count)]
    counts = [draws.count(centers) for centers in probabilities]
    assert chisquare(counts, draw_count * np.array([*probabilities.values()])).pvalue > 0.01


@pytest.mark.parametrize("d", [2, 40])
def test_local_search_lowers_inertia_and_keeps_partition_exact(rng, dtype, d):
    X = (rng.standard_normal((900, d)) + 5 * rng.integers(4, size=(900, 1))).astype(dtype)
    centers = X[X[:, 0].argsort()[:40]].astype(float)
    initial_inertia = reference.compute_squared_distances(X, centers).min(axis=1).sum()
    assignment = run_local_search(ArraySource(X), centers, rng).assignment
    squared_distances = np.sort(reference.compute_squared_distances(X, centers))
    assert_allclose(np.square(assignment[1:]).T, squared_distances[:, :2], 1e-4)
    assert squared_distances[:, 0].sum() < initial_inertia / 2


@pytest.mark.parametrize("row_count", [500, 20_000])
def test_inertia_is_at_most_that_of_seeds(rng, row_count):
    X = rng.standard_cauchy((row_count, 3))
    for seed in range(3):
        generator = np.random.default_rng(seed)
        seeds = run_kmeans_plus_plus(ArraySource(X), 12, generator)
        seed_inertia = run_local_search(ArraySource(X), seeds, generator).compute_costs()[0].sum()
        assert KMeans(12, random_state=np.random.default_rng(seed)).fit(X).inertia_ <= seed_inertia


def test_source_of_several_blocks_matches_array(rng, monkeypatch):
    X = rng.standard_normal((3000, 3)) + 9 * rng.integers(2, size=(3000, 3))
    expected = KMeans(8, random_state=0).fit(X)
    monkeypatch.setattr(kmeans, "MAX_CONVERTED_VALUES", 0)
    monkeypatch.setattr("fastmix._data.base.MAX_BLOCK_VALUES", 4000)
    model = KMeans(8, random_state=0).fit(split_into_blocks(ArraySource(X)))
    assert reference.is_same_partition(model.labels_, expected.labels_)
    assert_allclose(model.inertia_, expected.inertia_)


def test_reordered_centers_keep_their_weights(tmp_path):
    X = np.repeat([[0.0], [1.0], [10.0], [11.0], [20.0]], [10, 10, 5, 5, 3], axis=0)
    model = KMeans(3, init=[[0], [10], [20]]).fit(X)
    expected = model.evaluate(X)
    model.cluster_centers_ = model.cluster_centers_[::-1]
    model.save(tmp_path / "model.npz")
    for copy in model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.mixture_.weights, np.array([3, 10, 20]) / 33)
        assert_array_equal(copy.predict(X), 2 - expected.labels)
        assert_allclose(copy.evaluate(X)[1:], expected[1:])
        assert_allclose(copy.transform([[0.0]]), [[20, 10.5, 0.5]])


def test_centers_edited_in_place_take_effect():
    model = KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0], [12.0]])
    centers = model.cluster_centers_
    for value in 50.0, 60.0:
        centers[0] = value
        assert_array_equal(model.mixture_.means, [[value], [11]])
    assert model.score([[61.0]]) == -1


def test_model_built_by_assigning_centers(tmp_path):
    model = KMeans()
    model.cluster_centers_ = [[0, 0], [4, 4]]
    model.save(tmp_path / "model.npz")
    for copy in model, load(tmp_path / "model.npz"):
        assert (copy.n_features_in_, copy.n_components_) == (2, 2)
        assert copy.evaluate([[3.0, 3.0], [1.0, 0.0]]).labels.tolist() == [1, 0]
        assert "2 clusters" in copy.summary()


@pytest.mark.parametrize("centers", [[[1.0, 2.0]], [1.0, 2.0], [[np.nan]], "text"])
def test_invalid_assigned_centers_raise_at_first_use(centers):
    model = KMeans(2).fit([[0.0], [2.0], [10.0]])
    model.cluster_centers_ = centers
    with pytest.raises(ValueError, match="cluster_centers_ must"):
        model.predict([[1.0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"init": [[0.0]], "n_init": 5}, "n_init=5"), ({"algorithm": "elkan"}, "single cluster")],
)
def test_ineffective_options_warn(options, message):
    with pytest.warns(RuntimeWarning, match=message):
        KMeans(1, **options).fit([[0.0], [1.0]])


def test_input_features_are_checked():
    frame = pd.DataFrame({"x": [0.0, 1.0]})
    assert KMeans(1).fit(frame).get_feature_names_out(["x"]).tolist() == ["kmeans0"]
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        KMeans(1).fit(frame).get_feature_names_out(["y"])
    with pytest.raises(ValueError, match=r"number of features \(1\), got 2"):
        KMeans(1).fit(frame.to_numpy()).get_feature_names_out(["x", "y"])
