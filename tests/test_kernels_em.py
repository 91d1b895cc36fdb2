"""The fused EM pass against the reference formulas, on both backends and in both precisions."""

from itertools import product

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix._kernels import dialect
from fastmix._kernels.accumulation import SCATTER_FULL
from fastmix._kernels.em_job import compute_em_layout
from fastmix._kernels.missing_patterns import MAX_STORED_FACTOR_SIZE

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.filterwarnings("ignore::fastmix.ConvergenceWarning"),
]

# (n, d, k), just below and above the sizes of vectors, micro-tiles and cache blocks
SHAPES = [
    *[(1, 1, 1), (3, 2, 1), (4, 3, 3), (5, 4, 2), (7, 5, 4), (8, 7, 5), (9, 8, 7), (15, 9, 8)],
    *[(16, 1, 9), (17, 15, 3), (23, 16, 15), (24, 17, 16), (25, 2, 17), (31, 23, 4), (32, 24, 1)],
    *[(33, 25, 23), (63, 3, 24), (64, 31, 25), (65, 32, 5), (130, 33, 7), (130, 4, 31)],
    *[(130, 5, 32), (130, 7, 33), (770, 2, 63), (770, 3, 64), (770, 1, 65), (770, 4, 130)],
    *[(65, 63, 2), (33, 64, 3), (31, 65, 2), (9, 130, 2)],
]
LARGE_SHAPES = [(40_003, 2, 5), (9001, 9, 17), (2503, 33, 6)]
OVERLAPPING, SEPARATED = 1.5, 25.0
OFFSETS = {"float32": 2e4, "float64": 1.7e9}
TOLERANCES = {"float32": 3e-4, "float64": 1e-9}
RIDGE = 0.1  # Keeps the covariance nonsingular when a component has fewer rows than columns

parametrize_covariance_type = pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
parametrize_separation = pytest.mark.parametrize("separation", [OVERLAPPING, SEPARATED])
shapes = st.tuples(st.integers(20, 300), st.integers(1, 20), st.integers(1, 20))
seeds, covariance_types = st.integers(0, 2**32), st.sampled_from(reference.COVARIANCE_TYPES)
separations, missing_fractions = st.integers(0, 40), st.sampled_from([0, 0, 0.01, 0.6])


def make_problem(rng, dtype, shape, covariance_type, separation, missing_fraction=0.0, offset=0.0):
    n, d, k = shape
    parameters = reference.make_random_parameters(rng, d, k, covariance_type, separation, offset)
    X = parameters.sample_rows(rng, n)[0].astype(dtype)
    return parameters, reference.insert_missing_values(rng, X, missing_fraction)


def assert_close(X, actual, expected):
    """Compare with the tolerance of `X.dtype` plus the float64 spacing at the magnitude of `X`."""
    tolerance = TOLERANCES[X.dtype.name] + 8 * np.spacing(float(np.nanmax(abs(X))))
    assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"X is {X.shape}")


def check_em_step(initial, X, covariance_type, sample_weight=None):
    model = fastmix.GaussianMixture(
        **initial.get_init_arguments(covariance_type), reg_covar=RIDGE, tol=0, max_iter=1
    )
    model.fit(X, sample_weight=sample_weight)
    origin = initial.means[0]  # Keeps the reference sums accurate when the offset is large
    centered = initial._replace(means=initial.means - origin)
    expected, log_likelihood = reference.run_em_step(
        centered, X - origin, covariance_type, sample_weight, RIDGE
    )
    assert_close(X, model.lower_bound_, log_likelihood)
    assert_close(X, model.weights_, expected.weights)
    assert_close(X, model.means_ - origin, expected.means)
    expected_covariances = reference.convert_to_sklearn_shape(expected.covariances, covariance_type)
    assert_close(X, model.covariances_, expected_covariances)


