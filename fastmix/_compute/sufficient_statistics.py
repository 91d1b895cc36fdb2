"""The sufficient statistics of a Gaussian mixture, and their combination."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastmix._kernels.accumulation import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SCATTER_NONE,
    SCATTER_POOLED,
)
from fastmix._utils.types import Array

__all__ = [
    "SCATTER_DIAGONAL",
    "SCATTER_FULL",
    "SCATTER_NONE",
    "SCATTER_POOLED",
    "SufficientStatistics",
    "get_diagonals",
]


@dataclass(frozen=True, slots=True)
class SufficientStatistics:
    """Responsibility-weighted statistics of a set of rows, per component, in float64.

    Attributes
    ----------
    counts : ndarray of shape (k,)
        The sums of the responsibilities.
    means : ndarray of shape (k, d)
    scatter : ndarray
        The weighted sums of (x - mean)(x - mean)ᵀ.
    scatter_type : int
        SCATTER_FULL for a `scatter` of shape (k, d, d), SCATTER_DIAGONAL for its diagonals (k, d),
        or SCATTER_POOLED for its sum over k > 1 components (1, d, d). With SCATTER_NONE, the
        three arrays are empty.
    log_likelihood : float
        The weighted sum over the rows.
    entropy : float
        The weighted sum of the entropies of the rows' responsibilities.
    student_sums : ndarray of shape (STUDENT_SUM_COUNT, k, d + 1), optional
        For Student components, the kernel's sums over the rows with 0 to d observed values.
        The responsibilities in the other arrays are then multiplied by the Student weights.
    """

    counts: Array
    means: Array
    scatter: Array
    scatter_type: int
    log_likelihood: float = 0.0
    entropy: float = 0.0
    student_sums: Array | None = None

    @property
    def is_dense(self) -> bool:
        """Whether `scatter` holds matrices rather than diagonals."""
        return self.scatter_type in (SCATTER_FULL, SCATTER_POOLED)

    def __add__(self, other: Self) -> Self:
        """Return the statistics of the union of both sets of rows, component by component."""
        counts = self.counts + other.counts
        other_fraction = other.counts / np.where(counts > 0, counts, 1)
        difference = other.means - self.means
        weighted_difference = difference * (self.counts * other_fraction)[:, None]
        if self.scatter_type == SCATTER_FULL:
            between_scatter = weighted_difference[:, :, None] * difference[:, None, :]
        elif self.scatter_type == SCATTER_POOLED:
            between_scatter = weighted_difference.T @ difference
        else:
            between_scatter = weighted_difference * difference
        means = self.means + other_fraction[:, None] * difference
        return type(self)(
            counts,
            np.where(self.counts[:, None] > 0, means, other.means),
            self.scatter + other.scatter + between_scatter,
            self.scatter_type,
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
            None if self.student_sums is None else self.student_sums + other.student_sums,
        )

    def __getitem__(self, components: Any) -> Self:
        """Select components by slice, mask or indices. The scalar sums are reset to zero."""
        return type(self)(
            self.counts[components],
            self.means[components],
            self.scatter[components],
            self.scatter_type,
        )

    def recenter_scatter(self, points: Array) -> Self:
        """Return the statistics with `points` as the means, and the scatter taken about them."""
        difference = self.means - points
        if self.is_dense:
            outer_products = difference[:, :, None] * difference[:, None, :]
        else:
            outer_products = difference * difference
        scatter = self.scatter + (outer_products.T * self.counts).T
        return type(self)(self.counts, self.means - difference, scatter, self.scatter_type)

    def scale_weights(self, factor: float) -> Self:
        """Return the statistics with every row's weight multiplied by `factor`."""
        return type(self)(
            self.counts * factor,
            self.means,
            self.scatter * factor,
            self.scatter_type,
            self.log_likelihood * factor,
            self.entropy * factor,
            None if self.student_sums is None else self.student_sums * factor,
        )

    @classmethod
    def concatenate(cls, *parts: Self) -> Self:
        """Join the components of `parts`, which have the same, unpooled, scatter type."""
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.means for part in parts]),
            np.concatenate([part.scatter for part in parts]),
            parts[0].scatter_type,
        )


def get_diagonals(matrices: Array) -> Array:
    """Return a (k, d) view of the diagonals of `matrices`, whose shape is (k, d, d) or (k, d)."""
    return matrices if matrices.ndim == 2 else np.einsum("kaa->ka", matrices)
