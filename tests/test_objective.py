"""One penalized likelihood: ties, point masses, few rows, and the selection of k."""

import json

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from fastmix import GaussianMixture
from fastmix._data.column_statistics import compute_column_statistics
from fastmix._em.background import BackgroundModel
from fastmix._em.prior import create_initial_prior
from fastmix._search.removals import list_removals
from fastmix._search.sample import SearchSample
from fastmix.datasets import make_mixture


def fit_model(k, X, sample_weight=None, **options):
    return GaussianMixture(k, random_state=0, **options).fit(X, sample_weight=sample_weight)


def make_degenerate_table(rng, kinds):
    """Return rows and weights with each of the `kinds` of degeneracy."""
    n, d = rng.integers(12, 200), rng.integers(2, 7)
    X, weights = rng.normal(size=(n, d)) + 6 * rng.integers(3, size=(n, 1)), None
    if "zeros" in kinds:
        X[rng.random(n) < 0.4, 0] = 0
    if "rounded" in kinds:
        X[:, -1] = X[:, -1].round()
    if "limit" in kinds:
        X = X.clip(max=11)
    if "redundant" in kinds:
        X = np.c_[X, X.sum(axis=1), np.full(n, 3.0)]
    if "missing" in kinds:
        X[1:][rng.random(X[1:].shape) < 0.1] = np.nan
    if "duplicates" in kinds:
        X = X.repeat(rng.integers(1, 5, n), axis=0)
    if "weights" in kinds:
        weights = rng.lognormal(0, 3, len(X))
    return X, weights


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sets(
        st.sampled_from(
            ["zeros", "rounded", "limit", "redundant", "missing", "duplicates", "weights"]
        )
    ),
    st.sampled_from(["auto", *reference.COVARIANCE_TYPES]),
    st.sampled_from([1, 3, 8, "auto"]),
)
def test_degenerate_tables_fit_and_score_as_reported(seed, kinds, covariance_type, k):
    X, weights = make_degenerate_table(np.random.default_rng(seed), kinds)
    model = fit_model(k, X, weights, covariance_type=covariance_type)
    assert model.converged_ is True
    assert k in ("auto", model.n_components_)
    assert (np.diff(model.weights_) <= 0).all()
    assert model.score(X, sample_weight=weights) > model.lower_bound_ - 0.05


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
def test_prior_leaves_a_well_determined_fit_alone(covariance_type):
    X = make_mixture(3000, 4, 3, random_state=0)[0]
    actual, expected = (
        fit_model(3, X, covariance_type=covariance_type, reg_covar=value) for value in ("auto", 0)
    )
    assert_allclose(actual.covariances_, expected.covariances_, 1e-3, 1e-5)


def test_point_mass_is_one_component(rng):
    X = np.where(rng.random(4000) < 0.25, 0, rng.normal(40, 6, 4000))[:, None]
    model = fit_model("auto", X)
    assert_allclose(model.weights_, [0.75, 0.25], atol=0.02)
    assert_allclose(np.sqrt(model.covariances_.ravel()), [6, 0], atol=0.3)


def test_likelihood_rises_with_k_on_zero_inflated_columns(rng):
    X = rng.lognormal(size=(1500, 4)) * (rng.random((1500, 4)) < 0.6)
    assert (np.diff([fit_model(k, X).score(X) for k in (1, 2, 4, 8, 16)]) > 0).all()


def test_rare_value_has_the_lowest_density(rng):
    X = np.c_[rng.normal(size=(4000, 2)), np.arange(4000) < 4]
    assert set(fit_model(1, X).score_samples(X).argsort()[:4]) == {0, 1, 2, 3}


def test_rarely_observed_column_is_imputed_near_its_values(rng):
    X = np.c_[reference.make_two_clusters(40_000)[0], np.full(40_000, np.nan)]
    X[rng.choice(len(X), 4), 2] = [490, 500, 505, 515]
    assert_allclose(fit_model(2, X).impute(X)[:, 2], 500, atol=30)


def test_bic_selects_the_true_k_on_few_rows(rng):
    X = rng.normal(size=(16, 8)) + 12 * rng.normal(size=(4, 8))[np.arange(16) % 4]
    assert min(range(1, 16), key=lambda k: fit_model(k, X).bic(X)) == 4


@pytest.mark.parametrize("covariance_type", ["auto", "tied", "diag"])
@pytest.mark.parametrize("k", [2, 11])
def test_selection_brackets_its_optimum(covariance_type, k):
    X = make_mixture(2000, 3, k, random_state=1)[0]
    model = fit_model("auto", X, covariance_type=covariance_type)
    k = model.n_components_
    assert model.selection_[k - 1] > min(model.selection_.values()) == model.selection_[k]
    assert model.selection_[k + 1] > model.selection_[k]


def test_selection_exceeds_100_components(rng):
    centers = 15 * np.indices((12, 11)).reshape(2, -1).T
    assert (
        fit_model("auto", centers.repeat(40, axis=0) + rng.normal(size=(5280, 2))).n_components_
        > 125
    )


@pytest.mark.parametrize("factor", [1e-300, 1e-7, 123.0, 1e300])
def test_scaling_the_weights_changes_nothing(rng, factor):
    X, weights = make_mixture(300, 2, 3, random_state=0)[0], rng.uniform(50, 150, 300)
    actual, expected = fit_model("auto", X, weights * factor), fit_model("auto", X, weights)
    assert actual.n_components_ == 3
    assert_allclose(actual.covariances_, expected.covariances_, 1e-5)


def test_many_sparse_columns_do_not_hide_the_clusters(rng):
    labels = np.arange(1200) % 4
    rates = np.c_[rng.gamma(2, 2, (4, 20)), np.full((4, 20), 0.02)]
    X = rng.poisson(rates[labels]) * np.r_[np.ones(20), rng.integers(1, 9, 20)]
    assert adjusted_rand_score(labels, fit_model(4, X).predict(X)) > 0.97


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_warm_start_loop_converges():
    X, model = reference.make_two_clusters()[0], GaussianMixture(2, warm_start=True, max_iter=1)
    assert any(model.fit(X).converged_ for _ in range(10))
    assert json.dumps(model.converged_) == "true"


def test_removing_an_empty_component_costs_nothing(rng):
    X = rng.normal(size=(200, 2)) + 9 * (np.arange(200) % 2)[:, None]
    columns = compute_column_statistics(X)
    prior = create_initial_prior("full", True, columns, len(X))
    sample = SearchSample(X, None, columns, prior, BackgroundModel(), rng)
    mixture = fit_model(2, X).mixture_
    statistics = sample.get_statistics(sample.create_start(mixture))
    statistics = statistics.concatenate(statistics, statistics[:1].scale_weights(0))
    cheapest, *_ = list_removals(sample, sample.create_fit(statistics, sample.rank_rows(mixture)))
    assert 2 in cheapest.components and cheapest.cost <= 0
