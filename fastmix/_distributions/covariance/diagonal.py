"""Covariance type "diag": a variance for each component and column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.sufficient_statistics import get_diagonals
from fastmix._distributions.covariance.axis_aligned import AxisAlignedCovariance
from fastmix._distributions.covariance.base import CovarianceModel
from fastmix._utils.types import Array


@dataclass(frozen=True, eq=False)
class DiagonalCovariance(AxisAlignedCovariance):
    type_name = "diag"
    file_keys: ClassVar = {"variances": "variances"}

    variances: Array  # (k, d)

    def get_variances(self) -> Array:
        return self.variances

    def select_components(self, indices: Array) -> CovarianceModel:
        return DiagonalCovariance(self.variances[indices])

    def select_columns(self, columns: Array) -> CovarianceModel:
        return DiagonalCovariance(self.variances[:, columns])

    @staticmethod
    def count_component_parameters(d: int) -> int:
        return d

    def count_parameters(self) -> int:
        k, d = self.variances.shape
        return k * self.count_component_parameters(d)

    @classmethod
    def estimate_model(cls, covariances: Array, ranks: Array, column_scales: Array) -> Self:
        return cls(np.array(get_diagonals(covariances)))

    @staticmethod
    def get_sklearn_shape(k: int, d: int) -> tuple[int, ...]:
        return k, d

    @classmethod
    def from_sklearn_array(cls, array: Array, k: int, d: int) -> Self:
        return cls(array)

    @classmethod
    def format_covariances(cls, model: CovarianceModel) -> Array:
        return np.array(model.get_variances())

    @classmethod
    def format_precisions_cholesky(cls, model: CovarianceModel) -> Array:
        return np.array(model.whitening.scales)

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        return cls(cls._decode_array(stored, "variances", None, d))
