"""Validation of mixture parameters. Returned arrays of floats are copies that are safe to keep."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmix._data.inputs import as_source, materialize_rows
from fastmix._distributions.covariance import (
    CovarianceModel,
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
)
from fastmix._utils.types import Array
from fastmix._utils.validation import convert_to_float_array, validate_finite_array

WEIGHT_SUM_TOLERANCE = 1e-6  # Admits weights that were rounded to float32
MIN_DEGREES_OF_FREEDOM = 0.1  # With fewer, typical draws exceed the range of float32.


def validate_weights(name: str, value: Any, k: int, expected_sum: float = 1.0) -> Array:
    """Return k non-negative weights that add up to `expected_sum`."""
    weights = validate_finite_array(name, value, (k,))
    has_expected_sum = abs(weights.sum() - expected_sum) <= WEIGHT_SUM_TOLERANCE
    if weights.min() < 0 or weights.max() == 0 or not has_expected_sum:
        raise ValueError(
            f"{name} must not be negative and must sum to {expected_sum:g}; got {weights}."
        )
    return weights


def validate_covariances(value: Any, k: int, d: int) -> CovarianceModel:
    """Return a positive definite model from a model or an array (k,), (k, d) or (k, d, d)."""
    model = value if isinstance(value, CovarianceModel) else _convert_to_model(value, k, d)
    validate_finite_array("covariances", model.get_variances(), (k, d))
    model.check_positive_definite("covariances")
    return model


def _convert_to_model(value: Any, k: int, d: int) -> CovarianceModel:
    ndim = min(max(convert_to_float_array("covariances", value).ndim, 1), 3)
    model_type = (SphericalCovariance, DiagonalCovariance, FullCovariance)[ndim - 1]
    array = validate_finite_array("covariances", value, model_type.get_sklearn_shape(k, d))
    return model_type.from_sklearn_array(array, k, d)


def validate_background(value: Any, d: int) -> tuple[Array, Array, Array]:
    """Return the weights, center and variances of a background in `d` dimensions."""
    weights, center, variances = value
    weights = validate_finite_array("The background's weights", weights, (None,))
    variances = validate_finite_array("The background's variances", variances, (len(weights), d))
    if weights.min() < 0 or variances.min() <= 0:
        raise ValueError("The background's weights and variances must be positive.")
    return weights, validate_finite_array("The background's center", center, (d,)), variances


def validate_degrees_of_freedom(name: str, value: Any, k: int) -> Array:
    """Return k positive numbers, from one number or from k."""
    degrees = convert_to_float_array(name, value)
    degrees = validate_finite_array(name, degrees if degrees.ndim else np.full(k, degrees), (k,))
    if degrees.min() < MIN_DEGREES_OF_FREEDOM:
        raise ValueError(
            f"{name} must be at least {MIN_DEGREES_OF_FREEDOM}, not {degrees.min():g}."
        )
    return degrees


def validate_feature_names(value: Any, d: int) -> tuple[str, ...] | None:
    """Return `d` strings as a tuple, or None for None."""
    if value is None:
        return None
    names = list(value) if np.iterable(value) and not isinstance(value, str) else []
    if len(names) != d or not all(isinstance(name, str) for name in names):
        raise ValueError(f"feature_names must be {d} strings, one for each column, not {value!r}.")
    return tuple(map(str, names))


def resolve_columns(columns: Any, d: int, feature_names: tuple[str, ...] | None) -> Array:
    """Return the indices of `columns`, a non-empty sequence of distinct indices or names."""
    is_sequence = np.iterable(columns) and not isinstance(columns, str)
    indices = [_resolve_name(column, feature_names) for column in columns] if is_sequence else []
    array = np.asarray(indices)
    is_index_vector = array.ndim == 1 and array.size > 0 and array.dtype.kind in "iu"
    is_in_range = is_index_vector and 0 <= array.min() <= array.max() < d
    if not (is_in_range and len(set(indices)) == len(indices)):
        raise ValueError(
            f"Columns must be a list of distinct indices from 0 to {d - 1}"
            f"{', or names' if feature_names else ''}, not {columns!r}."
        )
    return array


def _resolve_name(column: Any, feature_names: tuple[str, ...] | None) -> Any:
    if not isinstance(column, str):
        return column
    if feature_names is None:
        raise ValueError(f"The mixture has no column names, so {column!r} must be an index.")
    if (match_count := feature_names.count(column)) != 1:
        raise ValueError(
            f"The mixture has {match_count} columns named {column!r}; its columns are "
            f"{list(feature_names)}."
        )
    return feature_names.index(column)


def validate_given_rows(given: Any) -> tuple[list[Any], Array]:
    """Return the column labels and the rows of a data frame, or of a mapping of columns."""
    if isinstance(given, Mapping):
        columns = [convert_to_float_array("The given values", value) for value in given.values()]
        shapes = {column.shape for column in columns} - {()}
        if not columns or len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise ValueError(
                "given must map at least one column to a number or a 1-D array, with arrays of "
                f"equal length; got the shapes {[column.shape for column in columns]}."
            )
        labels, rows = list(given), np.column_stack(np.broadcast_arrays(*columns))
    else:
        source = as_source(given)
        labels = list(source.names or getattr(given, "columns", ()))
        if not labels:
            raise ValueError("given must be a data frame or a mapping {column: values}.")
        rows = materialize_rows(source)[0].astype(np.float64, copy=False)
    for row_index, column_index in np.argwhere(np.isinf(rows))[:1]:
        raise ValueError(f"given has infinity in row {row_index}, column {labels[column_index]!r}.")
    return labels, rows