def check_scores(parameters, X, covariance_type):
    model = fastmix.GaussianMixture(
        **parameters.get_init_arguments(covariance_type), max_iter=0, reg_covar=RIDGE
    )
    model.fit(parameters.means)
    expected = reference.run_e_step(parameters, X)
    labels, confidence, log_density = model.evaluate(X)
    posterior = model.predict_proba(X)
    assert posterior.dtype == confidence.dtype == log_density.dtype == X.dtype
    assert_close(X, posterior, expected.responsibilities)
    assert_close(X, log_density, expected.log_density)
    expected_confidence = expected.responsibilities.max(axis=1)
    assert_close(X, confidence, expected_confidence)
    assert_close(X, expected.responsibilities[np.arange(len(X)), labels], expected_confidence)
    assert_array_equal(model.predict(X), labels)
    assert_close(X, model.score_samples(X), expected.log_density)
    assert_close(X, model.score(X), expected.log_density.mean())
    imputed, observed = model.impute(X), ~np.isnan(X)
    assert_array_equal(imputed[observed], X[observed])
    assert_close(X, imputed, expected.imputed)


def make_weights_with_zeros(rng, n):
    return rng.uniform(1, 3, n) * np.r_[1, rng.random(n - 1) > 0.1]


@parametrize_covariance_type
@parametrize_separation
def test_em_step_at_boundary_sizes(rng, dtype, covariance_type, separation):
    for shape in SHAPES:
        check_em_step(
            *make_problem(rng, dtype, shape, covariance_type, separation), covariance_type
        )


@parametrize_covariance_type
def test_em_step_with_missing_values_and_weights_at_boundary_sizes(rng, dtype, covariance_type):
    for shape in SHAPES:
        initial, X = make_problem(
            rng, dtype, shape, covariance_type, OVERLAPPING, missing_fraction=min(0.2, 1 / shape[1])
        )
        check_em_step(initial, X, covariance_type, rng.uniform(1, 3, len(X)))


@parametrize_covariance_type
@parametrize_separation
def test_em_step_with_multiple_tasks_and_large_offset(rng, dtype, covariance_type, separation):
    for shape in LARGE_SHAPES:
        initial, X = make_problem(
            rng, dtype, shape, covariance_type, separation, offset=OFFSETS[dtype.name]
        )
        check_em_step(initial, X, covariance_type)
        X[1::3, 0] = X[2::5, -1] = np.nan
        check_em_step(initial, X, covariance_type, make_weights_with_zeros(rng, len(X)))


@parametrize_covariance_type
def test_em_step_on_sorted_and_repeated_rows(rng, dtype, covariance_type):
    initial = reference.make_random_parameters(rng, 17, 9, covariance_type, SEPARATED)
    X, labels = initial.sample_rows(rng, 700)
    X = np.repeat(X[labels.argsort()], 7, axis=0).astype(dtype)
    check_em_step(initial, X, covariance_type, make_weights_with_zeros(rng, len(X)))


@parametrize_covariance_type
def test_em_step_with_many_columns(rng, dtype, covariance_type):
    check_em_step(*make_problem(rng, dtype, (33, 770, 2), covariance_type, 3.0), covariance_type)


@given(
    seed=seeds,
    shape=shapes,
    covariance_type=covariance_types,
    separation=separations,
    missing_fraction=missing_fractions,
)
def test_em_step_on_random_problems(
    dtype, seed, shape, covariance_type, separation, missing_fraction
):
    rng = np.random.default_rng(seed)
    initial, X = make_problem(rng, dtype, shape, covariance_type, separation, missing_fraction)
    check_em_step(initial, X, covariance_type, rng.uniform(1, 3, len(X)))


@parametrize_covariance_type
@parametrize_separation
def test_scores_at_boundary_sizes(rng, dtype, covariance_type, separation):
    for shape in SHAPES:
        check_scores(*make_problem(rng, dtype, shape, covariance_type, separation), covariance_type)


@parametrize_covariance_type
def test_scores_with_missing_values_at_boundary_sizes(rng, dtype, covariance_type):
    for shape in SHAPES:
        check_scores(
            *make_problem(rng, dtype, shape, covariance_type, 4.0, min(0.3, 1 / shape[1])),
            covariance_type,
        )


