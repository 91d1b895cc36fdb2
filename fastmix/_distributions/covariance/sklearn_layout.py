"""The interface of the covariance types that scikit-learn has, each with its own array shape."""

from abc import abstractmethod
from typing import Any, Self

from fastmix._distributions.covariance.base import CovarianceModel
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_finite_array


class SklearnCovarianceModel(CovarianceModel):
    """A covariance type that is a value of scikit-learn's `covariance_type`.

    The `format_` methods return a new array in the shape of this type. They accept a model of any
    type, because "auto" reports every model as full matrices. The defaults assume matrices.
    """

    @staticmethod
    @abstractmethod
    def get_sklearn_shape(k: int, d: int) -> tuple[int, ...]:
        """Return the shape of `covariances_` for k components in d dimensions."""

    @classmethod
    @abstractmethod
    def from_sklearn_array(cls, array: Array, k: int, d: int) -> Self:
        """Build a model from a valid array of that shape."""

    @classmethod
    @abstractmethod
    def format_covariances(cls, model: CovarianceModel) -> Array:
        """Return `covariances_`."""

    @classmethod
    @abstractmethod
    def format_precisions_cholesky(cls, model: CovarianceModel) -> Array:
        """Return `precisions_cholesky_`: upper triangular U such that U Uᵀ is the precision."""

    @classmethod
    def format_precisions(cls, model: CovarianceModel) -> Array:
        """Return `precisions_`."""
        factors = cls.format_precisions_cholesky(model)
        return factors @ factors.mT

    @classmethod
    def from_precisions(cls, value: Any, k: int, d: int) -> Self:
        """Validate `precisions_init` and return the covariances that it describes."""
        precisions = validate_finite_array("precisions_init", value, cls.get_sklearn_shape(k, d))
        precision_model = cls.from_sklearn_array(precisions, k, d)
        precision_model.check_positive_definite("precisions_init")
        return cls.from_sklearn_array(precision_model._invert().reshape(precisions.shape), k, d)

    def _invert(self) -> Array:
        """Return the inverse of each stored covariance."""
        factors = self.whitening.factors
        return factors.mT @ factors
