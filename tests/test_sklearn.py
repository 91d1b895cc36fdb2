"""Compatibility of the estimators with scikit-learn's checks and meta-estimators."""

import copy
import inspect
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, exceptions, mixture
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import AroraKannan, GaussianMixture, KMeans

X, LABELS = reference.make_two_clusters(300)
FRAME = pd.DataFrame(X, np.arange(300) + 7, ["a", "b"])

pytestmark = pytest.mark.filterwarnings("ignore:.*try GaussianMixture", "ignore:.*distinct rows")
for_each_estimator = pytest.mark.parametrize(
    "estimator", [GaussianMixture(2), KMeans(2), AroraKannan(0.3, margin=3)], ids=repr
)


def get_expected_failures(estimator):
    reason = "Seeding depends on row order. scikit-learn's KMeans fails this check too."
    names = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    return dict.fromkeys(names, reason) if isinstance(estimator, KMeans) else {}


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*does not inherit")
    for_each_sklearn_check = parametrize_with_checks(
        [GaussianMixture(), KMeans(), AroraKannan(0.2)],
        expected_failed_checks=get_expected_failures,
    )


@for_each_sklearn_check
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("fastmix_class", "sklearn_class"),
    [(GaussianMixture, mixture.GaussianMixture), (KMeans, cluster.KMeans)],
)
def test_all_sklearn_parameters_and_methods_exist(fastmix_class, sklearn_class):
    assert (
        inspect.signature(sklearn_class).parameters.keys()
        <= inspect.signature(fastmix_class).parameters.keys()
    )
    assert [
        name for name in dir(sklearn_class) if name[0] != "_" and not hasattr(fastmix_class, name)
    ] == []


@for_each_estimator
def test_clone_pickle_and_deepcopy(estimator):
    model = clone(estimator).fit(X)
    expected = model.evaluate(X[:3])
    for duplicate in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_array_equal(duplicate.evaluate(X[:3]), expected)
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "mixture_")


def test_repr_shows_non_default_parameters():
    assert repr(GaussianMixture(3, noise=True)) == "GaussianMixture(n_components=3, noise=True)"


@for_each_estimator
def test_pipeline(estimator):
    pipeline = make_pipeline(StandardScaler(with_std=False), clone(estimator))
    pipeline[-1].set_params(random_state=0)
    assert reference.is_same_partition(pipeline.fit_predict(X + 20 * LABELS[:, None]), LABELS)


def test_grid_search():
    grid = {"n_components": [1, 2], "covariance_type": ["auto", "diag"]}
    search = GridSearchCV(GaussianMixture(random_state=0), grid, cv=2, error_score="raise")
    assert search.fit(FRAME).best_params_["n_components"] == 2


