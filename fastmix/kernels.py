"""The geometric kernels of Arora and Kannan's algorithm, as standalone functions.

Each computes in float32 if its input is float32, and otherwise in float64.
"""

import math
from contextlib import suppress
from functools import partial, reduce
from operator import add
from typing import Any, NoReturn

import numpy as np

from fastmix._compute.distances import (
    compute_squared_distances,
    count_rows_in_annuli,
    find_smallest_ball,
)
from fastmix._compute.variance import compute_max_variance
from fastmix._data.base import Block
from fastmix._data.inputs import as_source, materialize_rows, split_into_blocks
from fastmix._data.validation import check_block_values, validate_source
from fastmix._runtime.threads import limit_threads
from fastmix._utils.limits import check_memory
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_finite_array, validate_integer, validate_number

__all__ = ["annulus_counts", "max_variance", "pairwise_sq_distances", "smallest_ball"]


def pairwise_sq_distances(X: Any, Y: Any = None) -> Array:
    """Compute the squared Euclidean distance between each row of `X` and each row of `Y`.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, n_features)
        Rows of finite values.
    Y : array-like of shape (n_samples_Y, n_features), optional
        Rows of finite values. The default is `X`.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Y)
        The squared distances, in the wider precision of `X` and `Y`.

    Examples
    --------
    >>> from fastmix.kernels import pairwise_sq_distances
    >>> pairwise_sq_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 25.0], [25.0, 0.0]]
    """
    with limit_threads(None):
        X = _validate_rows(X)
        try:
            Y = X if Y is None else _validate_rows(Y)
        except ValueError as error:  # Validation messages refer to every input as X.
            raise ValueError(str(error).replace("X", "Y", 1)) from None
        if X.shape[1] != Y.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but Y has {Y.shape[1]}.")
        dtype = np.result_type(X, Y)
        check_memory(len(X) * len(Y) * dtype.itemsize, "The distance matrix")
        return compute_squared_distances(X.astype(dtype, copy=False), Y.astype(dtype, copy=False))


def smallest_ball(X: Any, m: int) -> tuple[int, float]:
    """Find the smallest closed ball that is centered on a row and contains `m` rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Rows of finite values.
    m : int
        The number of rows in the ball, including its center; from 1 to `n_samples`.

    Returns
    -------
    row : int
        The index of the center. Ties go to the lowest index.
    radius : float
        The radius of the ball.

    Examples
    --------
    >>> from fastmix.kernels import smallest_ball
    >>> smallest_ball([[0], [10], [11], [13]], 3)
    (2, 2.0)
    """
    with limit_threads(None):
        X = _validate_rows(X)
        if validate_integer("m", m) > len(X):
            raise ValueError(f"m is {m}, but X has only {len(X)} rows.")
        row_indices = np.arange(len(X))
        center_index, squared_radius = find_smallest_ball(X, m, row_indices, row_indices)
    return center_index, math.sqrt(squared_radius)


def annulus_counts(X: Any, center: Any, *, start: float, step: float, count: int) -> Array:
    """Count the rows in consecutive annuli around `center`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Rows of finite values.
    center : array-like of shape (n_features,)
        The common center of the annuli.
    start : float
        The inner radius of the first annulus.
    step : float
        The width of each annulus; positive.
    count : int
        The number of annuli.

    Returns
    -------
    ndarray of shape (count,)
        Entry i is the number of rows at a distance in (start + i·step, start + (i + 1)·step].

    Examples
    --------
    >>> from fastmix.kernels import annulus_counts
    >>> annulus_counts([[0.5], [1.0], [2.5]], [0], start=0, step=1, count=3).tolist()
    [2, 0, 1]
    """
    source = as_source(X)
    center = validate_finite_array("center", center, (source.n_columns,))
    start = validate_number("start", start, -np.inf)
    step = validate_number("step", step, exclusive_minimum=True)
    check_memory(24 * validate_integer("count", count), f"Counting rows in count={count} annuli")
    count_block = partial(_count_block_annuli, center, start, step, count)
    with limit_threads(None), np.errstate(over="ignore"):
        if source.dtype == np.float32 and step > 1e-12 and (np.float32(center) == center).all():
            with suppress(OverflowError):  # Fall back to float64.
                return reduce(add, source.map_blocks(count_block))
        if source.dtype != np.float64:
            source = split_into_blocks(source, np.float64)
        return reduce(add, source.map_blocks(count_block))


def max_variance(X: Any) -> tuple[float, Array]:
    """Find the largest variance of the rows in any direction.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Rows of finite values.

    Returns
    -------
    variance : float
        The largest eigenvalue of the covariance matrix (with divisor `n_samples`), to 0.1%.
    direction : ndarray of shape (n_features,)
        The corresponding unit eigenvector. Its sign is arbitrary.

    Examples
    --------
    >>> from fastmix.kernels import max_variance
    >>> variance, direction = max_variance([[-2, 0], [2, 0], [0, -1], [0, 1]])
    >>> print(round(variance, 6), abs(direction).round(6))
    2.0 [1. 0.]
    """
    X = materialize_rows(as_source(X))[0]
    with limit_threads(None):
        variance, direction = compute_max_variance(X)
    if not math.isfinite(variance):
        _raise_non_finite_error(Block(X, None, 0))
    return variance, direction


def _validate_rows(X: Any) -> Array:
    return materialize_rows(validate_source(as_source(X), allow_missing=False).source)[0]


def _count_block_annuli(
    center: Array, start: float, step: float, count: int, block: Block
) -> Array:
    counts = count_rows_in_annuli(block.X, center.astype(block.X.dtype), start, step, count)
    return _raise_non_finite_error(block) if counts is None else counts


def _raise_non_finite_error(block: Block) -> NoReturn:
    """Report the cause of a non-finite result.

    Memory-bound kernels validate only after a failure; a prior pass would double their run time.
    """
    check_block_values("column {}".format, block, allow_missing=False)
    raise OverflowError("The distances in X are too large to square. Rescale X.")
