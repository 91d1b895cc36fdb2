"""Conversion to and from scikit-learn's classes, to a data frame, and to HTML."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, exceptions, mixture
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import fastmix
from fastmix import GaussianMixture, KMeans

X, _ = fastmix.datasets.make_mixture(300, 2, 3, random_state=0)
FRAME = pd.DataFrame(X, columns=["a", "b"])

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("covariance_type", ["auto", *reference.COVARIANCE_TYPES])
def test_exported_mixture_has_same_density(covariance_type, noise, rng):
    model = GaussianMixture(3, covariance_type=covariance_type, noise=noise, random_state=rng)
    converted = model.fit(FRAME).to_sklearn()
    assert type(converted) is mixture.GaussianMixture
    assert_allclose(converted.score_samples(5 * FRAME), model.score_samples(5 * FRAME))
    assert_array_equal(converted.feature_names_in_, ["a", "b"])
    assert converted.sample(2)[0].shape == (2, 2)
    assert clone(converted).fit(X).converged_
    converted.means_ += 1
    assert_allclose(converted.means_[:3], model.means_ + 1)


def test_exported_kmeans_has_same_centers(dtype):
    rows = X.astype(dtype)
    model = KMeans(3, random_state=0).fit(rows)
    converted = model.to_sklearn(dtype)
    assert type(converted) is cluster.KMeans
    assert_array_equal(converted.predict(rows), model.labels_)
    assert_allclose(converted.transform(rows), model.transform(rows), atol=1e-3)
    assert_allclose(-converted.score(rows), converted.inertia_, 1e-4)
    assert_array_equal(converted.get_feature_names_out(), model.get_feature_names_out())


@pytest.mark.parametrize("covariance_type", reference.COVARIANCE_TYPES)
def test_imported_mixture_has_same_density(covariance_type, dtype, tmp_path):
    frame = FRAME.astype(dtype)
    original = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(
        frame
    )
    fastmix.from_sklearn(original).save(tmp_path / "model.npz")
    model = fastmix.load(tmp_path / "model.npz")
    assert_allclose(model.score_samples(frame), original.score_samples(frame), 1e-4)
    assert_allclose(model.covariances_, original.covariances_, 1e-4)
    assert_allclose(model.bic(frame), original.bic(frame), 1e-5)
    assert (model.n_iter_, model.converged_, model.tol) == (original.n_iter_, True, original.tol)
    assert model.mixture_.feature_names == ("a", "b")
    assert model.partial_fit(frame).score(frame) > original.score(frame) - 0.01


@pytest.mark.parametrize("sklearn_class", [cluster.KMeans, cluster.MiniBatchKMeans])
def test_imported_kmeans_has_same_centers(sklearn_class, tmp_path):
    original = sklearn_class(3, random_state=0).fit(FRAME)
    fastmix.from_sklearn(original).save(tmp_path / "model.npz")
    model = fastmix.load(tmp_path / "model.npz")
    assert_array_equal(model.predict(FRAME), original.labels_)
    assert_array_equal(model.labels_, original.labels_)
    assert_allclose(model.mixture_.weights, np.bincount(original.labels_) / len(X))
    assert model.inertia_ == original.inertia_


def test_unsupported_conversions_are_rejected():
    with pytest.raises(TypeError, match=r"not sklearn.*DBSCAN"):
        fastmix.from_sklearn(cluster.DBSCAN())
    with pytest.raises(exceptions.NotFittedError):
        fastmix.from_sklearn(cluster.KMeans())
    with pytest.raises(fastmix.NotFittedError):
        GaussianMixture().to_sklearn()


def test_frame_has_parameters_by_column_name():
    model = GaussianMixture(3, random_state=0).fit(FRAME)
    frame = model.to_frame()
    assert_array_equal(frame["weight"], model.weights_)
    assert_array_equal(frame["mean"]["b"], model.means_[:, 1])
    assert_allclose(frame["std"]["a"] ** 2, model.covariances_[:, 0, 0])
    assert KMeans(2).fit(X).to_frame()["mean"].columns.tolist() == ["x0", "x1"]


@pytest.mark.parametrize("model", [GaussianMixture(2), KMeans(2)], ids=repr)
def test_html_shows_column_names_as_text(model):
    assert model._repr_html_() is None
    names = ["<script>alert(1)</script>", '"></th>&lt;', "<b>constant"]
    model = clone(model).fit(pd.DataFrame(np.c_[X, np.ones(len(X))], columns=names))
    root = ElementTree.fromstring(model._repr_html_())
    assert [cell.text for cell in root.iter("th")] == ["component", "weight", *names]
    assert {element.tag for element in root.iter()} == {
        "div",
        "p",
        "code",
        "table",
        "tr",
        "th",
        "td",
    }
    assert "alert(1)</script>" not in estimator_html_repr(make_pipeline(model))


def test_html_of_large_model_is_truncated(rng):
    text = KMeans(60, init="random", n_init=1).fit(rng.random((100, 300)))._repr_html_()
    assert "truncated" in text and len(text) < 20_000


def test_student_mixture_reports_scales_and_has_no_sklearn_class():
    model = fastmix.StudentMixture(3, random_state=0).fit(FRAME)
    frame = model.to_frame()
    assert_array_equal(frame["degrees_of_freedom"], model.degrees_of_freedom_)
    assert_allclose(frame["scale"]["a"] ** 2, model.covariances_[:, 0, 0])
    with pytest.raises(TypeError, match="StudentMixture"):
        model.to_sklearn()


def test_clustering_reports_cluster_of_each_component():
    model = fastmix.MixtureClustering(2, random_state=0).fit(X)
    assert_array_equal(model.to_frame()["cluster"], model.component_clusters_)
    assert_array_equal(model.to_sklearn().predict(X), model.predict_components(X))
