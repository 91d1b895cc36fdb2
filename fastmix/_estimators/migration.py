"""Loading of the pickles of release 0.1.0, which name private modules that no longer exist.

`pickle` imports each module that a pickle names. An importer at the end of `sys.meta_path`
creates those modules on demand, so it runs only for imports that would otherwise fail.

Two paths of 0.1.0 need no entry while they stay valid: the modules of the three estimators,
and `fastmix._compute.scorer.Whitening`.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

lazy from fastmix._clustering.peeling import PeelingRound
lazy from fastmix._distributions.mixture import Background, Mixture
lazy from fastmix._distributions.scoring import Evaluation
lazy from fastmix._distributions.separation import Separation
lazy from fastmix._estimators.exceptions import ConvergenceWarning, ModelFileError, NotFittedError
lazy from fastmix._estimators.records import decode_record
lazy from fastmix._fitting.coreset import Coreset

_LEGACY_PACKAGES = "fastmix._algorithms", "fastmix._model"
_LEGACY_COVARIANCE_TYPES = {
    "Full": "full",
    "Tied": "tied",
    "Diagonal": "diag",
    "Spherical": "spherical",
    "Spiked": "spiked",
    "Mixed": "mixed",
}
# For each module of 0.1.0, a function that returns its members. Named tuples are pickled by
# position, so one maps to its current class as long as that keeps the field order.
_LEGACY_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "fastmix._algorithms.digest": lambda: {"Digest": Coreset},
    "fastmix._algorithms.peeling": lambda: {"Round": PeelingRound},
    "fastmix._estimators.protocol": lambda: {
        "ConvergenceWarning": ConvergenceWarning,
        "NotFittedError": NotFittedError,
        "_rebuild": lambda exception_class, args: exception_class(*args),
    },
    "fastmix._estimators.storage": lambda: {"ModelFileError": ModelFileError},
    "fastmix._model.covariances": lambda: {
        class_name: type(class_name, (), {"type_name": type_name})
        for class_name, type_name in _LEGACY_COVARIANCE_TYPES.items()
    },
    "fastmix._model.mixture": lambda: {
        "Background": Background,
        "Mixture": SimpleNamespace(unchecked=_restore_mixture),
    },
    "fastmix._model.scoring": lambda: {"Evaluation": Evaluation},
    "fastmix._model.separation": lambda: {"Separation": Separation},
}


class _LegacyImporter:
    """The finder and loader of `_LEGACY_PACKAGES` and `_LEGACY_MODULES`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _LEGACY_PACKAGES or name in _LEGACY_MODULES:
            return ModuleSpec(name, self, is_package=name in _LEGACY_PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module creation."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _LEGACY_MODULES:
            vars(module).update(_LEGACY_MODULES[module.__name__]())


def install_legacy_importer() -> None:
    """Make the module paths in pickles of 0.1.0 importable."""
    if not any(isinstance(finder, _LegacyImporter) for finder in sys.meta_path):
        sys.meta_path.append(_LegacyImporter())


def _restore_mixture(weights: Any, means: Any, covariances: Any, background: Any) -> Mixture:
    fields = {
        "weights": weights,
        "means": means,
        "background": background,
        "covariances": _encode_legacy_covariances(covariances),
    }
    return decode_record("$mixture", fields, is_trusted=True)


def _encode_legacy_covariances(covariances: Any) -> dict[str, Any]:
    """Return the format-1 fields of a covariance object of 0.1.0, which were its attributes."""
    fields = {"type": covariances.type_name, **vars(covariances)}
    fields.pop("whitening", None)  # A cached property
    if "parts" in fields:
        fields["parts"] = [_encode_legacy_covariances(part) for part in fields["parts"]]
    return fields
