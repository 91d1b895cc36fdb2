"""Distinct rows, the effective sample size and the search sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._data import base, distinct_rows, sampling
from fastmix._data.inputs import as_source
from fastmix._data.sampling import compute_unit_weight, draw_search_sample
from fastmix._data.validation import normalize_weights, validate_source


def draw_rows(X, weights=None, size=1000):
    summary = normalize_weights(validate_source(as_source(X, weights), allow_missing=True))
    return draw_search_sample(summary, size, np.random.default_rng(0))


def compute_effective_size(X, weights=None):
    total_weight = len(X) if weights is None else np.sum(weights)
    return total_weight / compute_unit_weight(as_source(np.reshape(X, (len(X), -1)), weights))


def compute_kish_size(weights):
    return weights.sum() ** 2 / np.square(weights, dtype=float).sum()


def draw_bimodal_values(rng, count):
    return np.where(rng.random(count) < 0.6, rng.normal(10, 1.5, count), rng.normal(17, 2, count))


def draw_degenerate_table(rng):
    """Return rows that mix rounding, a point mass and missing values, and integer weights."""
    X = rng.normal(size=(rng.integers(2, 400), rng.integers(1, 6))) * 3
    X = np.where(rng.random(X.shape[1]) < 0.5, X.round(), X)
    X[rng.random(len(X)) < rng.choice([0, 0.3])] = 0
    X[1:][rng.random(X[1:].shape) < rng.choice([0, 0.2])] = np.nan
    return X, np.r_[1, rng.integers(0, rng.choice([2, 5, 50]), len(X) - 1)]


def assert_same_sample(actual, expected):
    assert_array_equal(actual.X, expected.X)
    assert (actual.weights is None) == (expected.weights is None)
    if expected.weights is not None:
        assert_allclose(actual.weights, expected.weights)
    assert_allclose(actual.row_count, expected.row_count)
    assert actual.is_complete == expected.is_complete


@pytest.mark.parametrize("has_collisions", [False, True])
def test_merged_rows_match_reference(rng, dtype, monkeypatch, has_collisions):
    X = rng.choice([0.0, -0.0, 1.0, -1.0, np.nan, -np.nan], (500, 4)).astype(dtype)
    weights = rng.random(len(X))
    if has_collisions:
        monkeypatch.setattr(distinct_rows, "hash_rows", lambda X: np.zeros(len(X), np.uint64))

    def sum_by_row(X, weights):
        rows, inverse = np.unique(np.nan_to_num(X, nan=9), axis=0, return_inverse=True)
        return np.c_[rows, np.bincount(inverse, weights)]

    merged, expected = distinct_rows.merge_equal_rows(X, weights), sum_by_row(X, weights)
    assert_allclose(sum_by_row(*merged), expected)
    assert has_collisions or len(merged.X) == len(expected)


@pytest.mark.parametrize("seed", range(30))
def test_sample_depends_only_on_relative_weights_of_distinct_rows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    (X, counts), size = draw_degenerate_table(rng), rng.choice([40, 1000])
    expected = draw_rows(X, counts, size)
    assert len(np.unique(np.nan_to_num(expected.X, nan=99), axis=0)) == len(expected.X)
    assert not np.isnan(expected.X).all(axis=1).any()
    assert_same_sample(draw_rows(np.repeat(X, counts, axis=0), None, size), expected)
    for factor in 1e-300, 1 / 3, 1e300:
        assert_same_sample(draw_rows(X, counts * factor, size), expected)
    if expected.is_complete:
        order, rescaled = rng.permutation(len(X)), expected._replace(X=expected.X * 4)
        assert_same_sample(draw_rows(X[order] * 4, counts[order], size), rescaled)
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", 100)
    assert_same_sample(draw_rows(np.repeat(X, 2, axis=1)[:, ::2], counts, size), expected)


@pytest.mark.parametrize(("row_count", "expected_size"), [(1, 1), (150, 150), (151, 100)])
def test_sample_is_complete_up_to_one_and_a_half_sizes(rng, dtype, row_count, expected_size):
    sample = draw_rows(rng.normal(size=(row_count, 2)).astype(dtype), size=100)
    assert (sample.X.shape, sample.X.dtype) == ((expected_size, 2), np.float64)
    assert sample.weights is None
    assert (sample.row_count, sample.is_complete) == (row_count, row_count == expected_size)


@pytest.mark.parametrize("max_distinct_rows", [2000, 20_000])
def test_partial_sample_represents_weighted_rows(rng, monkeypatch, max_distinct_rows):
    monkeypatch.setattr(sampling, "MAX_DISTINCT_ROWS", max_distinct_rows)
    X = np.sort(rng.normal(size=(10_000, 1)), axis=0)
    weights = np.where(X[:, 0] > 0, rng.uniform(1, 9, len(X)), 0)
    sample = draw_rows(X, weights)
    assert_allclose(np.average(sample.X[:, 0], weights=sample.weights), 0.8, atol=0.06)
    assert_allclose(sample.row_count, compute_kish_size(weights))
    assert_allclose(len(sample.X) if sample.weights is None else sample.weights.sum(), 1000)


@pytest.mark.parametrize("row_count", [2000, 30_000, 100_000])
def test_sample_is_unbiased_if_the_data_was_generated_with_the_same_seed(row_count):
    X = np.random.default_rng(7).random((row_count, 1))
    summary = normalize_weights(validate_source(as_source(X, None), allow_missing=True))
    sample = draw_search_sample(summary, 1000, np.random.default_rng(7))
    assert_allclose(sample.X.mean(), 0.5, atol=0.03)


def test_unweighted_ties_count_in_full(rng):
    values = draw_bimodal_values(rng, 20_000)
    tables = [
        values.round(),
        values.round(2),
        np.where(rng.random(len(values)) < 0.3, 0, values),
        rng.random((5000, 6)) < 0.3,
        rng.integers(1, 6, 5000),
        np.repeat(rng.normal(size=(2000, 3)), rng.zipf(2.5, 2000), axis=0),
    ]
    assert_allclose([compute_effective_size(X) for X in tables], [len(X) for X in tables])


@pytest.mark.parametrize("bins", [12, 60, 500, np.linspace(8, 20, 25), np.geomspace(3, 30, 40)])
def test_histogram_keeps_its_count(rng, bins):
    counts, edges = np.histogram(draw_bimodal_values(rng, 50_000), bins)
    assert_allclose(compute_effective_size(edges[1:], counts / counts.sum()), counts.sum())


def test_survey_weights_give_kish_size(rng):
    X = rng.normal(size=(3000, 2))
    strata = np.where(rng.random(len(X)) < 0.9, 1, 20)
    for weights in rng.uniform(50, 150, len(X)), rng.integers(1, 9, len(X)), strata:
        assert_allclose(compute_effective_size(X, weights), compute_kish_size(weights))
    weights = rng.integers(50, 150, len(X))
    assert 0.3 < compute_effective_size((X[:, 0] * 10).round(), weights) / len(X) < 3
    X[:900] = 0
    assert_allclose(compute_effective_size(X, weights), compute_kish_size(weights), rtol=0.02)


def test_weights_may_span_the_range_of_float64(rng):
    sample = draw_rows(rng.normal(size=(30, 2)), np.repeat([1e-300, 1.0, 1e300], 10))
    assert_allclose(sample.row_count, 10)
    assert (sample.weights > 0).all()
    with pytest.raises(ValueError, match="sample_weight sums to more"):
        draw_rows(np.eye(3), 1e308)


def test_empty_column_can_be_allowed(dtype):
    source = as_source(np.array([[0, np.nan], [0, np.nan]], dtype))
    assert validate_source(source, allow_missing=True, allow_empty_columns=True).total_weight == 2
    with pytest.raises(ValueError, match="Every value of column 1 is missing"):
        validate_source(source, allow_missing=True)
