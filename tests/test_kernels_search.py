"""The kernels of the search against NumPy, on both backends and in both precisions."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix._compute import covariance_prior, search_em
from fastmix._compute.covariance_prior import (
    CovariancePrior,
    create_unselected_choices,
    estimate_covariances,
)
from fastmix._compute.search_blocks import RowGroups
from fastmix._compute.search_em import EMBatch, PackedSample, run_em_batch
from fastmix._compute.search_partitions import create_partitions, propose_splits
from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SufficientStatistics,
)
from fastmix._kernels import search_splits
from fastmix._search.candidates import group_rows

MODEL_CODES = covariance_prior.NAMED_MODELS


def make_prior(covariance_type, d, scale=None, floor=1e-12):
    if scale is None:
        scale = np.ones(d) if covariance_type in ("diag", "spherical") else np.eye(d)
    return CovariancePrior(covariance_type, scale, np.full(d, floor), 1e4)


def compute_statistics(X, responsibilities, is_dense=True):
    counts = responsibilities.sum(axis=0)
    means = responsibilities.T @ X / counts[:, None]
    offsets = X - means[:, None]
    scatter = np.einsum("nk,kna,knb->kab", responsibilities, offsets, offsets)
    if is_dense:
        return SufficientStatistics(counts, means, scatter, SCATTER_FULL)
    return SufficientStatistics(counts, means, np.einsum("kaa->ka", scatter), SCATTER_DIAGONAL)


def make_choices(k, model, strength=0.0):
    return np.tile([model, strength, 0.0, 0.0], (k, 1))


def pack_sample(X, dtype=np.float64, weights=None):
    X = X.astype(dtype)
    return PackedSample(X, np.nan_to_num(X), weights, int(np.isnan(X).sum(axis=1).max()))


def select_all_rows(n, run_count=1):
    return RowGroups(np.arange(n), np.array([[0, n]] * run_count))


def run_single(sample, prior, statistics, choices, max_steps, rows=None):
    rows = select_all_rows(len(sample.X)) if rows is None else rows
    batch = EMBatch(np.array([len(choices)]), statistics, choices, rows)
    layers = np.empty((0, sample.X.shape[1]))
    return run_em_batch(sample, prior, layers, batch, max_steps, 0.0, rank_rows=True)


def make_problem(rng, n, d, k, covariance_type="full"):
    """Return overlapping rows, and statistics whose covariances are all well determined."""
    X = rng.normal(size=(n, d)) + rng.normal(size=(k, d))[np.arange(n) % k] / np.sqrt(d)
    pilot = rng.normal(size=(k * 8 * (d + 3), d)) + rng.normal(size=d) / 4
    responsibilities = np.eye(k)[np.arange(len(pilot)) % k]
    return X, compute_statistics(pilot, responsibilities, covariance_type in ("full", "tied"))


def estimate_parameters(statistics, covariance_type):
    counts, scatter = statistics.counts, statistics.scatter
    if not statistics.is_dense:
        scatter = scatter[:, :, None] * np.eye(scatter.shape[1])
    weights, covariances = counts / counts.sum(), scatter / counts[:, None, None]
    covariances = reference.constrain_covariances(covariances, weights, covariance_type)
    return weights, statistics.means, covariances


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 9, 33])
@pytest.mark.parametrize("strength", [0.0, 7.0])
def test_map_covariance_adds_pseudo_rows(backend, rng, d, strength):
    X = rng.normal(size=(40 + 3 * d, d)) @ rng.normal(size=(d, d))
    scale, statistics = (
        np.cov(rng.normal(size=(d, 9 * d))).reshape(d, d),
        compute_statistics(X, np.ones((len(X), 1))),
    )
    choices = make_choices(1, MODEL_CODES["full"], strength)
    actual = estimate_covariances(make_prior("full", d, scale), statistics, choices)
    expected = (statistics.scatter[0] + strength * scale) / (len(X) + strength)
    assert_allclose(actual.covariances[0], expected, 1e-9)
    ratio = np.linalg.solve(expected, scale)
    divergence = (np.trace(ratio) - d - np.linalg.slogdet(ratio)[1]) / 2
    assert_allclose(actual.prior_term, strength * divergence, 1e-7, 1e-9)


@pytest.mark.parametrize(
    ("model", "variances"),
    [
        (covariance_prior.MODEL_SPHERICAL, np.full(16, 3.0)),
        (covariance_prior.MODEL_SPIKED, np.r_[0.01, 30, np.ones(14)]),
        (covariance_prior.MODEL_FULL, np.geomspace(0.01, 100, 16)),
    ],
)
def test_selection_finds_the_true_model(backend, rng, model, variances):
    axes = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    X = rng.normal(size=(1500, 16)) * np.sqrt(variances) @ axes
    estimates = estimate_covariances(
        make_prior("auto", 16), compute_statistics(X, np.ones((1500, 1)))
    )
    assert estimates.choices[0, 0] == model
    assert_allclose(np.linalg.eigvalsh(estimates.covariances[0]), np.sort(variances), 0.15)


@given(st.integers(0, 2**32), st.integers(1, 14), st.integers(1, 30), st.integers(1, 14))
def test_estimate_is_positive_definite_at_any_rank(backend, seed, d, n, rank):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d))
    statistics = compute_statistics(X, np.ones((n, 1)))
    for covariance_type in "auto", "full":
        estimates = estimate_covariances(make_prior(covariance_type, d, floor=1e-6), statistics)
        assert np.isfinite(np.linalg.cholesky(estimates.covariances)).all()
        assert (
            np.isfinite(estimates.costs).all() and estimates.penalty >= estimates.prior_term > -1e-6
        )


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
@pytest.mark.parametrize(("n", "d", "k"), [(63, 1, 1), (64, 3, 2), (65, 4, 5), (2100, 9, 33)])
def test_step_equals_reference(backend, dtype, rng, covariance_type, n, d, k):
    X, statistics = make_problem(rng, n, d, k, covariance_type)
    sample = pack_sample(X, dtype, rng.uniform(0.5, 2, n))
    choices = make_choices(k, MODEL_CODES[covariance_type])
    actual = run_single(sample, make_prior(covariance_type, d), statistics, choices, 1)
    expected = reference.run_e_step(estimate_parameters(statistics, covariance_type), X)
    weighted = expected.responsibilities * sample.weights[:, None]
    sums = compute_statistics(X, weighted, statistics.is_dense)
    tolerance = 1e-6 if dtype == np.float64 else 2e-3
    for name in "counts", "means", "scatter":
        assert_allclose(getattr(actual.statistics, name), getattr(sums, name), tolerance, tolerance)
    assert_allclose(np.ptp(actual.log_densities - expected.log_density), 0, atol=tolerance)
    top_two = np.sort(np.c_[np.zeros(n), expected.responsibilities])[:, -2:]
    assert_allclose(
        expected.responsibilities[range(n), actual.ranking.first], top_two[:, 1], tolerance
    )
    assert_allclose(actual.ranking.odds, top_two[:, 0] / top_two[:, 1], tolerance, 1e-7)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_step_with_missing_values_equals_the_pass(backend, rng, covariance_type):
    X, statistics = make_problem(rng, 300, 5, 3, covariance_type)
    X = reference.insert_missing_values(rng, X, 0.2)
    choices = make_choices(3, MODEL_CODES[covariance_type])
    actual = run_single(pack_sample(X), make_prior(covariance_type, 5), statistics, choices, 1)
    scorer = fastmix.Mixture(*estimate_parameters(statistics, covariance_type)).scorer
    expected = scorer.run_pass(X, None, statistics.scatter_type)
    assert_allclose(actual.statistics.scatter, expected.scatter, 1e-6, 1e-6)
    assert_allclose(actual.objectives + actual.penalties.sum(), expected.log_likelihood, atol=5)


def test_candidate_lists_restrict_the_responsibilities(backend, dtype, rng):
    X, statistics = make_problem(rng, 900, 3, 6)
    labels, candidates = np.arange(900) % 3, np.array([[0, 1, 2], [1, 3, 4], [0, 4, 5]])
    rows = group_rows(labels, 3)._replace(candidates=candidates)
    choices = make_choices(6, MODEL_CODES["full"])
    actual = run_single(pack_sample(X, dtype), make_prior("full", 3), statistics, choices, 1, rows)
    responsibilities = reference.run_e_step(
        estimate_parameters(statistics, "full"), X
    ).responsibilities
    responsibilities *= np.eye(6)[candidates].sum(axis=1)[labels]
    expected = compute_statistics(X, responsibilities / responsibilities.sum(axis=1, keepdims=True))
    assert_allclose(actual.statistics.scatter, expected.scatter, 1e-3, 1e-3)


def test_start_from_labels_sums_each_run_separately(backend, dtype, rng):
    X, labels = (
        rng.normal(size=(700, 6)) + 5,
        np.array([np.arange(700) % 2, np.arange(700) % 4 - 1]),
    )
    empty = SufficientStatistics(np.zeros(5), np.zeros((5, 6)), np.zeros((5, 6, 6)), SCATTER_FULL)
    batch = EMBatch(
        np.array([2, 3]),
        empty,
        create_unselected_choices(5),
        select_all_rows(700, 2),
        labels,
        np.arange(2),
    )
    actual = run_em_batch(
        pack_sample(X, dtype), make_prior("auto", 6), np.empty((0, 6)), batch, 0, 0.0
    )
    expected = compute_statistics(X, np.c_[np.eye(2)[labels[0]], np.eye(4, 3)[labels[1]]])
    assert_allclose(actual.statistics.scatter, expected.scatter, 1e-3, 1e-2)


def test_momentum_reaches_the_optimum_of_plain_em_sooner(backend, rng):
    X = np.r_[rng.normal(0, 1, (1500, 1)), rng.normal(2, 1, (500, 1))]
    sample, prior, choices = (
        pack_sample(X),
        make_prior("diag", 1),
        make_choices(2, MODEL_CODES["diag"]),
    )
    start = plain = compute_statistics(X, np.c_[X < 0, X >= 0] * 1.0, is_dense=False)
    for _ in range(120):
        plain_result = run_single(sample, prior, plain, choices, 1)
        plain = plain_result.statistics
    assert run_single(sample, prior, start, choices, 40).objectives > plain_result.objectives


def test_phases_give_the_bits_of_whole_runs(backend, dtype, monkeypatch, rng):
    X, statistics = make_problem(rng, 5000, 8, 7)
    arguments = (
        pack_sample(X, dtype),
        make_prior("auto", 8),
        statistics,
        create_unselected_choices(7),
        6,
    )
    with fastmix.config(n_threads=1):
        expected = run_single(*arguments)
    monkeypatch.setattr(search_em, "MAX_BATCH_COST", 0)
    with fastmix.config(n_threads=3):
        actual = run_single(*arguments)
    assert_array_equal(actual.statistics.scatter, expected.statistics.scatter)
    assert_array_equal(actual.objectives, expected.objectives)


@pytest.mark.parametrize(("n", "d", "k"), [(63, 1, 2), (64, 8, 3), (129, 5, 4), (1000, 17, 9)])
def test_starts_recover_separated_clusters(backend, dtype, rng, n, d, k):
    expected = np.arange(n) % k
    X = rng.normal(size=(n, d)) + 100 * expected[:, None]
    kmeans, peeled = create_partitions(pack_sample(X, dtype), n, n, k, 1, 10, np.ones((2, d)), rng)
    assert reference.is_same_partition(kmeans, expected)
    assert (peeled >= 0).mean() > 0.8
    assert all(len(set(expected[peeled == label])) == 1 for label in range(peeled.max() + 1))


def make_split_problem(rng, split, n=1000, d=6):
    """Return rows, and the labels that the proposal `split` is designed to find."""
    X, labels = rng.normal(size=(n, d)), rng.random(n) < (0.05 if split == "BALL" else 0.4)
    match split:
        case "MAIN_AXIS":
            X[labels] += 4
        case "RADIUS":
            X[labels] *= 8
        case "PURSUIT" | "PURSUIT_PEAK":
            X[:, 0] = 2 * labels + X[:, 0] / 20
            X = X @ np.linalg.qr(rng.normal(size=(d, d)))[0]
        case "COLUMN_PEAK":
            X[labels, 2] = 1.1
        case "BALL":
            X[labels] = 0.7 + X[labels] / 30
    return X, labels


@pytest.mark.parametrize(
    "split", ["MAIN_AXIS", "RADIUS", "PURSUIT", "PURSUIT_PEAK", "COLUMN_PEAK", "BALL", None]
)
def test_each_proposal_finds_its_structure(backend, dtype, rng, split):
    X, expected = make_split_problem(rng, split)
    statistics = compute_statistics(X, np.ones((len(X), 1)))
    labels, evidence, _ = propose_splits(
        pack_sample(X, dtype),
        make_prior("auto", 6),
        select_all_rows(len(X)),
        statistics,
        rng.normal(size=(12, 6)),
    )
    if split is None:
        assert evidence.max() < 20
    else:
        index = getattr(search_splits, f"SPLIT_{split}")
        assert evidence[0, index] > 50
        assert abs(np.corrcoef(labels[index], expected)[0, 1]) > 0.85
