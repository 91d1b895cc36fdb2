"""Column statistics and notes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix._data import base
from fastmix._data.column_statistics import (
    compute_column_statistics,
    compute_source_statistics,
    list_column_notes,
)
from fastmix._data.inputs import as_source, describe_columns
from fastmix._data.sampling import draw_search_sample
from fastmix._data.validation import validate_source


def describe_source(X, weights=None):
    """Return the statistics and the notes, given a sample of 200 rows."""
    summary = validate_source(as_source(X, weights), allow_missing=True)
    sample = draw_search_sample(summary, 200, np.random.default_rng(0))
    statistics = compute_source_statistics(summary, sample)
    descriptions = describe_columns(summary.source)
    return statistics, list_column_notes(sample.X, statistics, descriptions, statistics.scales**2)


@pytest.mark.parametrize("row_count", [1, 2, 20, 301])
def test_weighted_statistics_match_repeated_rows(rng, row_count):
    X = np.c_[rng.normal(size=(row_count, 2)), rng.poisson(0.05, (row_count, 2))]
    X[1::3, 1] = np.nan
    counts = rng.integers(1, 9, row_count)
    repeated = np.repeat(X, counts, axis=0)
    statistics = compute_column_statistics(X, counts.astype(float))
    assert_allclose(statistics, compute_column_statistics(repeated))
    assert_allclose(statistics.centers, np.nanquantile(repeated, 0.5, 0, method="inverted_cdf"))
    is_varying = statistics.resolutions > 0
    expected_floor = np.minimum(statistics.resolutions**2 / 12, np.nanvar(repeated, axis=0))
    assert_allclose(statistics.variance_floor[is_varying], expected_floor[is_varying])


@pytest.mark.parametrize("block_values", [5000, 1 << 22])
def test_rare_values_are_measured_on_all_rows(rng, dtype, monkeypatch, block_values):
    monkeypatch.setattr(base, "MAX_BLOCK_VALUES", block_values)
    X = np.tile(np.array([0, np.nan, 0, 0.1, 0], dtype), (50_000, 1))
    X[:, 0], weights = rng.normal(size=len(X)), np.ones(len(X))
    X[7000:7005, 1:3] = np.c_[[990, 995, 1000, 1005, 1010], np.ones(5)]
    X[-400:, 4] = 1
    X[3], weights[3] = 1e6, 0
    statistics, notes = describe_source(X, weights)
    assert_allclose(statistics.centers[1:], [1000, 0, 0.1, 0])
    assert_allclose(statistics.max_deviations[1:], [10, 1, 0, 1])
    assert_allclose(statistics.variance_floor[[2, 4]], [1e-4, 0.008], rtol=0.01)
    assert [note for note in notes if "constant" in note] == ["column 3 is constant"]


def test_notes_name_rounded_and_redundant_columns(rng):
    X = rng.normal(size=(1000, 3))
    assert describe_source(X)[1] == []
    assert describe_source(X[:, :1].round())[1] == ["column 0 is rounded to steps of 1"]
    X[:, 2], X[::5, 0] = X[:, 0] - 2 * X[:, 1] + 7, np.nan
    assert describe_source(X)[1] == ["column 2 is redundant: the columns before it determine it"]


@pytest.mark.parametrize("outlier_index", [0, 50])
def test_distant_row_does_not_make_columns_redundant(rng, outlier_index):
    X = rng.normal(size=(300, 4))
    X[outlier_index] = 1e9
    X[:, 3] = X[:, 0] - 2 * X[:, 2]
    notes = list_column_notes(X, compute_column_statistics(X), list("abcd"), np.ones(4))
    assert notes == ["d is redundant: the columns before it determine it"]