@pytest.mark.parametrize("estimator_class", [GaussianMixture, KMeans])
def test_sample_weight_is_routed(rng, estimator_class):
    weights, rows = rng.integers(1, 9, len(X)), np.arange(len(X))
    options = {"params": {"sample_weight": weights}, "cv": [(rows, rows)]}
    with sklearn.config_context(enable_metadata_routing=True):
        default_scores = cross_validate(estimator_class(1), X, **options)["test_score"]
        with (
            sklearn.config_context(enable_metadata_auto_requests=False),
            pytest.raises(exceptions.UnsetMetadataPassedError),
        ):
            cross_validate(estimator_class(1), X, **options)
        declining_model = estimator_class(1).set_fit_request(sample_weight=False)
        assert cross_validate(declining_model, X, **options)["test_score"] < default_scores
        model = (
            estimator_class(1)
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        scores = cross_validate(model, X, **options)["test_score"]
    assert_allclose(scores, model.fit(X, sample_weight=weights).score(X, sample_weight=weights))
    assert_allclose(default_scores, scores)


def test_set_output():
    model = KMeans(2, random_state=0)
    expected = model.fit_transform(FRAME)
    frame = clone(model.set_output(transform="pandas")).fit_transform(FRAME)
    assert frame.equals(pd.DataFrame(expected, FRAME.index, ["kmeans0", "kmeans1"]))
    frame = model.set_output(transform="polars").transform(FRAME)
    assert frame.equals(pl.DataFrame(expected, ["kmeans0", "kmeans1"], orient="row"))
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(KMeans(2).fit_transform(X), pd.DataFrame)


@for_each_estimator
def test_use_before_fit_raises_not_fitted_error(estimator, tmp_path):
    fitted = clone(estimator).fit(FRAME)
    attributes = [name for name in dir(fitted) if name.endswith("_") and name[0] != "_"]
    for name in attributes:
        with pytest.raises(fastmix.NotFittedError, match="not fitted yet"):
            getattr(estimator, name)
    for call in estimator.predict, estimator.evaluate, estimator.tail_probability:
        with pytest.raises(exceptions.NotFittedError) as exception_info:
            call(X)
    assert isinstance(pickle.loads(pickle.dumps(exception_info.value)), fastmix.NotFittedError)
    with pytest.raises(fastmix.NotFittedError):
        estimator.save(tmp_path / "model.npz")
    with pytest.raises(AttributeError, match="no attribute 'misspelled_'"):
        estimator.misspelled_  # noqa: B018


def test_sklearn_warning_filters_apply():
    with pytest.warns(exceptions.ConvergenceWarning):
        GaussianMixture(2, max_iter=1).fit(X)


def test_optional_dependencies_are_not_imported(tmp_path):
    script = """
import sys, fastmix
X, _ = fastmix.datasets.make_mixture(300, separation=200, random_state=0)
for model in fastmix.GaussianMixture(3), fastmix.AroraKannan(0.1), fastmix.KMeans(3):
    model.fit(X).save("model.npz")
    fastmix.load("model.npz").evaluate(X)
model.transform(X)
print(sorted({"sklearn", "pandas", "polars", "dask", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"[]"


@pytest.mark.parametrize("lazy_imports", ["normal", "all"])
@pytest.mark.parametrize(
    ("import_statement", "prefix"),
    [
        ("from sklearn.exceptions import ConvergenceWarning, NotFittedError", ""),
        ("lazy import sklearn.exceptions", "sklearn.exceptions."),
    ],
)
def test_sklearn_exception_classes_match_with_lazy_imports(lazy_imports, import_statement, prefix):
    script = f"""
import warnings, fastmix
{import_statement}
try:
    fastmix.KMeans().predict([[0.0]])
except {prefix}NotFittedError:
    print("caught")
with warnings.catch_warnings(record=True) as records:
    fastmix.KMeans(2).fit([[1.0]] * 3)
print([(issubclass(each.category, {prefix}ConvergenceWarning), each.filename) for each in records])
"""
    command = [sys.executable, "-X", f"lazy_imports={lazy_imports}", "-c", script]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "caught",
        "[(True, '<string>')]",
    ]


@pytest.mark.parametrize("lazy_imports", ["normal", "all"])
def test_not_fitted_error_does_not_import_sklearn(lazy_imports):
    script = """
import sys, fastmix
print(hasattr(fastmix.KMeans(), "labels_"), "sklearn" in sys.modules)
"""
    command = [sys.executable, "-X", f"lazy_imports={lazy_imports}", "-c", script]
    assert subprocess.check_output(command, text=True).strip() == "False False"


def test_not_fitted_error_is_raised_if_sklearn_import_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.exceptions", None)
    with pytest.raises(fastmix.NotFittedError) as exception_info:
        KMeans().predict(X)
    assert exception_info.type is fastmix.NotFittedError


@pytest.mark.parametrize(
    ("estimator_class", "hook_name"),
    [(GaussianMixture, "_m_step"), (GaussianMixture, "_initialize"), (KMeans, "_init_centroids")],
)
def test_override_of_private_hook_is_rejected(estimator_class, hook_name):
    mixin = type("Mixin", (), {hook_name: lambda self: None})
    with pytest.raises(TypeError, match=f"Custom overrides {hook_name}.*fixed="):
        type("Custom", (mixin, estimator_class), {})


def test_override_of_parameter_count_takes_effect():
    class Unpenalized(GaussianMixture):
        def _n_parameters(self):
            return 0

    model = Unpenalized().fit(X)
    assert_allclose([model.aic(X), model.bic(X)], -2 * len(X) * model.score(X))


@pytest.mark.parametrize("estimator_class", [GaussianMixture, KMeans])
def test_feature_name_warnings_match_sklearn(estimator_class):
    name = estimator_class.__name__
    with pytest.warns(UserWarning, match=f"X has feature names, but {name} was fitted without"):
        estimator_class(2).fit(X).predict(FRAME)
    with pytest.warns(UserWarning, match=f"X does not have valid feature names, but {name} was"):
        estimator_class(2).fit(FRAME).predict(X)
