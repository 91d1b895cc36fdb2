"""The interface of a covariance model: the covariances of k components in compact storage."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from string.templatelib import Template
from typing import Any, ClassVar, Self

import numpy as np

from fastmix._compute.linalg import apply_in_batches, invert_lower_triangular
from fastmix._compute.scorer import Whitening
from fastmix._compute.sufficient_statistics import SCATTER_DIAGONAL, SCATTER_FULL
from fastmix._utils.errors import InputError, PythonOnly
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_finite_array

SYMMETRY_TOLERANCE = 1e-5  # Relative to the standard deviations; admits float32 rounding
_SINGULAR_MESSAGE = (
    t"A component's covariance is not positive definite: it has collapsed onto too few rows, or "
    t"columns are redundant.{PythonOnly(" Use reg_covar='auto' or a larger reg_covar.")}"
)

_MODEL_TYPES_BY_NAME: dict[str, type[CovarianceModel]] = {}


class SingularCovarianceError(InputError):
    """A covariance matrix has no Cholesky factorization. Only a numeric `reg_covar` allows that.

    Examples
    --------
    >>> import fastmix
    >>> issubclass(fastmix.SingularCovarianceError, ValueError)
    True
    """

    def __init__(self, message: Template | str = _SINGULAR_MESSAGE) -> None:
        super().__init__(message)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (str(self),)


class CovarianceModel(ABC):
    """The immutable covariances of k components in d dimensions.

    A subclass that sets `type_name` is registered for `decode_covariance_model`.
    """

    type_name: ClassVar[str]
    file_keys: ClassVar[Mapping[str, str]]  # Field name -> model-file key. Keys never change.
    scatter_type: int = SCATTER_FULL  # The cheapest scatter that suffices to estimate the model

    def __init_subclass__(cls) -> None:
        if "type_name" in vars(cls):
            _MODEL_TYPES_BY_NAME[cls.type_name] = cls

    @abstractmethod
    def to_dense(self) -> Array:
        """Return the covariance matrices, shape (k, d, d). The caller must not modify them."""

    @abstractmethod
    def count_parameters(self) -> int:
        """Return the number of free covariance parameters of all components."""

    @abstractmethod
    def select_components(self, indices: Array) -> CovarianceModel:
        """Return the covariances of the components at `indices`, in that order."""

    @abstractmethod
    def select_columns(self, columns: Array) -> CovarianceModel:
        """Return the covariances of the marginal distribution of `columns`."""

    def get_variances(self) -> Array:
        """Return the diagonals of the covariance matrices, shape (k, d)."""
        return np.einsum("kaa->ka", self.to_dense())

    def list_type_names(self) -> list[str]:
        """Return the covariance type of each component."""
        return [self.type_name] * len(self.get_variances())

    @cached_property
    def whitening(self) -> Whitening:
        """The inverse Cholesky factors. Raises SingularCovarianceError if one does not exist."""
        factors = compute_inverse_cholesky(self.to_dense())
        return Whitening(np.arange(len(factors)), factors, np.einsum("kaa->ka", factors))

    def check_positive_definite(self, name: str) -> None:
        """Raise ValueError, naming parameter `name`, unless all are symmetric positive definite."""
        try:
            if self._is_symmetric() and np.isfinite(self.whitening.scales).all():
                return
        except SingularCovarianceError:
            pass
        raise ValueError(f"{name} must be symmetric and positive definite.")

    def _is_symmetric(self) -> bool:
        if self.scatter_type == SCATTER_DIAGONAL:
            return True
        matrices, deviations = self.to_dense(), np.sqrt(abs(self.get_variances()))
        tolerances = SYMMETRY_TOLERANCE * deviations[:, None] * deviations[:, :, None]
        return bool((abs(matrices - matrices.mT) <= tolerances).all())

    def encode_fields(self) -> dict[str, Any]:
        """Return the type name and the fields under their model-file keys."""
        fields = {key: getattr(self, field) for field, key in self.file_keys.items()}
        return {"type": self.type_name, **fields}

    @classmethod
    @abstractmethod
    def decode_fields(cls, stored: Mapping[str, Any], d: int) -> Self:
        """Invert `encode_fields`, validating every shape because the kernels do not."""

    @classmethod
    def _decode_array(cls, stored: Mapping[str, Any], field: str, *shape: int | None) -> Array:
        key = cls.file_keys[field]
        return validate_finite_array(key, stored[key], shape)


def decode_covariance_model(stored: Mapping[str, Any], d: int) -> CovarianceModel:
    """Rebuild a model of any type in `d` dimensions from the result of `encode_fields`."""
    model_type = _MODEL_TYPES_BY_NAME.get(str(stored["type"]))
    if model_type is None:
        raise ValueError(f"{stored['type']!r} is not a covariance type")
    return model_type.decode_fields(stored, d)


def compute_inverse_cholesky(matrices: Array) -> Array:
    """Return, for each matrix, the lower triangular W such that Wᵀ W is its inverse."""
    try:
        return apply_in_batches(
            lambda batch: invert_lower_triangular(np.linalg.cholesky(batch)), matrices
        )
    except np.linalg.LinAlgError:
        raise SingularCovarianceError from None
