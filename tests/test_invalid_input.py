"""Invalid input raises an error that names the cause, before any kernel runs or state changes."""

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse

from fastmix import AroraKannan, GaussianMixture, KMeans, kernels
from fastmix._runtime import backends

X, LABELS = reference.make_two_clusters(60)
X += 300 * LABELS[:, None]


def make_rows_with_value(value):
    rows = X.copy()
    rows[41, 1] = value
    return rows


@pytest.fixture
def assert_rejected(monkeypatch):
    """Return an assertion that a method raises, runs no kernel, and leaves the model unchanged."""

    def check_call(model, method, message_pattern, *arguments, error=ValueError, **options):
        initial_attributes = dict(vars(model))
        with monkeypatch.context() as patch, pytest.raises(error, match=message_pattern):
            patch.setattr(
                backends, "get_backend", lambda: pytest.fail("A kernel was about to run.")
            )
            getattr(model, method)(*arguments, **options)
        assert vars(model).keys() == initial_attributes.keys()
        assert all(vars(model)[name] is value for name, value in initial_attributes.items())

    return check_call


@pytest.fixture(params=["mixture", "kmeans", "peel"])
def model(request):
    models = {"mixture": GaussianMixture(2), "kmeans": KMeans(2), "peel": AroraKannan(0.4)}
    return models[request.param].set_params(random_state=0).fit(X)


