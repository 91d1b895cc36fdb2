"""Conversion of a fitted estimator to an instance of a scikit-learn class."""

import inspect
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmix._distributions.covariance import get_sklearn_model_type
from fastmix._runtime.threads import get_thread_count

# The attributes that both libraries define alike. Each class has a subset.
SHARED_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "converged_",
    "n_iter_",
    "lower_bound_",
    "lower_bounds_",
    "inertia_",
)
# With these values of a parameter that both have, scikit-learn's default applies instead.
_FASTMIX_ONLY_VALUES = "auto", "peel"


def export_estimator(model: Any, dtype: DTypeLike) -> Any:
    """Return a fitted scikit-learn estimator with the density or the centers of `model`."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
    model._check_fitted()
    converted = (
        _export_kmeans(model) if hasattr(model, "cluster_centers_") else _export_mixture(model)
    )
    for name in SHARED_ATTRIBUTES:
        if hasattr(model, name):
            setattr(converted, name, getattr(model, name))
    for name, value in vars(converted).items():
        if isinstance(value, np.ndarray | list):  # The two estimators must share no mutable value.
            is_parameter = name.endswith("_") and np.asarray(value).dtype.kind == "f"
            is_cast = is_parameter and isinstance(value, np.ndarray)
            setattr(converted, name, np.array(value, dtype, order="C") if is_cast else value.copy())
    return converted


def select_parameters(params: dict[str, Any], estimator_class: type) -> dict[str, Any]:
    """Return the entries of `params` that the constructor of `estimator_class` accepts."""
    accepted_names = inspect.signature(estimator_class).parameters
    return {name: value for name, value in params.items() if name in accepted_names}


def _create_estimator(sklearn_class: type, model: Any, **overrides: Any) -> Any:
    params = {
        name: value
        for name, value in select_parameters(model.get_params(), sklearn_class).items()
        if not (isinstance(value, str) and value in _FASTMIX_ONLY_VALUES)
        and not isinstance(value, np.random.Generator)
    }
    return sklearn_class(**params | overrides)


def _export_kmeans(model: Any) -> Any:
    k = len(model.cluster_centers_)
    converted = _create_estimator(import_module("sklearn.cluster").KMeans, model, n_clusters=k)
    converted.cluster_centers_ = np.asarray(model.cluster_centers_, np.float64)
    if hasattr(model, "labels_"):
        converted.labels_ = np.asarray(model.labels_, np.int32)
    # scikit-learn's `predict` and `get_feature_names_out` read these.
    converted._n_threads, converted._n_features_out = get_thread_count(), k
    return converted


def _export_mixture(model: Any) -> Any:
    mixture = model.mixture_
    if mixture.degrees_of_freedom is not None:
        raise TypeError(f"scikit-learn has no class for the density of a {type(model).__name__}.")
    covariance_type = getattr(model, "_fitted_covariance_type", "auto")
    if covariance_type == "auto" or (mixture.background and covariance_type == "tied"):
        covariance_type = "full"
    elif mixture.background and covariance_type == "spherical":
        covariance_type = "diag"
    mixture, layout = mixture._flatten_background(), get_sklearn_model_type(covariance_type)
    converted = _create_estimator(
        import_module("sklearn.mixture").GaussianMixture,
        model,
        n_components=len(mixture.weights),
        covariance_type=covariance_type,
    )
    converted.weights_, converted.means_ = mixture.weights, mixture.means
    converted.covariances_ = layout.format_covariances(mixture.covariance_model)
    converted.precisions_ = layout.format_precisions(mixture.covariance_model)
    converted.precisions_cholesky_ = layout.format_precisions_cholesky(mixture.covariance_model)
    return converted
