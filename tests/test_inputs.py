"""Every table format gives the same fit, matches columns by name, and is not copied whole."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import AroraKannan, GaussianMixture, KMeans, kernels

X = np.rint(reference.make_two_clusters(200, 3)[0] * 20) + 900 * (np.arange(200) % 2)[:, None] + 100
NAMES = ["a", "b", "c"]
FRAME_CONSTRUCTORS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


def make_column_dict(X, names=NAMES):
    return dict(zip(names, X.T, strict=True))


def make_unaligned_copy(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def make_memmap(X, directory):
    np.save(directory / "rows.npy", X)
    return np.load(directory / "rows.npy", mmap_mode="r")


CONVERTERS = {
    "lists": lambda X: X.tolist(),
    "tuples of integers": lambda X: [tuple(map(int, row)) for row in X],
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("i8", "u2", ">f8", ">i4", "g", "O")
    },
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", ">f4")},
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "unaligned": make_unaligned_copy,
    "masked": np.ma.array,
    **{
        name: lambda X, make_frame=make_frame: make_frame(make_column_dict(X))
        for name, make_frame in FRAME_CONSTRUCTORS.items()
    },
    "pandas, mixed": lambda X: pd.DataFrame(X).astype({0: "Int32", 1: "uint16", 2: object}),
    "polars, mixed": lambda X: pl.DataFrame(make_column_dict(X)).cast(
        {"a": pl.Int16, "b": pl.Float32}
    ),
    "arrow, integers": lambda X: pa.table(make_column_dict(X.astype(int))),
}


@pytest.fixture(params=["mixture", "kmeans", "peel"])
def model(request):
    models = {"mixture": GaussianMixture(2), "kmeans": KMeans(2), "peel": AroraKannan(0.4)}
    return models[request.param].set_params(random_state=0)


@pytest.mark.parametrize("table_format", [*CONVERTERS, "memmap"])
def test_every_table_format_gives_same_fit(model, table_format, tmp_path):
    table = (
        make_memmap(X, tmp_path) if table_format == "memmap" else CONVERTERS[table_format](X.copy())
    )
    expected, actual = model.fit(X).evaluate(X), model.fit(table).evaluate(table)
    assert reference.is_same_partition(actual.labels, expected.labels)
    assert_allclose(actual.log_density, expected.log_density, 1e-5)
    assert_array_equal(np.asarray(table, float), X)


def test_nulls_and_masks_are_missing_values():
    column_values = [[None, *X[1:, 0]], X[:, 1].tolist(), [*map(int, X[:-1, 2]), None]]
    column_dict, incomplete = (
        dict(zip(NAMES, column_values, strict=True)),
        np.array(column_values, float).T,
    )
    tables = [make_frame(column_dict) for make_frame in FRAME_CONSTRUCTORS.values()]
    nullable = tables[0].convert_dtypes()
    tables += [nullable, nullable.astype({"a": object}), np.ma.array(X, mask=np.isnan(incomplete))]
    expected = GaussianMixture(2, random_state=0).fit(incomplete).impute(incomplete)
    for table in tables:
        assert_allclose(GaussianMixture(2, random_state=0).fit(table).impute(table), expected)


@pytest.mark.parametrize("make_frame", FRAME_CONSTRUCTORS.values(), ids=FRAME_CONSTRUCTORS)
def test_mismatched_column_names_are_rejected(model, make_frame):
    model.fit(make_frame(make_column_dict(X)))
    assert model.feature_names_in_.tolist() == NAMES
    methods = "predict evaluate tail_probability score transform impute partial_fit".split()  # noqa: SIM905
    for method in (getattr(model, name) for name in methods if hasattr(model, name)):
        with pytest.raises(ValueError, match="another order"):
            method(make_frame(make_column_dict(X, "cba")))
        with pytest.raises(ValueError, match=r"lacks \['c'\]; X has new \['z'\]"):
            method(make_frame(make_column_dict(X, "abz")))
    with pytest.warns(UserWarning, match="taken by position"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_warm_start_on_array_keeps_feature_names():
    model = GaussianMixture(2, warm_start=True).fit(pd.DataFrame(make_column_dict(X)))
    with pytest.warns(UserWarning, match="taken by position"):
        assert model.fit(X).feature_names_in_.tolist() == NAMES


def test_reordered_integer_column_labels_are_rejected(model):
    frame = pd.DataFrame(X)
    model.fit(frame)
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame[[2, 0, 1]])


@pytest.mark.parametrize("make_frame", FRAME_CONSTRUCTORS.values(), ids=FRAME_CONSTRUCTORS)
@pytest.mark.parametrize("values", [["1", "2"], np.array([0, 1], "datetime64[ms]")], ids=["U", "M"])
def test_non_numeric_column_error_names_column(make_frame, values):
    with pytest.raises(ValueError, match="Column 'when' holds text or other values"):
        GaussianMixture().fit(make_frame({"a": [1.0, 2.0], "when": values}))


def test_outputs_keep_float32():
    X_float32 = X.astype(np.float32)
    model = GaussianMixture(2).fit(X_float32)
    for table in X_float32, pd.DataFrame(X_float32), X_float32[:1]:
        assert model.predict_proba(table).dtype == model.impute(table).dtype == np.float32
    assert KMeans(2).fit_transform(X_float32).dtype == np.float32
    assert model.means_.dtype == model.score_samples(X).dtype == np.float64


def test_fitted_model_does_not_alias_input_arrays():
    rows, initial_means = X.copy(), X[:2].copy()
    models = (
        GaussianMixture(2, means_init=initial_means, fixed="means"),
        KMeans(2, init=initial_means),
    )
    expected = [model.fit(rows).evaluate(X) for model in models]
    rows[...] = initial_means[...] = 0
    assert_array_equal([model.evaluate(X) for model in models], expected)


def measure_peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "table_format", ["f4", "huge f4", ">f8", "column-major", "unaligned", "pandas"]
)
def test_large_table_is_converted_block_by_block(monkeypatch, rng, table_format):
    monkeypatch.setattr("fastmix._data.base.MAX_BLOCK_VALUES", 1 << 16)  # Gives about 90 blocks
    monkeypatch.setattr("fastmix._estimators.kmeans.MAX_CONVERTED_VALUES", 1 << 16)
    rows = rng.random((300_000, 20))
    rows[::2] += 5
    extra_formats = {"huge f4": lambda X: (X * 1e25).astype("f4"), "pandas": pd.DataFrame}
    table = (CONVERTERS | extra_formats)[table_format](rows)
    initial_means = np.asarray(table[:2], float)
    mixture = GaussianMixture(2, covariance_type="diag", means_init=initial_means, random_state=0)
    kmeans = KMeans(2, init=initial_means)
    mixture.fit(table[:500]).tail_probability(table[:5])  # Loads the kernels
    kmeans.fit_transform(table[:500])
    # Half a copy, in the working precision
    max_bytes = rows.size * (4 if table_format == "f4" else 8) / 2
    for function in mixture.fit, mixture.evaluate, mixture.bic, kmeans.fit, kmeans.transform:
        assert measure_peak_bytes(function, table) < max_bytes, function
    annulus_options = {"center": initial_means[0] * 1.1, "start": 0, "step": 1, "count": 5}
    assert measure_peak_bytes(kernels.annulus_counts, table, **annulus_options) < max_bytes
    assert reference.is_same_partition(
        kmeans.transform(table).argmin(axis=1), mixture.predict(table)
    )


def test_scoring_memory_is_bounded_by_output_size(rng):
    rows = rng.random((200_000, 4))
    model = GaussianMixture(16, max_iter=0, means_init=rows[:16]).fit(rows[:500])
    for method, width in (model.score_samples, 1), (model.predict, 1), (model.predict_proba, 16):
        assert measure_peak_bytes(method, rows) < len(rows) * width * 8 + 200_000
