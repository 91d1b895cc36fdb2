"""Random draws from the components of a mixture."""

import numpy as np

from fastmix._compute.scorer import Scorer
from fastmix._distributions.student import draw_scale_factors
from fastmix._utils.types import Array


def draw_rows(scorer: Scorer, labels: Array, rng: np.random.Generator, out: Array) -> Array:
    """Fill `out` with one draw from the component of each of the `labels`, and return it."""
    rng.standard_normal(out=out)
    if scorer.degrees_of_freedom is not None:
        out *= draw_scale_factors(scorer.inverse_degrees[labels], rng)[:, None]
    return transform_standard_normals(scorer, labels, out)


def transform_standard_normals(scorer: Scorer, labels: Array, X: Array) -> Array:
    """Convert the standard normal rows of `X`, in place, to draws from the components `labels`."""
    factor_indices, _, scales = scorer.whitening
    order = labels.argsort(kind="stable")
    component_ends = np.cumsum(np.bincount(labels, minlength=len(factor_indices)))
    for j, rows in enumerate(np.split(order, component_ends[:-1])):
        if len(rows) and factor_indices[j] >= 0:
            X[rows] = X[rows] @ scorer.cholesky_factors[factor_indices[j]].T + scorer.means[j]
        else:
            X[rows] = X[rows] / scales[j] + scorer.means[j]
    return X
