"""Gaussian mixtures on multicore CPUs."""

import sys as _sys

from fastmix import datasets, kernels
from fastmix._config import config, show_config, warmup
from fastmix._distributions.covariance import SingularCovarianceError
from fastmix._distributions.mixture import Background, Mixture
from fastmix._distributions.scoring import Evaluation
from fastmix._distributions.separation import Separation
from fastmix._estimators import migration as _migration
from fastmix._estimators.arora_kannan import AroraKannan
from fastmix._estimators.bayesian_mixture import BayesianGaussianMixture
from fastmix._estimators.exceptions import ConvergenceWarning, ModelFileError, NotFittedError
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.kmeans import KMeans
from fastmix._estimators.loading import load
from fastmix._estimators.mixture_classifier import MixtureClassifier
from fastmix._estimators.mixture_clustering import MixtureClustering
from fastmix._estimators.sklearn_import import from_sklearn
from fastmix._estimators.student_mixture import StudentMixture
from fastmix._io import read
from fastmix._version import VERSION as __version__

__all__ = [
    "AroraKannan",
    "Background",
    "BayesianGaussianMixture",
    "ConvergenceWarning",
    "Evaluation",
    "GaussianMixture",
    "KMeans",
    "Mixture",
    "MixtureClassifier",
    "MixtureClustering",
    "ModelFileError",
    "NotFittedError",
    "Separation",
    "SingularCovarianceError",
    "StudentMixture",
    "__version__",
    "config",
    "datasets",
    "from_sklearn",
    "kernels",
    "load",
    "read",
    "show_config",
    "warmup",
]

# A pickle names a class by its `__module__`, which must stay valid when private modules move.
for _name in __all__:
    if isinstance(_public_object := getattr(_sys.modules[__name__], _name), type):
        _public_object.__module__ = __name__

_migration.install_legacy_importer()
