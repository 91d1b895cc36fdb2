"""Covariance type "spherical": one variance for each component."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.sufficient_statistics import get_diagonals
from fastmix._distributions.covariance.axis_aligned import AxisAlignedCovariance
from fastmix._distributions.covariance.base import CovarianceModel
from fastmix._distributions.covariance.diagonal import DiagonalCovariance
from fastmix._utils.types import Array

COMPONENT_PARAMETER_COUNT = 1  # The column scales are not fitted.


@dataclass(frozen=True, eq=False)
class SphericalCovariance(AxisAlignedCovariance):
    """Covariances that are isotropic after each column is divided by its scale."""

    type_name = "spherical"
    file_keys: ClassVar = {"variances": "variances", "column_scales": "units"}

    variances: Array  # (k,)
    column_scales: Array  # (d,)

    def get_variances(self) -> Array:
        return self.variances[:, None] * self.column_scales**2

    def select_components(self, indices: Array) -> CovarianceModel:
        return SphericalCovariance(self.variances[indices], self.column_scales)

    def select_columns(self, columns: Array) -> CovarianceModel:
        return DiagonalCovariance(self.get_variances()[:, columns])

    def count_parameters(self) -> int:
        return len(self.variances) * COMPONENT_PARAMETER_COUNT

    @classmethod
    def estimate_model(cls, covariances: Array, ranks: Array, column_scales: Array) -> Self:
        variances = get_diagonals(covariances) @ (column_scales**-2 / len(column_scales))
        return cls(variances, column_scales)

    @staticmethod
    def get_sklearn_shape(k: int, d: int) -> tuple[int, ...]:
        return (k,)

    @classmethod
    def from_sklearn_array(cls, array: Array, k: int, d: int) -> Self:
        return cls(array, np.ones(d))

    @classmethod
    def format_covariances(cls, model: CovarianceModel) -> Array:
        return np.array(model.get_variances()[:, 0])

    @classmethod
    def format_precisions_cholesky(cls, model: CovarianceModel) -> Array:
        return np.array(model.whitening.scales[:, 0])

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        variances = cls._decode_array(stored, "variances", None)
        return cls(variances, cls._decode_array(stored, "column_scales", d))
