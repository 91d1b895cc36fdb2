"""Validation of the parameters of `GaussianMixture`, and their conversion to `FitSettings`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmix._distributions.covariance import COVARIANCE_TYPES, get_sklearn_model_type
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.validation import validate_weights
from fastmix._fitting.settings import FitSettings
from fastmix._search.starts import INIT_METHODS
from fastmix._utils.limits import check_size_limits
from fastmix._utils.validation import (
    validate_boolean,
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_number,
)

MAX_AUTO_COMPONENTS = 1000
# For each mixture parameter, the constructor parameter that gives its initial value
INIT_PARAMETER_NAMES = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
}


def build_fit_settings(
    params: dict[str, Any], d: int, warm_start_mixture: Mixture | None = None
) -> FitSettings:
    """Validate the constructor parameters `params` for data with `d` columns."""
    validate_choice("covariance_type", params["covariance_type"], COVARIANCE_TYPES)
    validate_choice("init_params", params["init_params"], INIT_METHODS)
    validate_integer("verbose_interval", params["verbose_interval"])
    validate_boolean("warm_start", params["warm_start"])
    settings = FitSettings(
        component_counts=_parse_component_counts(params["n_components"], d),
        covariance_type=params["covariance_type"],
        reg_covar=_parse_auto_number("reg_covar", params["reg_covar"]),
        tol=_parse_auto_number("tol", params["tol"]),
        max_iter=validate_integer("max_iter", params["max_iter"], 0),
        n_init=validate_integer("n_init", params["n_init"]),
        init_method=params["init_params"],
        noise=validate_boolean("noise", params["noise"]),
        fixed_names=_parse_fixed_names(params["fixed"]),
    )
    if warm_start_mixture is None:
        settings = _apply_initial_parameters(settings, params, d)
    else:
        settings = apply_warm_start(settings, warm_start_mixture, d)
    for name in set(settings.fixed_names) - set(settings.initial_parameters):
        raise ValueError(f"fixed contains {name!r}, so {INIT_PARAMETER_NAMES[name]} must be given.")
    return settings


def apply_warm_start(settings: FitSettings, mixture: Mixture, d: int) -> FitSettings:
    """Return `settings` with the parameters of `mixture` as the initial values."""
    k, fitted_d = mixture.means.shape
    counts = settings.component_counts
    if fitted_d != d or k not in counts:
        requested = counts[0] if len(counts) == 1 else counts
        raise ValueError(
            f"Cannot warm-start: the fitted model has n_components_={k} and "
            f"n_features_in_={fitted_d}, but n_components={requested} and X has {d} features. "
            "Call `fit` with warm_start=False."
        )
    initial_parameters = {
        "weights": mixture.weights / mixture.weights.sum(),
        "means": mixture.means,
        "covariances": mixture.covariance_model,
        "background": mixture.background,
    }
    return replace(settings, component_counts=(k,), initial_parameters=initial_parameters)


def _apply_initial_parameters(settings: FitSettings, params: dict[str, Any], d: int) -> FitSettings:
    values = {
        name: params[init_name]
        for name, init_name in INIT_PARAMETER_NAMES.items()
        if params[init_name] is not None
    }
    if values and len(settings.component_counts) > 1:
        init_name = INIT_PARAMETER_NAMES[next(iter(values))]
        raise ValueError(f"{init_name} requires n_components to be one number.")
    k, model_type = settings.component_counts[0], get_sklearn_model_type(settings.covariance_type)
    parsers = {
        "weights": lambda value: validate_weights("weights_init", value, k),
        "means": lambda value: validate_finite_array("means_init", value, (k, d)),
        "covariances": lambda value: model_type.from_precisions(value, k, d),
    }
    initial_parameters = {name: parsers[name](value) for name, value in values.items()}
    return replace(settings, initial_parameters=initial_parameters)


def _parse_component_counts(n_components: Any, d: int) -> Sequence[int]:
    if _is_auto(n_components):
        return range(1, MAX_AUTO_COMPONENTS + 1)
    if isinstance(n_components, range) and n_components:  # Reject a huge one before iterating.
        check_size_limits(max(n_components[0], n_components[-1]), d)
    is_sequence = isinstance(n_components, range | list | tuple) or np.ndim(n_components) == 1
    candidates = n_components if is_sequence else [n_components]
    subject = "n_components, if not 'auto' or a range,"
    counts = sorted({validate_integer(subject, k) for k in candidates})
    if not counts:
        raise ValueError(f"n_components must not be empty, but is {n_components!r}.")
    check_size_limits(counts[-1], d)
    return counts


def _parse_auto_number(name: str, value: Any) -> float | None:
    return None if _is_auto(value) else validate_number(f"{name}, if not 'auto',", value)


def _parse_fixed_names(fixed: Any) -> tuple[str, ...]:
    is_scalar = isinstance(fixed, str) or not isinstance(fixed, Iterable)
    names = (fixed,) if is_scalar else tuple(fixed)
    for name in names:
        validate_choice("Each name in fixed", name, INIT_PARAMETER_NAMES)
    return names


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
