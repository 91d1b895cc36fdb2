"""`save` and `load`: round trips, files of format version 1, and foreign or damaged files."""

import copy
import errno
import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import fastmix
from fastmix import AroraKannan, GaussianMixture, KMeans, ModelFileError

VERSION_1_DIRECTORY = Path(__file__).parent / "fixtures" / "v1"
VERSION_2_DIRECTORY = VERSION_1_DIRECTORY.with_name("v2")
MODEL_NAMES = (
    *reference.COVARIANCE_TYPES,
    "mixed",
    "noise",
    "stream",
    "kmeans",
    "peel",
    "peel_spherical",
)
VERSION_2_MODEL_NAMES = *MODEL_NAMES, "bayes", "classifier", "clusters", "student"
X, LABELS = reference.make_two_clusters(200, 3)
X += 300 * LABELS[:, None]

pytestmark = pytest.mark.filterwarnings("ignore:.*taken by position")
for_each_model = pytest.mark.parametrize("model_name", MODEL_NAMES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def read_archive(path):
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("fastmix").item(), parse_constant=pytest.fail)
    return header, arrays


def write_archive(path, header, arrays):
    np.savez(path, fastmix=json.dumps(header), **arrays)


def load_expected_results(model_name):
    with np.load(VERSION_1_DIRECTORY / "answers.npz") as file:
        return file[f"{model_name}.rows"], file[f"{model_name}.evaluation"]


@for_each_model
def test_version_1_file_gives_expected_results(model_name):
    rows, expected = load_expected_results(model_name)
    assert_allclose(
        fastmix.load(VERSION_1_DIRECTORY / f"{model_name}.npz").evaluate(rows), expected, 1e-9
    )


@pytest.mark.parametrize("model_name", sorted(set(MODEL_NAMES) - {"stream"}))
def test_save_reproduces_version_1_file(model_name, path):
    fastmix.load(VERSION_1_DIRECTORY / f"{model_name}.npz").save(path)
    actual, expected = read_archive(path), read_archive(VERSION_1_DIRECTORY / f"{model_name}.npz")
    expected[0].update(version=2, written_by=fastmix.__version__)
    assert_equal(actual, expected)


@pytest.mark.parametrize("model_name", VERSION_2_MODEL_NAMES)
def test_version_2_file_gives_expected_results_and_is_reproduced(model_name, path):
    fixture_path = VERSION_2_DIRECTORY / f"{model_name}.npz"
    model = fastmix.load(fixture_path)
    with np.load(VERSION_2_DIRECTORY / "answers.npz") as answers:
        rows = answers[f"{model_name}.rows"]
        assert_allclose(model.evaluate(rows), answers[f"{model_name}.evaluation"], 1e-9)
        if model._tail_calibration is not None:
            expected = answers[f"{model_name}.tail_probability"]
            assert_allclose(model.tail_probability(rows), expected, 1e-6)
    model.save(path)
    actual_archive, expected_archive = read_archive(path), read_archive(fixture_path)
    expected_archive[0]["written_by"] = fastmix.__version__
    assert_equal(actual_archive, expected_archive)


@pytest.mark.parametrize("directory", [VERSION_1_DIRECTORY, VERSION_2_DIRECTORY], ids=["v1", "v2"])
def test_fixtures_cover_every_covariance_type(directory):
    headers = "".join(
        json.dumps(read_archive(directory / f"{model_name}.npz")[0]) for model_name in MODEL_NAMES
    )
    for covariance_type in *reference.COVARIANCE_TYPES, "spiked", "mixed":
        assert f'"type": "{covariance_type}"' in headers


@pytest.mark.parametrize("directory", [VERSION_1_DIRECTORY, VERSION_2_DIRECTORY], ids=["v1", "v2"])
def test_partial_fit_continues_from_file(directory):
    model = fastmix.load(directory / "stream.npz").partial_fit(load_expected_results("stream")[0])
    assert model.n_samples_seen_ == 252
    assert_allclose(model.weights_, 1 / 3)


