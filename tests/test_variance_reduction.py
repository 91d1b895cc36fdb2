"""Variance-reduced EM, which iterates on a subsample of low-confidence rows between passes."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr

import fastmix
from fastmix._compute.sufficient_statistics import SCATTER_FULL
from fastmix._data.array import ArraySource
from fastmix._em import variance_reduction
from fastmix._em.e_step import EStep
from fastmix._em.m_step import MStep
from fastmix._em.tuning import VARIANCE_REDUCTION_TUNING
from fastmix._fitting.row_collection import collect_rows
from fastmix.datasets import make_mixture

ROW_COUNT = 210_000


def fit_model(X, sample_weight=None, **options):
    model = fastmix.GaussianMixture(4, random_state=0, tol=1e-6, **options)
    return model.fit(X, sample_weight=sample_weight)


def measure_remaining_gain(model, X, sample_weight=None):
    converged_score = model.score(X, sample_weight=sample_weight)
    model.set_params(warm_start=True, tol=1e-10).fit(X, sample_weight=sample_weight)
    return model.score(X, sample_weight=sample_weight) - converged_score


@pytest.fixture(scope="module")
def X():
    return make_mixture(ROW_COUNT, 5, 4, separation=2.2, random_state=3)[0]


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
@pytest.mark.parametrize("layer_count", [0, 2])
def test_q_plus_entropy_equals_log_likelihood(rng, covariance_type, layer_count):
    truth = reference.make_random_parameters(rng, 5, 3, covariance_type, separation=2.0)
    rows = truth.sample_rows(rng, 500)[0]
    mixture = (
        fastmix.GaussianMixture(**truth.get_init_arguments(covariance_type), max_iter=0)
        .fit(rows)
        .mixture_
    )
    if layer_count:
        background = fastmix.Background(
            np.full(layer_count, 0.1), rows[0], rng.uniform(9, 20, (layer_count, 5))
        )
        mixture = fastmix.Mixture(truth.weights * 0.8, truth.means, truth.covariances, background)
    for scatter_type in {SCATTER_FULL, mixture.covariance_model.scatter_type}:
        statistics = EStep(ArraySource(rows), log_responsibility_cutoff=-700.0).compute_statistics(
            mixture, scatter_type
        )
        entropy = (
            statistics.entropy
            if layer_count
            else entr(reference.run_e_step(truth, rows).responsibilities).sum()
        )
        assert_allclose(
            mixture.scorer.compute_expected_log_likelihood(statistics) + entropy,
            mixture.logpdf(rows).sum(),
        )


@pytest.mark.parametrize("weighted", [False, True])
def test_low_confidence_sample_estimates_the_total_entropy(rng, X, weighted):
    weights = rng.integers(0, 5, len(X)) * 1.0 if weighted else None
    e_step, m_step = EStep(ArraySource(X, weights)), MStep("full", None)
    statistics = e_step.compute_statistics(fit_model(X).mixture_, SCATTER_FULL)
    state, collected = collect_rows(e_step, m_step, SCATTER_FULL, 0.0, 1 / 32, statistics, None)
    subsample_statistics = EStep(ArraySource(*collected.low_confidence[:2])).compute_statistics(
        state.mixture, SCATTER_FULL
    )
    assert len(collected.low_confidence.X) < len(X) / 30
    assert_allclose(subsample_statistics.entropy, state.statistics.entropy, 0.05)


@pytest.mark.parametrize("covariance_type", ["auto", *reference.COVARIANCE_TYPES])
def test_variance_reduction_halves_the_pass_count(monkeypatch, X, dtype, covariance_type):
    variance_reduced = fit_model(X.astype(dtype), covariance_type=covariance_type)
    disabled = replace(VARIANCE_REDUCTION_TUNING, min_value_count=np.inf)
    monkeypatch.setattr(variance_reduction, "VARIANCE_REDUCTION_TUNING", disabled)
    baseline = fit_model(X.astype(dtype), covariance_type=covariance_type)
    assert variance_reduced.converged_
    assert variance_reduced.n_iter_ <= baseline.n_iter_ / 2
    assert variance_reduced.score(X) > baseline.score(X) - 2e-6


@pytest.mark.parametrize("case", ["plain", "missing", "weights", "noise", "sorted", "separated"])
def test_remaining_gain_is_small_after_few_passes(rng, X, case):
    weights = rng.integers(0, 5, len(X)) if case == "weights" else None
    rows = {
        "missing": lambda: reference.insert_missing_values(rng, X, 0.15),
        "noise": lambda: np.r_[X, rng.uniform(-30, 30, (3000, 5))],
        "sorted": lambda: X[X[:, 0].argsort()],
        "separated": lambda: make_mixture(ROW_COUNT, 5, 4, separation=40, random_state=0)[0],
    }.get(case, lambda: X)()
    model = fit_model(rows, weights, covariance_type="full", noise=case == "noise")
    assert model.n_iter_ <= 4
    assert np.diff([*model.lower_bounds_, model.score(rows, sample_weight=weights)]).min() > -1e-9
    assert measure_remaining_gain(model, rows, weights) < 2e-6


@pytest.mark.parametrize("weight_scale", [3, 30, 3000])
def test_biased_subsample_does_not_change_the_optimum(monkeypatch, X, weight_scale):
    def create_biased_em(e_step, sample, *arguments):
        return variance_reduction.VarianceReducedEM(
            e_step, sample._replace(weight_scale=weight_scale), *arguments
        )

    expected = fit_model(X).score(X)
    monkeypatch.setattr("fastmix._fitting.pipeline.VarianceReducedEM", create_biased_em)
    model = fit_model(X)
    assert np.diff(model.lower_bounds_).min() > -1e-9
    assert_allclose(model.score(X), expected, 0, 5e-6)


def test_result_is_independent_of_thread_count(X):
    assert_array_equal(fit_model(X, n_threads=1).means_, fit_model(X, n_threads=3).means_)


def test_file_and_dask_sources_match_the_array_result(tmp_path, X):
    da = pytest.importorskip("dask.array")
    np.save(tmp_path / "rows.npy", X)
    expected = fit_model(X).means_
    for rows in fastmix.read(tmp_path / "rows.npy"), da.from_array(X, (50_000, 5)):
        assert_allclose(fit_model(rows).means_, expected, 1e-9)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_zero_weight_rows_do_not_affect_the_subsample(rng, X, missing_fraction):
    rows, weights = (
        reference.insert_missing_values(rng, X, missing_fraction),
        np.arange(len(X)) >= 0.6 * len(X),
    )
    rows[~weights] *= 1e12
    nonzero_weight_rows = rows[weights]
    assert_allclose(
        fit_model(rows, weights).score(nonzero_weight_rows),
        fit_model(nonzero_weight_rows).score(nonzero_weight_rows),
        0,
        1e-5,
    )
