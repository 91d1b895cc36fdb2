"""Covariance type "tied": one matrix that all components share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.scorer import Whitening
from fastmix._compute.sufficient_statistics import SCATTER_POOLED
from fastmix._distributions.covariance.base import CovarianceModel, compute_inverse_cholesky
from fastmix._distributions.covariance.full import FullCovariance
from fastmix._distributions.covariance.sklearn_layout import SklearnCovarianceModel
from fastmix._utils.limits import check_size_limits
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_integer


@dataclass(frozen=True, eq=False)
class TiedCovariance(SklearnCovarianceModel):
    """The maximum-likelihood estimate of `matrix` is the pooled sample covariance."""

    type_name = "tied"
    file_keys: ClassVar = {"matrix": "matrix", "component_count": "k"}
    scatter_type = SCATTER_POOLED

    matrix: Array  # (d, d)
    component_count: int

    def to_dense(self) -> Array:
        return np.broadcast_to(self.matrix, (self.component_count, *self.matrix.shape))

    def select_components(self, indices: Array) -> CovarianceModel:
        return TiedCovariance(self.matrix, len(indices))

    def select_columns(self, columns: Array) -> CovarianceModel:
        return TiedCovariance(self.matrix[columns[:, None], columns], self.component_count)

    @cached_property
    def whitening(self) -> Whitening:
        k, factors = self.component_count, compute_inverse_cholesky(self.matrix[None])
        return Whitening(np.zeros(k, int), factors, np.tile(factors[0].diagonal(), (k, 1)))

    def count_parameters(self) -> int:
        return FullCovariance.count_component_parameters(len(self.matrix))

    @staticmethod
    def get_sklearn_shape(k: int, d: int) -> tuple[int, ...]:
        return d, d

    @classmethod
    def from_sklearn_array(cls, array: Array, k: int, d: int) -> Self:
        return cls(array, k)

    @classmethod
    def format_covariances(cls, model: CovarianceModel) -> Array:
        return np.array(model.to_dense()[0])

    @classmethod
    def format_precisions_cholesky(cls, model: CovarianceModel) -> Array:
        return model.whitening.factors[0].T.copy()

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        count_key = cls.file_keys["component_count"]
        component_count = validate_integer(count_key, stored[count_key])
        check_size_limits(component_count, d)  # No stored array bounds this count.
        return cls(cls._decode_array(stored, "matrix", d, d), component_count)
