"""Assigned and edited parameters of a mixture take effect, and `labels_` follows them."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmix
from fastmix import GaussianMixture

COVARIANCE_NAMES = "covariances_", "precisions_", "precisions_cholesky_"
PARAMETER_NAMES = "weights_", "means_", *COVARIANCE_NAMES
X, _ = fastmix.datasets.make_mixture(400, 2, 3, random_state=0)


@pytest.fixture(scope="module")
def fitted_models():
    return {
        name: GaussianMixture(3, covariance_type=name, random_state=0).fit(X)
        for name in ("auto", *reference.COVARIANCE_TYPES)
    }


@pytest.fixture
def model(fitted_models):
    return copy.deepcopy(fitted_models["full"])


def compute_log_density(weights, means, covariances):
    densities = [
        stats.multivariate_normal(*pair).pdf(X) for pair in zip(means, covariances, strict=True)
    ]
    return np.log(np.dot(weights, densities))


@given(
    covariance_type=st.sampled_from(["auto", "full", "diag", "spherical"]),
    names=st.permutations(PARAMETER_NAMES),
    order=st.permutations(range(3)),
)
def test_permuting_all_attributes_renumbers_components(
    fitted_models, covariance_type, names, order
):
    original = fitted_models[covariance_type]
    model = copy.deepcopy(original)
    for name in names:
        setattr(model, name, getattr(model, name)[order])
    assert_array_equal(np.take(order, model.labels_), original.labels_)
    assert_allclose(model.predict_proba(X), original.predict_proba(X)[:, order], atol=1e-9)
    assert_allclose(model.bic(X), original.bic(X))
    assert_array_equal(model.mixture_.means, original.means_[order])


def test_last_assigned_covariance_attribute_defines_model(model):
    covariances, precisions = model.covariances_.copy(), model.precisions_.copy()
    model.covariances_ = 4 * covariances
    assert_allclose(model.mixture_.covariances, 4 * covariances)
    assert_array_equal(model.precisions_, precisions)
    model.precisions_ = 2 * precisions
    assert_array_equal(model.covariances_, 4 * covariances)
    model.means_ = model.means_ + 1
    assert_allclose(model.mixture_.covariances, covariances / 2)


def test_edit_in_place_takes_effect(model):
    model.score_samples(X)
    model.means_[0] += 1
    covariances = model.covariances_
    model.predict(X[:1])
    covariances *= 2
    expected = compute_log_density(model.weights_, model.means_, covariances)
    assert_allclose(model.score_samples(X), expected)
    assert not hasattr(model, "labels_")


@pytest.mark.parametrize("covariance_name", COVARIANCE_NAMES)
@pytest.mark.parametrize("covariance_type", ["auto", *reference.COVARIANCE_TYPES])
def test_model_is_built_by_assignment(fitted_models, covariance_type, covariance_name, tmp_path):
    original, model = (
        fitted_models[covariance_type],
        GaussianMixture(covariance_type=covariance_type),
    )
    model.weights_, model.means_ = original.weights_.tolist(), original.means_
    with pytest.raises(fastmix.NotFittedError, match="assign covariances_"):
        model.predict(X)
    model = pickle.loads(pickle.dumps(model))
    setattr(model, covariance_name, getattr(original, covariance_name))
    model.converged_, model.n_iter_, model.lower_bound_ = True, 7, -1.5
    for name in PARAMETER_NAMES:
        assert_allclose(getattr(model, name), getattr(original, name), atol=1e-12)
    model.save(tmp_path / "model.npz")
    for each in model, fastmix.load(tmp_path / "model.npz"):
        assert_allclose(each.score_samples(X), original.score_samples(X))
        assert (each.n_components_, each.n_features_in_, each.n_iter_) == (3, 2, 7)
        assert each.sample(4)[0].shape == (4, 2)
    assert "3 components" in model.summary()


def test_components_can_be_removed(model):
    model.weights_ = [0.25, 0.75]
    model.means_, model.covariances_ = model.means_[:2], model.covariances_[:2]
    assert model.n_components_ == 2
    expected = compute_log_density(model.weights_, model.means_, model.covariances_)
    assert_allclose(model.score_samples(X), expected)


@pytest.mark.parametrize(
    ("name", "value", "message_pattern"),
    [
        ("weights_", [0.5, 0.5], r"weights_.* shape \(3,\)"),
        ("weights_", [1, 1, 1], "sum to 1"),
        ("means_", np.zeros((3, 5)), "Assign covariances_"),
        ("means_", np.full((3, 2), np.nan), "means_.*NaN"),
        ("covariances_", np.ones((3, 2)), r"covariances_.* shape \(3, 2, 2\)"),
        ("precisions_", np.ones((3, 2, 2)) - np.eye(2), "precisions_.*positive definite"),
    ],
)
def test_invalid_assignment_raises_at_every_use(model, tmp_path, name, value, message_pattern):
    valid_value, expected = getattr(model, name), model.score(X)
    setattr(model, name, value)
    for use_model in (
        lambda: model.predict(X),
        lambda: model.mixture_,
        lambda: model.save(tmp_path / "model.npz"),
        model.sample,
    ):
        with pytest.raises(ValueError, match=message_pattern):
            use_model()
    setattr(model, name, valid_value)
    assert_allclose(model.score(X), expected)


def test_assignment_is_pickled_and_does_not_affect_copy(model):
    duplicate, means = copy.copy(model), model.means_.copy()
    model.means_ = means + 1
    assert_array_equal(pickle.loads(pickle.dumps(model)).means_, means + 1)
    assert_array_equal(duplicate.mixture_.means, means)


def test_warm_start_uses_assignment_and_new_fit_discards_it(model):
    means = model.means_.copy()
    for name in "weights_", "means_", "covariances_":
        setattr(model, name, getattr(model, name)[::-1])
    assert_allclose(model.set_params(warm_start=True).fit(X).means_, means[::-1], atol=0.01)
    model.means_ = [[0.0]]
    assert_allclose(model.set_params(warm_start=False).fit(X).means_, means)


def test_assignment_keeps_background_and_feature_names():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = GaussianMixture(3, noise=True, random_state=0).fit(frame)
    noise_weight = model.noise_weight_
    model.means_ += 1
    assert model.noise_weight_ == noise_weight > 0
    assert model.mixture_.feature_names == ("a", "b")


def test_labels_equal_predictions(tmp_path):
    rows = np.r_[X, [[500.0, 500.0]]]
    model = GaussianMixture(3, noise=True, random_state=0).fit(rows)
    assert_array_equal(model.labels_, model.predict(rows))
    model.mixture_ = model.mixture_.select_components(model.weights_.argsort())
    assert_array_equal(model.labels_, model.predict(rows))
    assert (np.diff(model._sort_components().weights_) <= 0).all()
    model.save(tmp_path / "model.npz")
    assert_array_equal(
        fastmix.load(tmp_path / "model.npz").labels_, model.predict(rows), strict=True
    )
    assert model.labels_[-1] == -1
    assert not hasattr(model.partial_fit(X), "labels_")


@pytest.mark.parametrize(("limit", "has_labels"), [(X.size, True), (X.size - 1, False)])
def test_labels_of_file_have_size_limit(tmp_path, monkeypatch, limit, has_labels):
    monkeypatch.setattr("fastmix._estimators.mixture_estimator.MAX_MATERIALIZED_VALUES", limit)
    np.save(tmp_path / "rows.npy", X)
    model = GaussianMixture(3, random_state=0)
    labels = model.fit_predict(fastmix.read(tmp_path / "rows.npy"))
    assert hasattr(model, "labels_") == has_labels
    assert_array_equal(labels, model.predict(X))


def test_tail_calibration_is_stored_and_survives_only_reordering(model, tmp_path):
    expected = model.tail_probability(X)
    assert not np.allclose(expected, model.mixture_.tail_probability(X))
    for name in PARAMETER_NAMES:
        setattr(model, name, getattr(model, name)[::-1])
    model.save(tmp_path / "model.npz")
    assert_allclose(fastmix.load(tmp_path / "model.npz").tail_probability(X), expected)
    model.means_ += 1
    assert_array_equal(model.tail_probability(X), model.mixture_.tail_probability(X))
