"""Covariance type "mixed": components of several covariance types."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.scorer import Whitening
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL, SCATTER_FULL
from fastmix._distributions.covariance.base import CovarianceModel, decode_covariance_model
from fastmix._utils.types import Array


@dataclass(frozen=True, eq=False)
class MixedCovariance(CovarianceModel):
    type_name = "mixed"
    file_keys: ClassVar = {"submodels": "parts", "component_indices": "order"}

    submodels: tuple[CovarianceModel, ...]
    component_indices: Array  # (k,) each component's index in the concatenation of the submodels

    @property
    def scatter_type(self) -> int:  # type: ignore[override]
        is_axis_aligned = all(model.scatter_type == SCATTER_DIAGONAL for model in self.submodels)
        return SCATTER_DIAGONAL if is_axis_aligned else SCATTER_FULL

    def to_dense(self) -> Array:
        return self._merge_components([model.to_dense() for model in self.submodels])

    def get_variances(self) -> Array:
        return self._merge_components([model.get_variances() for model in self.submodels])

    def select_components(self, indices: Array) -> CovarianceModel:
        positions, submodels, end = self.component_indices[indices], [], 0
        ordered = np.sort(positions)
        for model in self.submodels:
            begin, end = end, end + len(model.get_variances())
            if len(local_indices := ordered[(begin <= ordered) & (ordered < end)] - begin):
                submodels.append(model.select_components(local_indices))
        return MixedCovariance(tuple(submodels), positions.argsort(kind="stable").argsort())

    def select_columns(self, columns: Array) -> CovarianceModel:
        submodels = tuple(model.select_columns(columns) for model in self.submodels)
        return MixedCovariance(submodels, self.component_indices)

    def count_parameters(self) -> int:
        return sum(model.count_parameters() for model in self.submodels)

    def list_type_names(self) -> list[str]:
        type_names = [name for model in self.submodels for name in model.list_type_names()]
        return [type_names[index] for index in self.component_indices]

    @cached_property
    def whitening(self) -> Whitening:
        whitenings = [model.whitening for model in self.submodels]
        factor_indices, factor_offset = [], 0
        for local_indices, factors, _ in whitenings:
            factor_indices.append(np.where(local_indices < 0, -1, local_indices + factor_offset))
            factor_offset += len(factors)
        return Whitening(
            self._merge_components(factor_indices),
            np.concatenate([whitening.factors for whitening in whitenings]),
            self._merge_components([whitening.scales for whitening in whitenings]),
        )

    def _merge_components(self, arrays: list[Array]) -> Array:
        """Combine one array per submodel into one array in component order."""
        return np.concatenate(arrays)[self.component_indices]

    def encode_fields(self) -> dict[str, Any]:
        submodels = [model.encode_fields() for model in self.submodels]
        return super().encode_fields() | {self.file_keys["submodels"]: submodels}

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        submodels = tuple(
            decode_covariance_model(fields, d) for fields in stored[cls.file_keys["submodels"]]
        )
        k = sum(len(model.list_type_names()) for model in submodels)
        component_indices = cls._decode_array(stored, "component_indices", k)
        if not np.array_equal(np.sort(component_indices), np.arange(k)):
            raise ValueError(f"{cls.file_keys['component_indices']} must hold each component once")
        return cls(submodels, component_indices.astype(int))
