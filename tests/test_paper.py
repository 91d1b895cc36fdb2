"""The paper's algorithms against a direct transcription, and its lemmas by simulation."""

import math

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import AroraKannan, Mixture

DELTA = 0.05
DRAW_COUNT = 20_000

ignore_separation_warning = pytest.mark.filterwarnings("ignore:.*try GaussianMixture")


def run_section_3_5(S, w_min, margin=None):
    """Yield each round's quantities, and the rows that it removes."""
    N, T = len(S), np.arange(len(S))
    m = math.ceil(3 * w_min * N / 4)
    margin = 3 * (math.log(N) - math.log(DELTA) + 1) if margin is None else margin
    while len(T) >= m:
        x = T[reference.compute_ball_radii(S[T], m).argmin()]
        distances = reference.compute_distances(S[T], S[x])
        alpha = np.sort(distances)[m - 1]
        beta = reference.compute_max_variance(S[T[distances <= alpha]])
        nu, s = math.sqrt(w_min * beta / 8), 1
        while (distances <= alpha + s * nu).sum() != (distances <= alpha + (s - 1) * nu).sum():
            s += 1
        beta_prime = reference.compute_max_variance(S[T[distances <= alpha + s * nu]])
        radius = alpha + s * nu + margin * math.sqrt(beta_prime)
        yield (
            (x, alpha, beta, nu, s, beta_prime, radius, (distances <= radius).sum()),
            T[distances <= radius],
        )
        T = T[distances > radius]


def run_section_3_4(S):
    N, d = S.shape
    T, t = np.arange(N), math.log(30 * N**2 / DELTA)
    while len(T):
        nearest_distances = reference.compute_ball_radii(S[T], 2)
        x, min_distance = T[nearest_distances.argmin()], nearest_distances.min()
        radius = min_distance * (1 + 4.5 * t / math.sqrt(d))
        distances = reference.compute_distances(S[T], S[x])
        yield (
            (x, min_distance, np.nan, np.nan, 0, np.nan, radius, (distances <= radius).sum()),
            T[distances <= radius],
        )
        T = T[distances > radius]


def make_ellipsoids(rng, d, separation, n=800):
    parameters = reference.make_random_parameters(rng, d, 4)
    means = separation * np.outer(range(4), np.ones(d)) / math.sqrt(d)
    return parameters._replace(means=means).sample_rows(rng, n)


def make_spheres(rng, n=300, d=700):
    labels = np.arange(n) % 3
    return rng.standard_normal((n, d)) * (1 + labels[:, None] / 4) + 12 * labels[:, None], labels


def assert_rounds_match(model, expected, tolerance):
    expected, labels = list(expected), np.full(len(model.labels_), -1)
    for round_index, (_, removed) in enumerate(expected):
        labels[removed] = round_index
    assert_allclose(model.rounds_, [quantities for quantities, _ in expected], tolerance)
    assert_array_equal(model.labels_, labels)


@ignore_separation_warning
@pytest.mark.parametrize("d", [2, 7, 40])
@pytest.mark.parametrize(("separation", "margin"), [(200, None), (25, None), (12, 3.0), (3, 0.5)])
def test_rounds_match_section_3_5(backend, dtype, rng, d, separation, margin):
    X = make_ellipsoids(rng, d, separation)[0].astype(dtype)
    model = AroraKannan(0.125, centers="all", margin=margin).fit(X)
    assert_rounds_match(model, run_section_3_5(X, 0.125, margin), 1e-4)
    assert_array_equal(model.predict(X), model.labels_)


def test_rounds_match_section_3_4(backend, dtype, rng):
    X, labels = make_spheres(rng)
    model = AroraKannan(0.3, method="spherical", centers="all").fit(X.astype(dtype))
    for i, peeling_round in enumerate(model.rounds_):  # Either row of the closest pair may be x₀.
        pair = reference.compute_distances(X, X[peeling_round.center]).argsort()[:2]
        model.rounds_[i] = peeling_round._replace(center=pair.min())
    assert_rounds_match(model, run_section_3_4(X.astype(dtype)), 1e-5)
    assert reference.is_same_partition(model.labels_, labels)


@pytest.mark.parametrize("seed", range(3))
def test_sampled_centers_recover_exact_partition(seed):
    rng = np.random.default_rng(seed)
    concentric_labels = np.arange(600) % 2
    concentric = rng.standard_normal((600, 200)) * (1 + 99 * concentric_labels[:, None])
    for model, (X, labels) in [
        (AroraKannan(0.1), make_ellipsoids(rng, 5, 200, n=30_000)),
        (AroraKannan(0.4), (concentric, concentric_labels)),
        (AroraKannan(0.3, method="spherical"), make_spheres(rng)),
    ]:
        assert reference.is_same_partition(
            model.set_params(random_state=seed).fit_predict(X), labels
        )


def test_mixture_has_moments_of_each_cluster(rng):
    X, _ = make_ellipsoids(rng, 3, 200, n=8000)
    model = AroraKannan(0.1, random_state=0).fit(X)
    clusters = [X[model.labels_ == j] for j in range(4)]
    assert_allclose(model.mixture_.weights, [len(rows) / len(X) for rows in clusters])
    assert_allclose(model.mixture_.means, [rows.mean(axis=0) for rows in clusters])
    assert_allclose(
        model.mixture_.covariances, [*map(reference.compute_covariance, clusters)], atol=0.1
    )


def test_single_cluster_warns(rng):
    with pytest.warns(UserWarning, match="only one set.*GaussianMixture"):
        model = AroraKannan(0.1, random_state=0).fit(make_ellipsoids(rng, 2, 3)[0])
    assert model.n_components_ == 1
    assert model.notes_ == ["Peeling found only one set"]


