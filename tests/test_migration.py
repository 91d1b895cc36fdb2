"""Pickles and checkpoints that release 0.1.0 wrote, with fixtures/make_pickles.py, still load."""

import json
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmix
from fastmix._cli import main

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"
ESTIMATOR_NAMES = "full", "tied", "diag", "spherical", "mixed", "noise", "stream", "kmeans", "peel"
CHECKPOINT_JOBS = json.loads((FIXTURE_DIRECTORY / "checkpoints.json").read_text())


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


def load_expected_results(name):
    with np.load(FIXTURE_DIRECTORY / "expected.npz") as file:
        return file[f"{name}.rows"], file[f"{name}.evaluation"]


@pytest.mark.parametrize("name", [*ESTIMATOR_NAMES, "mixture"])
def test_pickle_gives_expected_results(name):
    rows, expected = load_expected_results(name)
    model = load_pickle(name)
    assert_allclose(model.evaluate(rows), expected, 1e-9)
    assert b"fastmix._" not in pickle.dumps(model)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_unpickled_estimator_saves_valid_model_file(name, tmp_path):
    model = load_pickle(name)
    model.save(tmp_path / "model.npz")
    assert fastmix.load(tmp_path / "model.npz").summary() == model.summary()


def test_bare_mixture_has_current_classes():
    mixture = load_pickle("mixture")
    assert type(mixture) is fastmix.Mixture
    assert type(mixture.background) is fastmix.Background


def test_stream_keeps_coreset_generator_and_extra_attribute():
    model = load_pickle("stream")
    assert model.description == "extra attribute"
    assert isinstance(model.random_state, np.random.Generator)
    assert model.sample(2)[0].shape == (2, 3)
    model.partial_fit(load_expected_results("stream")[0])
    assert model.n_samples_seen_ == len(model._coreset.rows) == 96


def test_unfitted_estimator_results_and_exceptions_load():
    objects = load_pickle("other_objects")
    assert vars(objects["unfitted"]) == vars(fastmix.GaussianMixture(3, noise=True, tol=1e-6))
    assert_array_equal(objects["evaluation"].labels, [0, 1])
    assert_allclose(objects["separation"].sigma_max, 1)
    assert isinstance(objects["errors"][0], fastmix.NotFittedError)
    assert isinstance(objects["errors"][1], fastmix.ModelFileError)


@pytest.mark.parametrize("lazy_imports", ["normal", "all"])
@pytest.mark.parametrize("name", ["mixture", "stream"])
def test_pickle_loads_before_fastmix_is_imported(name, lazy_imports):
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__module__)"
    command = [sys.executable, "-X", f"lazy_imports={lazy_imports}", "-c", script]
    pickled = (FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes()
    assert subprocess.check_output(command, input=pickled).strip() == b"fastmix"


def test_legacy_modules_are_created_only_on_demand():
    script = "import sys, fastmix; print('fastmix._model' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
    assert find_spec("fastmix._model.unknown") is None


@pytest.mark.parametrize("name", CHECKPOINT_JOBS)
def test_fit_resumes_from_checkpoint(name, tmp_path, capsys):
    job = CHECKPOINT_JOBS[name]
    checkpoint_path = shutil.copy(FIXTURE_DIRECTORY / f"{name}.checkpoint.npz", tmp_path)
    data_path = str(FIXTURE_DIRECTORY / "data.csv")
    assert main(["fit", data_path, *job["options"].split(), "--checkpoint", checkpoint_path]) == 0
    stdout, stderr = capsys.readouterr()
    assert "Resuming" in stderr
    # The expected means are those of 0.1.0, whose regularization was weaker.
    assert_allclose(sorted(json.loads(stdout)["means"]), sorted(job["means"]), atol=0.01)
