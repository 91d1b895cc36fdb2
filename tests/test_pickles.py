"""Pickles and copies of estimators: they preserve all state and name only public classes."""

import copy
import io
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_array_equal, assert_equal

import fastmix
from fastmix import AroraKannan, GaussianMixture, KMeans
from fastmix._estimators.base import PICKLED_STATE_KEY
from fastmix._estimators.fitted_attributes import declare_attribute, require_type

X, LABELS = reference.make_two_clusters(200, 3)
X += 300 * LABELS[:, None]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.fastmix_names = set()

    def find_class(self, module, name):
        if module.partition(".")[0] == "fastmix":
            self.fastmix_names.add(f"{module}.{name}")
        return super().find_class(module, name)


class ExtendedKMeans(KMeans):
    __slots__ = ("slot_value",)
    run_count_ = declare_attribute("runs", require_type(int), optional=True)

    def __init__(self, title="default"):
        super().__init__(2)
        self.title = title


class LockedKMeans(KMeans):
    def __getstate__(self):
        state = super().__getstate__()
        del state["lock"]
        return state


def round_trip_pickle(value, protocol=None):
    """Return the unpickled `value`, and assert that the pickle has only public fastmix names."""
    unpickler = RecordingUnpickler(pickle.dumps(value, protocol))
    restored = unpickler.load()
    assert unpickler.fastmix_names <= {f"fastmix.{name}" for name in fastmix.__all__}
    return restored


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (GaussianMixture("auto", noise=True), "fit"),
        (GaussianMixture(2, covariance_type="tied"), "partial_fit"),
        (KMeans(2), "fit"),
        (AroraKannan(0.4), "fit"),
    ],
    ids=["noise", "stream", "kmeans", "peel"],
)
def test_pickle_preserves_fitted_state(model, method, protocol):
    getattr(model.set_params(random_state=0), method)(FRAME)
    expected = model.evaluate(FRAME)
    restored = round_trip_pickle(model, protocol)
    ignored = {"mixture_": None, "_coreset": None, "_tail_calibration": None}
    assert_equal(vars(restored) | ignored, vars(model) | ignored)
    assert_array_equal(restored.evaluate(FRAME), expected)
    assert_array_equal(restored.tail_probability(FRAME), model.tail_probability(FRAME))
    assert restored.summary() == model.summary()
    assert not restored.mixture_.means.flags.writeable
    mixture = round_trip_pickle(model.mixture_, protocol)
    assert_array_equal(mixture.logpdf(X), model.mixture_.logpdf(X))


def test_unfitted_estimator_keeps_generator_parameter(rng):
    model = GaussianMixture(2, random_state=rng)
    restored = round_trip_pickle(model)
    assert vars(restored).keys() == vars(model).keys()
    assert restored.random_state.random() == rng.random()


@pytest.mark.parametrize("duplicate", [round_trip_pickle, copy.copy, copy.deepcopy])
def test_subclass_keeps_type_slots_and_extra_attributes(duplicate):
    model = ExtendedKMeans("custom").fit(X)
    model.slot_value, model.run_count_, model.tags = 1, 2, {"a"}
    model.labels_ = pd.Series(model.labels_)
    restored = duplicate(model)
    assert type(restored) is ExtendedKMeans
    assert vars(restored).keys() == vars(model).keys()
    assert (restored.title, restored.slot_value, restored.run_count_) == ("custom", 1, 2)
    assert restored.tags == {"a"}
    assert restored.labels_.equals(model.labels_)


def test_fitted_attribute_is_stored_under_declared_key():
    model = ExtendedKMeans().fit(X)
    model.run_count_ = 2
    assert model.__getstate__()[PICKLED_STATE_KEY]["state"]["runs"] == 2
    assert not hasattr(model.fit(X), "run_count_")


def test_subclass_may_remove_attribute_from_pickled_state():
    model = LockedKMeans(2).fit(X)
    model.lock = threading.Lock()
    assert round_trip_pickle(model).inertia_ == model.inertia_
    assert hasattr(model, "lock")


def test_shallow_copy_shares_attribute_values():
    model = GaussianMixture(2).partial_fit(X)
    duplicate = copy.copy(model)
    assert vars(duplicate) is not vars(model)
    assert all(vars(duplicate)[name] is value for name, value in vars(model).items())


def test_deep_copy_shares_no_arrays():
    model = KMeans(2).fit(X)
    assert not np.shares_memory(copy.deepcopy(model).cluster_centers_, model.cluster_centers_)


def test_newer_pickle_format_is_rejected():
    state = KMeans(2).fit(X).__getstate__()
    state[PICKLED_STATE_KEY]["version"] += 1
    with pytest.raises(fastmix.ModelFileError, match=r"version 3.*Upgrade"):
        KMeans().__setstate__(state)


@pytest.mark.parametrize("name", ["NotFittedError", "ConvergenceWarning"])
def test_unpickled_exception_matches_sklearn_class(name):
    sklearn_class = getattr(pytest.importorskip("sklearn.exceptions"), name)
    restored = round_trip_pickle(getattr(fastmix, name)("message"))
    assert isinstance(restored, sklearn_class) and isinstance(restored, getattr(fastmix, name))
    assert restored.args == ("message",)
