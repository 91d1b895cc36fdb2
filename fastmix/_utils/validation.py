"""Validation of caller-supplied arguments. Returned arrays are copies that are safe to keep."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastmix._utils.types import Array


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def validate_thread_count(value: Any) -> int | None:
    """Return `value` as a positive int, or None for the default thread count."""
    if value is None:
        return None
    return validate_integer("n_threads, if not None for all cores,", value)


def validate_number(
    name: str,
    value: Any,
    minimum: float = 0,
    maximum: float = np.inf,
    *,
    exclusive_minimum: bool = False,
) -> float:
    """Return `value` as a finite float between `minimum` and `maximum`."""
    is_finite = isinstance(value, int | float | np.integer | np.floating) and np.isfinite(value)
    if is_finite and minimum <= value <= maximum and not (exclusive_minimum and value == minimum):
        return float(value)
    bounds = f"{'above' if exclusive_minimum else 'of at least'} {minimum:g}"
    if maximum < np.inf:
        bounds += f" and at most {maximum:g}"
    raise ValueError(f"{name} must be a finite number {bounds}, not {value!r}.")


def validate_boolean(name: str, value: Any) -> bool:
    """Return a Python or NumPy boolean as a bool."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def validate_choice(name: str, value: Any, options: Collection[str]) -> None:
    """Raise ValueError unless `value` is one of the strings in `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def validate_finite_array(name: str, value: Any, shape: tuple[int | None, ...]) -> Array:
    """Return a finite float64 copy of `value`. None in `shape` matches any nonzero length."""
    array = convert_to_float_array(name, value)
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not has_shape or array.size == 0:
        expected_shape = str(shape).replace("None", "any")
        raise ValueError(f"{name} must have shape {expected_shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must not contain NaN or infinity.")
    return array


def convert_to_float_array(name: str, value: Any) -> Array:
    """Return a C-contiguous float64 copy of `value`."""
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