def test_unassigned_rows_are_labeled_and_reported(rng):
    X = np.r_[make_ellipsoids(rng, 2, 200)[0], 1e4 + rng.standard_normal((6, 2))]
    with pytest.warns(UserWarning, match="6 rows were left over.*GaussianMixture"):
        model = AroraKannan(0.1, random_state=0).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_ < 0), range(800, 806))
    labels, confidence, _ = model.evaluate(X)
    assert_array_equal(labels, model.labels_)
    assert_array_equal(confidence, labels >= 0)


@pytest.mark.parametrize("method", ["general", "spherical"])
def test_point_mass_components_are_recovered(method):
    labels = np.arange(300) % 3
    model = AroraKannan(0.3, method=method, random_state=0).fit(np.eye(3)[labels])
    assert reference.is_same_partition(model.labels_, labels)


@pytest.mark.parametrize("d", [3, 30])
@pytest.mark.parametrize("distinct_row_count", [0, 20, 100])
def test_component_with_ball_of_duplicates_is_peeled_completely(rng, d, distinct_row_count):
    X, labels = make_ellipsoids(rng, d, 200)
    duplicate_indices = np.flatnonzero(labels == 0)[distinct_row_count:]
    X[duplicate_indices] = 0
    model = AroraKannan(0.05, centers="all").fit(X)
    assert model.rounds_[0].center in duplicate_indices
    assert reference.is_same_partition(model.labels_, labels)


def test_duplicate_in_a_wide_component_does_not_start_a_round(dtype, rng):
    X = rng.normal(size=(200, 128)) * np.repeat([1, 100], 100)[:, None]
    model = AroraKannan(0.4, method="spherical", centers="all").fit(np.r_[X, X[-1:]].astype(dtype))
    assert_array_equal(model.labels_, np.repeat([0, 1], [100, 101]))


def test_repeated_rows_are_not_the_closest_pair(rng):
    X, labels = make_spheres(rng)
    model = AroraKannan(0.3, method="spherical", centers="all").fit(np.r_[X, X[:30]])
    assert reference.is_same_partition(model.labels_, np.r_[labels, labels[:30]])


class Gaussian:
    """A zero-mean Gaussian, with R and σ_max as the library computes them."""

    def __init__(self, variances):
        self.variances = variances
        self.mixture = Mixture([1], np.zeros((1, len(variances))), [variances])
        (self.R,), (self.sigma,) = self.mixture.separation()[:2]

    def draw_rows(self, rng):
        return self.mixture.sample(DRAW_COUNT, rng)[0]


@pytest.fixture(
    params=[np.ones(1), np.ones(100), np.geomspace(1, 1e-3, 30), np.r_[25, np.ones(60)]],
    ids=["line", "sphere", "ellipsoid", "spike"],
)
def F(request):
    return Gaussian(request.param)


def compute_squared_norms(X):
    return np.square(X).sum(axis=1)


def compute_fraction_between(low, values, high):
    return np.mean((low <= values) & (values <= high))


def test_median_radius_contains_half_the_mass(F, rng):
    assert_allclose(np.mean(compute_squared_norms(F.draw_rows(rng)) <= F.R**2), 0.5, atol=0.012)


def test_lemma_5(F, rng):
    radii = np.sqrt(compute_squared_norms(F.draw_rows(rng)))
    for t in 0.5, 1, 2, 4:
        assert compute_fraction_between(
            F.R - t * F.sigma, radii, F.R + t * F.sigma
        ) >= 1 - math.exp(-t)


@pytest.mark.parametrize("distance", [0, 3, 100])
def test_lemma_6(F, rng, distance):
    x = F.draw_rows(rng)
    x[:, 0] -= distance  # z lies along the widest axis, which is the worst case.
    for t in 1, 2, 4:
        cross_term = 2 * math.sqrt(2 * t) * distance * F.sigma
        low = max(F.R - t * F.sigma, 0) ** 2 + distance**2 - cross_term
        high = (F.R + t * F.sigma) ** 2 + distance**2 + cross_term
        assert compute_fraction_between(low, compute_squared_norms(x), high) >= 1 - 2 * math.exp(-t)


def test_lemma_7(F, rng):
    squared_distances = compute_squared_norms(F.draw_rows(rng) - F.draw_rows(rng))
    for t in 1.5, 2, 4:
        low, high = 2 * F.R**2 - 8 * t * F.sigma * F.R, 2 * (F.R + 2 * t * F.sigma) ** 2
        assert compute_fraction_between(low, squared_distances, high) >= 1 - 3 * math.exp(-t)


@pytest.mark.parametrize("t", [2, 4])
def test_lemma_8_at_minimum_separation_of_definition_3(F, rng, t):
    G = Gaussian(4 * F.variances[::-1])
    linear, quadratic = t * (F.R + G.R) * (F.sigma + G.sigma), t**2 * (F.sigma**2 + G.sigma**2)
    means = np.zeros((2, len(F.variances)))
    means[1, 0] = math.sqrt(500 * linear + 100 * quadratic - abs(F.R**2 - G.R**2))
    assert_allclose(Mixture([0.5, 0.5], means, [F.variances, G.variances]).separation().t, t)
    low = 2 * min(F.R, G.R) ** 2 + 60 * linear + 30 * quadratic
    squared_distances = compute_squared_norms(F.draw_rows(rng) - G.draw_rows(rng) - means[1])
    assert compute_fraction_between(low, squared_distances, np.inf) >= 1 - 6 * math.exp(-t)
