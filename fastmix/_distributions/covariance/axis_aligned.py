"""The base class of the covariance types whose matrices are diagonal."""

from functools import cached_property

import numpy as np

from fastmix._compute.scorer import Whitening
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL
from fastmix._distributions.covariance.base import CovarianceModel, SingularCovarianceError
from fastmix._distributions.covariance.sklearn_layout import SklearnCovarianceModel
from fastmix._utils.types import Array


class AxisAlignedCovariance(SklearnCovarianceModel):
    """Covariances that are defined by `get_variances`, which a subclass must override."""

    scatter_type = SCATTER_DIAGONAL
    variances: Array

    def to_dense(self) -> Array:
        variances = self.get_variances()
        return variances[:, :, None] * np.eye(variances.shape[1])

    @cached_property
    def whitening(self) -> Whitening:
        variances = self.get_variances()
        if not variances.min() > 0:
            raise SingularCovarianceError
        k, d = variances.shape
        return Whitening(np.full(k, -1), np.empty((0, d, d)), 1 / np.sqrt(variances))

    @classmethod
    def format_precisions(cls, model: CovarianceModel) -> Array:
        return cls.format_precisions_cholesky(model) ** 2

    def _invert(self) -> Array:
        return 1 / self.variances
