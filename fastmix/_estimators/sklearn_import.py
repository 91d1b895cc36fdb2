"""Conversion of a fitted scikit-learn estimator to a fastmix one."""

import copy
from importlib import import_module
from typing import Any

import numpy as np

from fastmix._clustering.lloyd import KMeansResult
from fastmix._estimators.bayesian_mixture import BayesianGaussianMixture
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.kmeans import KMeans, _build_state
from fastmix._estimators.sklearn_export import SHARED_ATTRIBUTES, select_parameters


def from_sklearn(model: Any) -> Any:
    """Convert a fitted scikit-learn estimator to the fastmix estimator with the same predictions.

    Parameters
    ----------
    model : estimator
        A fitted ``GaussianMixture``, ``BayesianGaussianMixture``, ``KMeans`` or
        ``MiniBatchKMeans`` of scikit-learn.

    Returns
    -------
    GaussianMixture, BayesianGaussianMixture or KMeans
        It has the parameters and fitted attributes of `model`, and shares no array with it.
        scikit-learn does not record how many rows a mixture was fitted to, so `n_samples_seen_`
        is then 0, and `partial_fit` gives those rows no weight.

    Examples
    --------
    >>> import sklearn.cluster
    >>> fitted = sklearn.cluster.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0]])
    >>> fastmix.from_sklearn(fitted).predict([[3.0], [8.0]]).tolist()
    [0, 1]
    """
    cluster, mixture = import_module("sklearn.cluster"), import_module("sklearn.mixture")
    is_bayesian = isinstance(model, mixture.BayesianGaussianMixture)
    is_mixture = is_bayesian or isinstance(model, mixture.GaussianMixture)
    if not is_mixture and not isinstance(model, cluster.KMeans | cluster.MiniBatchKMeans):
        raise TypeError(
            "model must be scikit-learn's GaussianMixture, BayesianGaussianMixture, KMeans or "
            f"MiniBatchKMeans, not {type(model).__module__}.{type(model).__name__}."
        )
    import_module("sklearn.utils.validation").check_is_fitted(model)
    model = copy.deepcopy(model)
    converted = _import_mixture(model, is_bayesian) if is_mixture else _import_kmeans(model)
    for name in SHARED_ATTRIBUTES:
        if name in vars(model) and name in converted._fitted_attributes:
            value = getattr(model, name)
            setattr(
                converted,
                name,
                np.asarray(value).tolist() if name != "feature_names_in_" else value,
            )
    return converted._set_fitted_state(converted._get_fitted_state())


def _import_mixture(model: Any, is_bayesian: bool) -> Any:
    estimator_class = BayesianGaussianMixture if is_bayesian else GaussianMixture
    converted = estimator_class(**select_parameters(model.get_params(), estimator_class))
    if is_bayesian:
        for name in (
            estimator_class._fitted_attributes.keys() - GaussianMixture._fitted_attributes.keys()
        ):
            value = np.asarray(getattr(model, name), np.float64)[()]
            is_pair = isinstance(getattr(model, name), tuple)
            setattr(converted, name, tuple(value) if is_pair else value)
        # For "tied", each of scikit-learn's bounds is an array of one element.
        model.lower_bound_ = np.asarray(model.lower_bound_).item()
        model.lower_bounds_ = np.ravel(model.lower_bounds_)
    weights = np.asarray(model.weights_, np.float64).clip(np.finfo(float).tiny)
    converted.weights_, converted.means_ = weights / weights.sum(), model.means_
    converted.precisions_cholesky_ = (
        model.precisions_cholesky_
    )  # It defines scikit-learn's density.
    converted._check_fitted()
    return converted


def _import_kmeans(model: Any) -> KMeans:
    centers = np.array(model.cluster_centers_, np.float64)
    labels = np.asarray(getattr(model, "labels_", []), np.int64)
    k, d = centers.shape
    cluster_weights = np.bincount(labels, minlength=k) if len(labels) else np.ones(k)
    result = KMeansResult(
        centers=centers,
        inertia=getattr(model, "inertia_", 0.0),
        iteration_count=getattr(model, "n_iter_", 0),
        cluster_weights=cluster_weights.astype(np.float64),
        labels=None,
    )
    state = {"n_features_in_": d, "n_samples_seen_": len(labels), "notes_": [], "labels_": labels}
    converted = KMeans(**select_parameters(model.get_params(), KMeans))
    return converted._set_fitted_state(_build_state(result) | state)