@pytest.mark.parametrize(
    ("table", "message_pattern"),
    [
        (make_rows_with_value(-np.inf), "infinity in row 41, column 1"),
        (make_rows_with_value(np.inf).astype("f4"), "infinity in row 41, column 1"),
        (
            pd.DataFrame(make_rows_with_value(np.inf), columns=["a", "b"]),
            "infinity in row 41, column 'b'",
        ),
        (make_rows_with_value(1e200), r"1e\+200, beyond 1e\+140, in row 41"),
        (X * 1e-170, "below 1e-140"),
        (np.empty((0, 2)), "no rows"),
        (np.empty((5, 0)), "no columns"),
        (X[:, 0], "Reshape your data"),
        (X[None], "2D table"),
        ({"a": [1, 2]}, "2D table of rows by columns, not a dict"),
        ([[1, 2], [3]], "same number of values"),
        ([["1", "2"]] * 5, "not text"),
        (np.array([[1, "a"]] * 5, object), "not text"),
        (X + 1j, "Complex"),
        ("rows.csv", "fastmix.read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_tables_are_rejected(assert_rejected, model, table, message_pattern):
    assert_rejected(model, "fit", message_pattern, table)


def test_sparse_matrices_are_rejected(assert_rejected, model):
    if not isinstance(model, KMeans):
        assert_rejected(model, "fit", "toarray", scipy.sparse.csr_array(X), error=TypeError)


def test_unsupported_missing_values_are_rejected(assert_rejected, model):
    if isinstance(model, GaussianMixture):
        assert_rejected(model, "fit", "Every value of column 1 is missing", X * [1, np.nan])
    else:
        for method in "fit", "predict":
            assert_rejected(
                model,
                method,
                "NaN in row 41, column 1.*GaussianMixture",
                make_rows_with_value(np.nan),
            )


def test_too_few_rows_are_rejected(assert_rejected, model):
    assert_rejected(model, "fit", "n_samples=1|1 sample", X[:1])


def test_feature_count_mismatch_is_rejected(assert_rejected, model):
    for method in "predict", "evaluate", "tail_probability":
        assert_rejected(model, method, "X has 1 features, but .* is expecting 2", X[:, :1])


@pytest.mark.parametrize("rows", [slice(None), slice(40, 42)], ids=["many", "few"])
def test_scoring_rejects_infinity(model, dtype, rows):
    for method in model.predict, model.evaluate, model.tail_probability:
        with pytest.raises(ValueError, match=r"infinity in row 4?1, column 1"):
            method(make_rows_with_value(np.inf)[rows].astype(dtype))


def test_partial_fit_rejects_invalid_batch(assert_rejected):
    model = GaussianMixture(2).partial_fit(X)
    assert_rejected(model, "partial_fit", "infinity in row 41", make_rows_with_value(np.inf))
    assert_rejected(model, "partial_fit", "expecting 2 features", X[:, :1])
    assert_rejected(
        GaussianMixture(3), "partial_fit", "n_components=3 needs at least as many rows", X[:2]
    )


@pytest.mark.parametrize("estimator_class", [GaussianMixture, KMeans])
@pytest.mark.parametrize(
    ("weights", "message_pattern"),
    [
        (np.ones(59), r"shape \(59,\); expected \(60,\)"),
        (np.r_[np.ones(59), -1], "row 59 has -1"),
        (np.r_[np.nan, np.ones(59)], "row 0 has nan"),
        (np.zeros(60), "zero for every row"),
        (np.eye(60)[0], "n_samples=1"),
        ("heavy", "sample_weight must be one number for each row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_sample_weights_are_rejected(
    assert_rejected, estimator_class, weights, message_pattern
):
    assert_rejected(estimator_class(2).fit(X), "fit", message_pattern, X, sample_weight=weights)


INVALID_PARAMETERS = {
    GaussianMixture: {
        "n_components": [0, 2.0, True, "two", None, [], range(3), 61],
        "covariance_type": ["banded", None],
        "tol": [-1, np.nan, "0"],
        "reg_covar": [-1e-6, "none", np.inf],
        "max_iter": [-1, 1.5],
        "n_init": [0, "auto"],
        "init_params": ["best"],
        "weights_init": [[1], [0.7, 0.7], [-1, 2]],
        "means_init": [[0, 0], np.zeros((2, 3)), np.full((2, 2), np.nan)],
        "precisions_init": [np.eye(2), np.zeros((2, 2, 2))],
        "warm_start": ["yes"],
        "verbose": [-1],
        "verbose_interval": [0],
        "noise": [0.1],
        "fixed": ["centers", ("means",), None],
    },
    KMeans: {
        "n_clusters": [0, "auto", 61],
        "init": ["best", np.zeros((3, 2)), None, lambda X, k, random_state: X],
        "n_init": [0, "many"],
        "max_iter": [0],
        "tol": [-1],
        "verbose": ["yes"],
        "copy_x": [1],
        "algorithm": ["full"],
    },
    AroraKannan: {
        "min_weight": [0, 1.5, None],
        "delta": [0, 2],
        "method": ["round"],
        "centers": [10],
        "margin": [-1],
    },
}


def test_every_parameter_is_validated(assert_rejected, model):
    invalid_values = {
        "random_state": [-1, "0"],
        "n_threads": [0, -1, 1.5],
        **INVALID_PARAMETERS[type(model)],
    }
    valid_values = model.get_params()
    assert invalid_values.keys() == valid_values.keys()
    for name, values in invalid_values.items():
        for value in values:
            assert_rejected(model.set_params(**valid_values | {name: value}), "fit", name, X)
    assert_rejected(model, "set_params", "Invalid parameter 'n_jobs'", n_jobs=2, random_state=5)


def test_scoring_validates_n_threads(assert_rejected, model):
    for method in "predict", "evaluate", "tail_probability":
        assert_rejected(model.set_params(n_threads=-1), method, "n_threads", X)


def test_initial_parameters_require_single_component_count(assert_rejected):
    assert_rejected(
        GaussianMixture("auto", means_init=X[:2]), "fit", "n_components to be one number", X
    )


def test_size_and_memory_limits_are_enforced(assert_rejected):
    assert_rejected(GaussianMixture(70_000), "fit", "exceeds the limit of 65,536", X)
    assert_rejected(GaussianMixture(range(1, 10**12)), "fit", "exceeds the limit", X)
    assert_rejected(KMeans(1), "fit", "exceeds the limit of 1,048,576", np.zeros((1, 1_048_577)))
    full_model = GaussianMixture(covariance_type="full")
    assert_rejected(
        full_model, "fit", "GB.*covariance_type='diag'", np.zeros((2, 900_000)), error=MemoryError
    )
    many_rows = np.zeros((5_000_000, 1), np.float32)
    assert_rejected(
        kernels, "pairwise_sq_distances", "distance matrix", many_rows, error=MemoryError
    )


def test_singular_covariance_error_suggests_reg_covar_auto():
    model = GaussianMixture(2, covariance_type="full", reg_covar=0).fit(X)
    fitted_mixture = model.mixture_
    with pytest.raises(ValueError, match="reg_covar='auto'"):
        model.fit(X * [1, 0])
    assert model.mixture_ is fitted_mixture


def test_invalid_kernel_arguments_are_rejected(assert_rejected):
    assert_rejected(kernels, "pairwise_sq_distances", "X has 2 columns, but Y has 1", X, X[:, :1])
    assert_rejected(
        kernels, "pairwise_sq_distances", "Y has NaN in row 41", X, make_rows_with_value(np.nan)
    )
    assert_rejected(kernels, "smallest_ball", "m must be an integer", X, 0)
    assert_rejected(kernels, "smallest_ball", "only 60 rows", X, 61)
    valid_values = {"center": [0, 0], "start": 0, "step": 1, "count": 3}
    for name, value in {"center": [0], "start": np.nan, "step": 0, "count": 0}.items():
        assert_rejected(kernels, "annulus_counts", name, X, **valid_values | {name: value})
