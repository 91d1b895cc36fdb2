"""Covariance type "full": an unconstrained matrix for each component."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._distributions.covariance.base import CovarianceModel
from fastmix._distributions.covariance.sklearn_layout import SklearnCovarianceModel
from fastmix._utils.types import Array


@dataclass(frozen=True, eq=False)
class FullCovariance(SklearnCovarianceModel):
    type_name = "full"
    file_keys: ClassVar = {"matrices": "matrices"}

    matrices: Array  # (k, d, d)

    def to_dense(self) -> Array:
        return self.matrices

    def select_components(self, indices: Array) -> CovarianceModel:
        return FullCovariance(self.matrices[indices])

    def select_columns(self, columns: Array) -> CovarianceModel:
        return FullCovariance(self.matrices[:, columns[:, None], columns])

    @staticmethod
    def count_component_parameters(d: int) -> int:
        return d * (d + 1) // 2

    def count_parameters(self) -> int:
        k, d, _ = self.matrices.shape
        return k * self.count_component_parameters(d)

    @classmethod
    def estimate_model(cls, covariances: Array, ranks: Array, column_scales: Array) -> Self:
        return cls(covariances)

    @staticmethod
    def get_sklearn_shape(k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    @classmethod
    def from_sklearn_array(cls, array: Array, k: int, d: int) -> Self:
        return cls(array)

    @classmethod
    def format_covariances(cls, model: CovarianceModel) -> Array:
        return np.array(model.to_dense())

    @classmethod
    def format_precisions_cholesky(cls, model: CovarianceModel) -> Array:
        factor_indices, factors, scales = model.whitening
        upper_factors = scales[:, :, None] * np.eye(scales.shape[1])
        has_factor = factor_indices >= 0
        upper_factors[has_factor] = factors[factor_indices[has_factor]].mT
        return upper_factors

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        return cls(cls._decode_array(stored, "matrices", None, d, d))
