"""Covariance type "spiked": isotropic except along a few principal axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.linalg import apply_in_batches
from fastmix._distributions.covariance.base import CovarianceModel
from fastmix._distributions.covariance.full import FullCovariance
from fastmix._utils.types import Array

MIN_EIGENVALUE = 1e-300  # Keeps logarithms finite


@dataclass(frozen=True, eq=False)
class SpikedCovariance(CovarianceModel):
    """Keeps the eigenvalues that sampling noise cannot explain, and averages the rest (the bulk).

    Eigenvalues and axes are those of the columns divided by `column_scales`.
    """

    type_name = "spiked"
    file_keys: ClassVar = {
        "bulk_variances": "variances",
        "column_scales": "units",
        "axes": "axes",
        "spike_variances": "spikes",
    }

    bulk_variances: Array  # (k,) in every direction orthogonal to the axes
    column_scales: Array  # (d,)
    axes: Array  # (k, r, d) orthonormal, padded with zeros where a component has fewer than r
    spike_variances: Array  # (k, r) along the axes

    def to_dense(self) -> Array:
        excess = self.spike_variances - self.bulk_variances[:, None]
        matrices = (self.axes.mT * excess[:, None, :]) @ self.axes
        np.einsum("kaa->ka", matrices)[...] += self.bulk_variances[:, None]
        return matrices * np.outer(self.column_scales, self.column_scales)

    def get_variances(self) -> Array:
        bulk = self.bulk_variances[:, None]
        excess = np.einsum("kr,kra->ka", self.spike_variances - bulk, self.axes**2)
        return (bulk + excess) * self.column_scales**2

    def select_components(self, indices: Array) -> CovarianceModel:
        return SpikedCovariance(
            self.bulk_variances[indices],
            self.column_scales,
            self.axes[indices],
            self.spike_variances[indices],
        )

    def select_columns(self, columns: Array) -> CovarianceModel:
        return FullCovariance(self.to_dense()).select_columns(columns)

    @staticmethod
    def count_component_parameters(d: int, ranks: Array) -> Array:
        """Count the bulk variance, and `ranks` orthogonal axes with their variances."""
        return 1 + ranks * d - ranks * (ranks - 1) // 2

    def count_parameters(self) -> int:
        ranks = self.axes.any(axis=2).sum(axis=1)
        return int(self.count_component_parameters(len(self.column_scales), ranks).sum())

    @classmethod
    def estimate_model(cls, covariances: Array, ranks: Array, column_scales: Array) -> Self:
        scaled = covariances / np.outer(column_scales, column_scales)
        eigenvalues, eigenvectors = apply_in_batches(np.linalg.eigh, scaled)
        eigenvalues = np.maximum(eigenvalues, 1e-13 * eigenvalues[:, -1:])
        indices = np.arange(len(column_scales))
        is_spike = (indices < ranks[:, :1]) | (indices[::-1] < ranks[:, 1:])
        spike_indices = np.argsort(~is_spike, kind="stable")[:, : ranks.sum(axis=1).max()]
        components = np.arange(len(eigenvalues))[:, None]
        axes = (
            eigenvectors[components, :, spike_indices] * is_spike[components, spike_indices, None]
        )
        bulk_variances = _compute_bulk_mean(eigenvalues, is_spike)[:, 0]
        return cls(bulk_variances, column_scales, axes, eigenvalues[components, spike_indices])

    @classmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        spike_variances = cls._decode_array(stored, "spike_variances", None, None)
        k, rank = spike_variances.shape
        axes = cls._decode_array(stored, "axes", k, rank, d)
        bulk_variances = cls._decode_array(stored, "bulk_variances", k)
        column_scales = cls._decode_array(stored, "column_scales", d)
        return cls(bulk_variances, column_scales, axes, spike_variances)


def _compute_bulk_mean(eigenvalues: Array, is_spike: Array) -> Array:
    """Return each component's mean eigenvalue without its spikes, shape (k, 1)."""
    total = np.where(is_spike, 0, eigenvalues).sum(axis=1, keepdims=True)
    bulk_size = np.maximum((~is_spike).sum(axis=1, keepdims=True), 1)
    return np.maximum(total / bulk_size, MIN_EIGENVALUE)
