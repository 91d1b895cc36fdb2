"""Covariance models. Each type is one `CovarianceModel` class in its own module."""

from fastmix._distributions.covariance.base import (
    CovarianceModel,
    SingularCovarianceError,
    decode_covariance_model,
)
from fastmix._distributions.covariance.diagonal import DiagonalCovariance
from fastmix._distributions.covariance.full import FullCovariance
from fastmix._distributions.covariance.mixed import MixedCovariance
from fastmix._distributions.covariance.sklearn_layout import SklearnCovarianceModel
from fastmix._distributions.covariance.spherical import SphericalCovariance
from fastmix._distributions.covariance.spiked import SpikedCovariance
from fastmix._distributions.covariance.tied import TiedCovariance

__all__ = [
    "COVARIANCE_TYPES",
    "CovarianceModel",
    "DiagonalCovariance",
    "FullCovariance",
    "MixedCovariance",
    "SingularCovarianceError",
    "SphericalCovariance",
    "SpikedCovariance",
    "TiedCovariance",
    "decode_covariance_model",
    "get_sklearn_model_type",
]

_SKLEARN_MODEL_TYPES: dict[str, type[SklearnCovarianceModel]] = {
    "auto": FullCovariance,
    "full": FullCovariance,
    "tied": TiedCovariance,
    "diag": DiagonalCovariance,
    "spherical": SphericalCovariance,
}
COVARIANCE_TYPES = tuple(_SKLEARN_MODEL_TYPES)


def get_sklearn_model_type(covariance_type: str) -> type[SklearnCovarianceModel]:
    """Return the class that defines the array shapes of `covariance_type`."""
    return _SKLEARN_MODEL_TYPES[covariance_type]