def test_saving_version_1_stream_removes_its_rows(path):
    model = fastmix.load(VERSION_1_DIRECTORY / "stream.npz")
    rows = model._coreset.rows
    model.save(path)
    assert not any(np.isin(array, rows).any() for array in read_archive(path)[1].values())
    score = fastmix.load(path).partial_fit(rows[:50]).score(rows)
    assert_allclose(score, model.partial_fit(rows[:50]).score(rows), atol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture("auto", noise=True),
        GaussianMixture(np.int64(2), covariance_type="tied", tol=np.float32(0.01)),
        GaussianMixture([1, 2, 3], n_threads=1),
        GaussianMixture(2, means_init=X[:2], weights_init=(0.5, 0.5), fixed=["means"]),
        KMeans(2, init=X[:2]),
        AroraKannan(0.4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_round_trip_preserves_all_attributes(model, path):
    frame = pd.DataFrame(X, columns=["a", "größe", "$array"])
    model.set_params(random_state=0).fit(frame).save(path)
    loaded = fastmix.load(str(path))
    assert type(loaded) is type(model)
    ignored = {"mixture_": None, "_tail_calibration": None}
    assert_equal(vars(loaded) | ignored, vars(model) | ignored)
    assert_array_equal(loaded.tail_probability(frame), model.tail_probability(frame))
    assert_array_equal(loaded.evaluate(frame), model.evaluate(frame))
    assert loaded.summary() == model.summary()


def test_sample_sequence_continues_after_load(path):
    model = GaussianMixture(2).fit(X)
    model.sample(5)
    model.save(path)
    assert_array_equal(fastmix.load(path).sample(5)[0], model.sample(5)[0])


def test_infinite_log_likelihood_round_trips(path):
    KMeans(2).fit(X[:2]).save(path)
    assert read_archive(path)[0]["state"]["log_likelihood_"] == {"$float": "inf"}
    assert fastmix.load(path).log_likelihood_ == np.inf


def test_callable_and_generator_parameters_load_as_defaults(path, rng):
    KMeans(2, init=lambda X, k, random_state: X[:k], random_state=rng).fit(X).save(path)
    assert fastmix.load(path).get_params() == KMeans(2).get_params()


def test_subclass_loads_as_base_class(path):
    class TwoMeans(KMeans):
        def __init__(self, title="pair"):
            super().__init__(2)
            self.title = title

    TwoMeans().fit(X).save(path)
    assert repr(fastmix.load(path)) == "KMeans(n_clusters=2)"


def test_failed_save_preserves_existing_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    KMeans(2).fit(X).save(path)
    original_bytes, model = path.read_bytes(), KMeans(3).fit(X)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == original_bytes


def test_save_uses_exact_file_name(tmp_path):
    model, name = KMeans(2).fit(X), "m" * 250
    model.save(tmp_path / name)
    assert os.listdir(tmp_path) == [name]
    with pytest.raises(FileNotFoundError, match=r"absent.model'"):
        model.save(tmp_path / "absent" / "model")


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_save_preserves_symlinks_modes_and_pipes(path):
    model, link, pipe = KMeans(2).fit(X), path.with_name("link"), path.with_name("pipe")
    path.touch(0o600)
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as executor:
        received = executor.submit(pipe.read_bytes)
        model.save(pipe)
        path.write_bytes(received.result())
    assert pipe.is_fifo()
    assert fastmix.load(path).inertia_ == model.inertia_


def test_foreign_files_are_rejected(path):
    for write_foreign_file in (
        lambda: path.write_bytes(b""),
        lambda: path.write_text("a,b\n1,2\n"),
        lambda: np.savez(path, X=X),
    ):
        write_foreign_file()
        with pytest.raises(ModelFileError, match=r"model\.npz is not a fastmix model"):
            fastmix.load(path)


def test_newer_format_version_is_rejected(path):
    write_archive(path, {"version": 3}, {})
    with pytest.raises(ModelFileError, match=r"version 3.*Upgrade"):
        fastmix.load(path)


def test_pickled_members_are_not_loaded(path):
    header, arrays = read_archive(VERSION_1_DIRECTORY / "full.npz")
    write_archive(path, header, {name: array.astype(object) for name, array in arrays.items()})
    with pytest.raises(ModelFileError, match="damaged"):
        fastmix.load(path)


def test_truncated_file_is_rejected(path):
    file_bytes = (VERSION_1_DIRECTORY / "full.npz").read_bytes()
    for size in range(2, len(file_bytes), 211):
        path.write_bytes(file_bytes[:size])
        with pytest.raises(ModelFileError, match="damaged: it is truncated"):
            fastmix.load(path)


def test_bit_flip_is_rejected_or_has_no_effect(path):
    file_bytes, rejected_count = (VERSION_1_DIRECTORY / "noise.npz").read_bytes(), 0
    rows, expected = load_expected_results("noise")
    for offset in range(0, len(file_bytes), 29):
        path.write_bytes(
            file_bytes[:offset] + bytes([file_bytes[offset] ^ 4]) + file_bytes[offset + 1 :]
        )
        try:
            assert_allclose(fastmix.load(path).evaluate(rows), expected, 1e-9)
        except ModelFileError:
            rejected_count += 1
    assert rejected_count > len(file_bytes) / 29 / 2


@for_each_model
def test_array_with_wrong_shape_is_rejected(model_name, path):
    header, arrays = read_archive(VERSION_1_DIRECTORY / f"{model_name}.npz")
    for name in (name for name in arrays if name.startswith("state")):
        array, other_arrays = arrays[name], {key: arrays[key] for key in arrays if key != name}
        extended_arrays = (np.concatenate([array] * 2, axis) for axis in range(array.ndim))
        for changed in (
            *({name: reshaped} for reshaped in (array[None], array[0], *extended_arrays)),
            {},
        ):
            write_archive(path, header, other_arrays | changed)
            with pytest.raises(ModelFileError, match="damaged"):
                fastmix.load(path)


@pytest.mark.parametrize("model_name", ["stream", "kmeans", "peel"])
def test_missing_or_mistyped_attribute_is_rejected(model_name, path):
    header, arrays = read_archive(VERSION_1_DIRECTORY / f"{model_name}.npz")
    optional_keys = "feature_names_in_", "_column_labels", "_digest", "labels_"
    for name in header["state"]:
        changed = copy.deepcopy(header)
        changed["state"][name] = "text"
        write_archive(path, changed, arrays)
        with pytest.raises(ModelFileError, match="damaged"):
            fastmix.load(path)
        if name not in optional_keys:
            del changed["state"][name]
            write_archive(path, changed, arrays)
            with pytest.raises(ModelFileError, match=f"'{name}' is missing"):
                fastmix.load(path)


@pytest.mark.parametrize(
    ("model_name", "name", "corrupt_array", "message_pattern"),
    [
        ("full", "weights", lambda values: 2 * values, "sum to 1"),
        ("full", "means", lambda values: values * np.nan, "NaN"),
        ("full", "covariances.matrices", np.negative, "positive definite"),
        ("mixed", "covariances.order", np.zeros_like, "each component once"),
    ],
)
def test_invalid_mixture_parameters_are_rejected(
    path, model_name, name, corrupt_array, message_pattern
):
    header, arrays = read_archive(VERSION_1_DIRECTORY / f"{model_name}.npz")
    key = f"state.mixture_.{name}"
    write_archive(path, header, arrays | {key: corrupt_array(arrays[key])})
    with pytest.raises(ModelFileError, match=message_pattern):
        fastmix.load(path)


@pytest.mark.parametrize("method", ["general", "spherical"])
@pytest.mark.parametrize("scale", [1e-12, 1e9, 1e60])
def test_peeling_model_of_badly_scaled_columns_loads(path, rng, method, scale):
    rows = rng.standard_normal((600, 12)) * rng.permutation(np.repeat([1, scale], [2, 10]))
    with pytest.warns(UserWarning, match="GaussianMixture"):
        model = AroraKannan(0.1, method=method, random_state=0).fit(rows)
    model.save(path)
    assert_array_equal(fastmix.load(path).evaluate(rows), model.evaluate(rows))


@pytest.mark.parametrize(
    "model_name", ["mixed", "noise", "stream", "clusters", "student", "kmeans", "peel"]
)
def test_nan_in_any_fitted_array_is_rejected(model_name, path):
    header, arrays = read_archive(VERSION_2_DIRECTORY / f"{model_name}.npz")
    for name in (name for name in arrays if name.startswith("state")):
        corrupted = arrays[name].astype(float)
        corrupted.flat[-1] = np.nan
        write_archive(path, header, arrays | {name: corrupted})
        with pytest.raises(ModelFileError, match="damaged"):
            fastmix.load(path)


@pytest.mark.parametrize(
    ("model_name", "key", "value"),
    [
        ("kmeans", "variance_", {"$float": "nan"}),
        ("full", "lower_bounds_", [{"$float": "nan"}]),
        ("full", "_total_weight", -1.0),
        ("full", "_total_weight", {"$float": "inf"}),
        ("full", "_sampling", [-1, 0]),
        ("full", "n_samples_seen_", -1),
        ("full", "n_samples_seen_", 10**30),
        ("full", "selection_", {"$pairs": [[1, "text"]]}),
    ],
)
def test_impossible_attribute_value_is_rejected(path, model_name, key, value):
    header, arrays = read_archive(VERSION_1_DIRECTORY / f"{model_name}.npz")
    header["state"][key] = value
    write_archive(path, header, arrays)
    with pytest.raises(ModelFileError, match=key):
        fastmix.load(path)


@pytest.mark.parametrize("shape", [(10**7, 10**7), (10**15, 0)])
def test_shape_beyond_file_size_is_rejected(path, shape):
    header, arrays = read_archive(VERSION_1_DIRECTORY / "full.npz")
    del arrays["state.mixture_.means"]
    write_archive(path, header, arrays)
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("state.mixture_.means.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": shape}
        )
    with pytest.raises(ModelFileError, match="does not hold an array"):
        fastmix.load(path)
