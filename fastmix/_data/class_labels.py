"""Validation of class labels, and their conversion to class indices."""

import math
import sys
from numbers import Real
from typing import Any

import numpy as np

from fastmix._utils.errors import InputError, PythonOnly, Row
from fastmix._utils.types import Array

UNLABELLED = -1
LABELS = PythonOnly("y", "--classes")


def get_conversion_warning() -> type[Warning]:
    """Return the category by which a program that uses scikit-learn filters a reshaped `y`."""
    return getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)


def convert_labels(y: Any) -> Array:
    """Return `y` as a plain array, in which a masked label is UNLABELLED."""
    if y is None:
        raise ValueError("MixtureClassifier requires y to be passed, but the target y is None.")
    if isinstance(y, np.ma.MaskedArray):
        return np.ma.filled(y.astype(object), UNLABELLED)
    labels = np.asarray(y)
    if labels.dtype.kind in "UT" and not isinstance(y, np.ndarray):
        return np.array(y, object)  # NumPy would convert NaN to "nan".
    return labels


def encode_labels(labels: Array, row_count: int) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's index in them or UNLABELLED."""
    if labels.shape != (row_count,):
        raise InputError(
            t"{LABELS} must have one label for each of the {row_count} rows, "
            t"but has shape {labels.shape}."
        )
    if labels.dtype == object:
        positions: dict[Any, int] = {}
        codes = np.array([positions.setdefault(label, len(positions)) for label in labels])
        values = np.fromiter(positions, object)
    else:
        values, codes = np.unique(labels, return_inverse=True)
    for code, value in enumerate(values.tolist()):
        _check_label(value, codes, code)
    # In an array of strings, NumPy has converted -1 to "-1".
    class_codes = np.flatnonzero([value not in (UNLABELLED, "-1") for value in values.tolist()])
    classes = values[class_codes]
    if classes.dtype == object:
        string_count = sum(isinstance(value, str) for value in classes)
        if 0 < string_count < len(classes):
            raise InputError(t"{LABELS} mixes strings with numbers other than -1.")
        classes = classes if string_count else np.array(classes.tolist())
    order = classes.argsort()
    class_indices = np.full(len(values), UNLABELLED, np.int32)
    class_indices[class_codes[order]] = np.arange(len(order))
    return classes[order], class_indices[codes]


def _check_label(value: Any, codes: Array, code: int) -> None:
    is_number = isinstance(value, Real | np.bool_) and math.isfinite(value)
    if isinstance(value, str) or (is_number and value == int(value)):
        return
    row = Row(int((codes == code).argmax()))
    if is_number:
        raise InputError(
            t"Unknown label type: {LABELS} is continuous, with {value} in {row}. "
            t"Class labels must be integers or strings."
        )
    name = "NaN" if isinstance(value, float) and math.isnan(value) else repr(value)
    raise InputError(
        t"Input {LABELS} contains {name} in {row}. "
        t"Use an integer or a string for a class, and -1 for an unlabelled row."
    )
