"""`KMeans` on SciPy sparse matrices, against the reference implementation and dense fits."""

import tracemalloc

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmix import ConvergenceWarning, KMeans


def make_topic_counts(rng, row_count=300, topic_count=3):
    """Return word counts, with 50 frequent words for each topic, and the topics."""
    topics = np.arange(row_count) % topic_count
    is_frequent = np.arange(50 * topic_count) // 50 == topics[:, None]
    return rng.poisson(np.where(is_frequent, 0.5, 0.005)), topics


def check_iterations(rng, shape, iteration_count):
    n, d, k = shape
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.3)
    X[:k, 0] = rng.standard_normal(k)  # The initial centers must differ.
    matrix, weights = sparse.csr_array(X), rng.uniform(1, 3, n)
    model = KMeans(k, init=X[:k], max_iter=iteration_count, tol=0)
    model.fit(matrix, sample_weight=weights)
    expected_centers = reference.run_lloyd(X, X[:k], iteration_count, weights)
    assert_allclose(model.cluster_centers_, expected_centers, atol=1e-12)
    squared_distances = reference.compute_squared_distances(X, expected_centers)
    assert_array_equal([model.labels_, model.predict(matrix)], [squared_distances.argmin(1)] * 2)
    assert_allclose(model.transform(matrix) ** 2, squared_distances, atol=1e-12)
    inertias = model.inertia_, -model.score(matrix, sample_weight=weights)
    assert_allclose(inertias, squared_distances.min(axis=1) @ weights, atol=1e-12)


def test_iterations_at_boundary_sizes(backend, rng):
    for shape in (1, 1, 1), (9, 63, 7), (90, 64, 8), (200, 65, 9), (2049, 9, 33), (5000, 130, 65):
        check_iterations(rng, shape, 8)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(40, 200), st.integers(1, 150), st.integers(1, 40)),
)
def test_one_iteration_on_random_problems(backend, seed, shape):
    check_iterations(np.random.default_rng(seed), shape, 1)


@pytest.mark.parametrize("row_count", [300, 16_000])
@pytest.mark.parametrize("init", ["k-means++", "random", lambda X, k, **_: X[:k].toarray()])
def test_topics_are_recovered(rng, init, row_count):
    counts, topics = make_topic_counts(rng, row_count)
    model = KMeans(3, init=init, n_init=3, random_state=0)
    assert reference.is_same_partition(model.fit_predict(sparse.csr_array(counts)), topics)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
def test_formats_match_dense_input(rng, dtype, container):
    X = make_topic_counts(rng)[0].astype(dtype)
    expected, model = (KMeans(3, init=X[:3]).fit(rows) for rows in (X, container(X)))
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert_allclose(model.transform(container(X)), expected.transform(X), 1e-5, strict=True)


def test_duplicate_entries_are_summed_without_changing_input():
    matrix = sparse.csr_array(([1.0, 2.0, 3.0, 5.0], [1, 0, 1, 0], [0, 3, 4, 4]), shape=(3, 2))
    model = KMeans(1).fit(matrix)
    assert matrix.indices.tolist() == [1, 0, 1, 0]
    assert_allclose(model.inertia_, KMeans(1).fit(matrix.toarray()).inertia_)


def test_empty_cluster_is_relocated_as_for_dense_input(rng):
    X = rng.standard_normal((200, 2))
    initial_centers = np.r_[X[:3], [[99.0, 99.0]]]
    expected, model = (
        KMeans(4, init=initial_centers).fit(rows) for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)


def test_too_few_distinct_rows_warns(rng):
    X = rng.random((3, 20))[np.arange(60) % 3]
    for rows, count in (X, 3), (0 * X, 1):
        with pytest.warns(ConvergenceWarning, match=rf"clusters \({count}\)"):
            assert KMeans(5, random_state=0).fit(sparse.csr_array(rows)).inertia_ < 1e-10


def test_result_is_independent_of_thread_count(rng):
    matrix = sparse.random_array((4000, 3000), density=0.01, format="csr", rng=rng)
    serial, parallel = (KMeans(9, random_state=0, n_threads=n).fit(matrix) for n in (1, 2))
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)


def test_memory_is_proportional_to_nonzeros_and_centers(rng):
    k, matrix = 8, sparse.random_array((3000, 50_000), density=2e-4, format="csr", rng=rng)
    KMeans(2).fit(matrix[:9]).transform(matrix[:9])  # Loads the kernels.
    tracemalloc.start()
    KMeans(k, random_state=0).fit(matrix).transform(matrix)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * 8 * (matrix.nnz + k * matrix.shape[1])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (sparse.csr_array([[0, 1], [0, 0], [0, np.nan]]), "NaN in row 2, column 1"),
        (sparse.csr_array([[np.inf, 1]]), "infinity in row 0, column 0"),
        (sparse.csr_array([[1j]]), "dtype complex128"),
        (sparse.csr_array((0, 3)), r"shape \(0, 3\)"),
        (sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 2)), "indices"),
    ],
)
def test_invalid_matrix_is_rejected(matrix, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(matrix)
