"""The nearest-neighbor kernel, against a full distance matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from fastmix._compute.neighbors import find_nearest_neighbors

pytestmark = pytest.mark.usefixtures("backend")


def check_neighbors(X, neighbor_count):
    indices, squared_distances = find_nearest_neighbors(X, neighbor_count)
    matrix = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(matrix, np.inf)
    expected = np.sort(matrix, axis=1)[:, :neighbor_count]
    tolerance = 100 * np.finfo(X.dtype).eps
    assert_allclose(squared_distances, expected, rtol=tolerance)
    assert_allclose(np.take_along_axis(matrix, indices, 1), expected, rtol=tolerance)
    assert (np.diff(np.sort(indices, axis=1)) > 0).all()


@pytest.mark.parametrize(
    ("n", "d", "neighbor_count"),
    [(2, 1, 1), (16, 2, 15), (17, 3, 15), (63, 1, 7), (64, 33, 15), (65, 5, 1), (700, 2, 15)],
)
def test_neighbors_match_reference_at_boundary_sizes(rng, dtype, n, d, neighbor_count):
    check_neighbors(rng.normal(size=(n, d)).astype(dtype), neighbor_count)


@given(st.integers(2, 200), st.integers(1, 4), st.integers(0, 1 << 30))
def test_neighbors_match_reference_with_ties(dtype, n, d, seed):
    X = np.random.default_rng(seed).integers(4, size=(n, d)).astype(dtype)
    check_neighbors(X, min(n - 1, 15))
