"""Declaration of fitted attributes, each with its key in model files and its validator."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmix._distributions.mixture import Mixture
from fastmix._utils.limits import check_size_limits


class FitDimensions(NamedTuple):
    """The sizes with which all fitted attributes of a model must agree."""

    n: int
    k: int
    d: int


type Validator = Callable[[Any, FitDimensions], bool]
type Getter = Callable[[Any], Any]


@dataclass
class FittedAttribute:
    """A non-data descriptor: `__get__` runs only if the instance has no value for the attribute."""

    key: str
    validator: Validator
    is_optional: bool
    default: Getter | None = None
    encode: Getter = lambda value: value  # Converts the value to its stored form
    decode: Getter = lambda value: value

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._check_fitted()  # It completes the state of a model that was built by assignment.
        if self.name in vars(model):
            return vars(model)[self.name]
        if self.default is not None:
            return self.default(model)
        raise AttributeError(f"{type(model).__name__!r} object has no attribute {self.name!r}")


class _CheckedAttribute(FittedAttribute):
    """A data descriptor: every read calls `_check_fitted`, which may update the value."""

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value

    def __delete__(self, model: Any) -> None:
        del vars(model)[self.name]


def declare_attribute(
    key: str, validator: Validator, *, optional: bool = False, default: Getter | None = None
) -> Any:
    """Declare a fitted attribute in the body of an estimator class.

    `key` names it in model files, checkpoints and pickles, and must never change. `validator`
    tests a value that was read from a file. An attribute may be absent after a fit if it is
    `optional`, or if `default` computes its value from the estimator.
    """
    return FittedAttribute(key, validator, optional or default is not None, default)


def declare_labels() -> Any:
    """Declare an optional `labels_`, which is stored in the narrowest integer type."""

    def narrow_labels(labels: Any) -> Any:
        if not is_integer_array(labels):
            return labels
        return labels.astype(np.min_scalar_type(-1 - int(abs(labels).max(initial=0))))

    def widen_labels(labels: Any) -> Any:
        return labels.astype(np.int64) if is_integer_array(labels) else labels

    def is_integer_array(labels: Any) -> bool:
        return isinstance(labels, np.ndarray) and labels.dtype.kind == "i"

    validator = require_array(np.int64, "n")
    return _CheckedAttribute("labels_", validator, True, encode=narrow_labels, decode=widen_labels)


def collect_attributes(estimator_class: type) -> dict[str, FittedAttribute]:
    """Return the fitted attributes of `estimator_class` by name, inherited ones first."""
    return {
        name: member
        for base in reversed(estimator_class.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, FittedAttribute)
    }


def validate_stored_state(
    attributes: Mapping[str, FittedAttribute], stored_state: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the values in `stored_state` by attribute name.

    Raise KeyError if a required key is absent, and ValueError if a value is invalid.
    """
    if not isinstance(mixture := stored_state["mixture_"], Mixture):
        raise ValueError("mixture_ has the wrong type or shape")
    check_size_limits(*mixture.means.shape)
    dimensions = FitDimensions(stored_state["n_samples_seen_"], *mixture.means.shape)
    state = {}
    for name, attribute in attributes.items():
        if attribute.key in stored_state or not attribute.is_optional:
            state[name] = attribute.decode(stored_state[attribute.key])
            if _contains_nan(state[name]) or not attribute.validator(state[name], dimensions):
                raise ValueError(f"{attribute.key} has an invalid type, shape or value")
    return state


def require_type(value_type: type) -> Validator:
    """Return a validator for instances of `value_type`."""
    return lambda value, _: isinstance(value, value_type)


def require_range(
    value_type: type[float], minimum: float, maximum: float = sys.float_info.max
) -> Validator:
    """Return a validator for numbers from `minimum` to `maximum`."""
    return lambda value, _: isinstance(value, value_type) and minimum <= value <= maximum


def require_dimension(dimension: str) -> Validator:
    """Return a validator for an integer that equals this field of `FitDimensions`."""
    return lambda value, dimensions: (
        isinstance(value, int) and value == getattr(dimensions, dimension)
    )


def require_list(item_type: type, length: int | str | None = None) -> Validator:
    """Return a validator for lists. `length` is a number, a field of `FitDimensions`, or None."""

    def is_valid(value: Any, dimensions: FitDimensions) -> bool:
        expected_length = getattr(dimensions, length) if isinstance(length, str) else length
        return (
            isinstance(value, list)
            and expected_length in (None, len(value))
            and all(isinstance(item, item_type) for item in value)
        )

    return is_valid


def require_array(dtype: type, *shape: str) -> Validator:
    """Return a validator for finite arrays. Each entry of `shape` is a field of `FitDimensions`."""
    return lambda value, dimensions: (
        isinstance(value, np.ndarray)
        and value.dtype == dtype
        and value.shape == tuple(getattr(dimensions, dimension) for dimension in shape)
        and bool(np.isfinite(value).all())
    )


def _contains_nan(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and bool(np.isnan(value).any())
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, float) and math.isnan(item) for item in items)