@parametrize_covariance_type
def test_scores_with_multiple_tasks_and_large_offset(rng, dtype, covariance_type):
    for shape in LARGE_SHAPES:
        parameters, X = make_problem(
            rng, dtype, shape, covariance_type, 4.0, offset=OFFSETS[dtype.name]
        )
        check_scores(parameters, X, covariance_type)
        X[7, 0] = np.nan  # The strided NaN check before the pass skips this row.
        check_scores(parameters, X, covariance_type)


@given(
    seed=seeds,
    shape=shapes,
    covariance_type=covariance_types,
    separation=separations,
    missing_fraction=missing_fractions,
)
def test_scores_on_random_problems(
    dtype, seed, shape, covariance_type, separation, missing_fraction
):
    check_scores(
        *make_problem(
            np.random.default_rng(seed), dtype, shape, covariance_type, separation, missing_fraction
        ),
        covariance_type,
    )


def test_identical_components_tie_and_predict_returns_lowest_index(rng, dtype):
    mixture = fastmix.Mixture(np.full(8, 0.125), np.ones((8, 3)), np.ones(8))
    X = rng.standard_normal((70, 3)).astype(dtype)
    assert_array_equal(mixture.predict(X), 0)
    assert_close(X, mixture.posterior(X), 0.125)


@parametrize_separation
def test_scores_with_background_and_dense_components(rng, dtype, separation):
    """One pass evaluates both dense and diagonal components."""
    parameters, X = make_problem(rng, dtype, (1003, 9, 6), "full", separation)
    variances = np.array([[9.0], [400.0]]) * rng.uniform(1, 2, (2, 9))
    parameters.means[4:], parameters.covariances[4:] = 1.0, variances[:, None] * np.eye(9)
    background = fastmix.Background(parameters.weights[4:], parameters.means[4], variances)
    mixture = fastmix.Mixture(*(values[:4] for values in parameters), background)
    for rows in X, reference.insert_missing_values(rng, X, 0.05):
        expected = reference.run_e_step(parameters, rows)
        assert_close(X, mixture.logpdf(rows), expected.log_density)
        assert_close(X, mixture.posterior(rows), expected.responsibilities[:, :4])
        assert_close(X, mixture.impute(rows), expected.imputed)
        expected_labels = expected.responsibilities.argmax(axis=1)
        assert_array_equal(
            mixture.predict(rows), np.where(expected_labels < 4, expected_labels, -1)
        )


@parametrize_covariance_type
def test_rows_without_observed_values(rng, dtype, covariance_type):
    parameters, X = make_problem(rng, dtype, (90, 5, 3), covariance_type, 4.0, 0.2)
    X[1::4] = np.nan
    check_scores(parameters, X, covariance_type)
    check_em_step(parameters, X, covariance_type, make_weights_with_zeros(rng, len(X)))


def test_em_step_with_factorizations_that_are_not_stored(rng):
    initial, X = make_problem(rng, "float64", (40, 70, 3), "full", OVERLAPPING, 0.7)
    assert 3 * np.isnan(X).sum(axis=1).max() ** 2 > MAX_STORED_FACTOR_SIZE
    check_em_step(initial, X, "full")


@given(
    k=st.integers(1, 200),
    d=st.integers(1, 200),
    block_vector_count=st.integers(1, 40),
    max_missing_count=st.integers(0, 20),
    is_dense=st.booleans(),
    is_student=st.booleans(),
)
def test_layout_at_maximum_widths_covers_every_build(
    k, d, block_vector_count, max_missing_count, is_dense, is_student
):
    block_row_count = block_vector_count * dialect.MAX_VECTOR_WIDTH
    sizes = k, d, SCATTER_FULL, block_row_count, max_missing_count, is_dense, is_student
    allocated = compute_em_layout(*sizes, dialect.MAX_VECTOR_WIDTH, dialect.MAX_REGISTER_WIDTH)
    for instruction_set, bits in product(dialect.INSTRUCTION_SETS, (32, 64)):
        constants = dialect.get_build_constants(instruction_set, bits)
        used = compute_em_layout(*sizes, constants["VECTOR_WIDTH"], constants["REGISTER_WIDTH"])
        assert used.n_reals <= allocated.n_reals
        assert used.n_ints <= allocated.n_ints
        assert used.n_sums == allocated.n_sums
