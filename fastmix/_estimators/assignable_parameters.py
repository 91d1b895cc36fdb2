"""The parameter attributes of a mixture estimator, which a program may assign or edit in place.

`mixture_` is immutable and stores covariances compactly. An attribute such as `means_` is a copy
that is built on first access. If a copy has changed, the next use rebuilds `mixture_`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fastmix._distributions.covariance import (
    COVARIANCE_TYPES,
    CovarianceModel,
    FullCovariance,
    get_sklearn_model_type,
)
from fastmix._distributions.covariance.sklearn_layout import SklearnCovarianceModel
from fastmix._distributions.mixture import Mixture
from fastmix._estimators.base import Estimator, FittedState
from fastmix._estimators.exceptions import NotFittedError
from fastmix._estimators.fitted_attributes import declare_attribute
from fastmix._utils.types import Array
from fastmix._utils.validation import (
    convert_to_float_array,
    validate_choice,
    validate_finite_array,
)

type Formatter = Callable[[Mixture, type[SklearnCovarianceModel]], Array]

# Three representations of the same parameter. The one that was changed last defines the model.
COVARIANCE_FORMATTERS: dict[str, Formatter] = {
    "covariances_": lambda mixture, layout: layout.format_covariances(mixture.covariance_model),
    "precisions_": lambda mixture, layout: layout.format_precisions(mixture.covariance_model),
    "precisions_cholesky_": lambda mixture, layout: layout.format_precisions_cholesky(
        mixture.covariance_model
    ),
}


class _TrackedArray(NamedTuple):
    array: Array  # C-contiguous, so that comparing it with a bytearray is one memcmp
    snapshot: bytearray | None  # The contents that `mixture_` reflects; None after an assignment
    is_edited: bool  # Whether it differed from the fit when `mixture_` was last rebuilt

    @property
    def is_pending(self) -> bool:
        return self.snapshot is None or self.snapshot != self.array.data


class _ParameterArrays(NamedTuple):
    """The arrays in use. It is replaced and never modified, so copies and threads can share it."""

    original: Mixture | None  # The result of the fit, from which unassigned attributes are built
    original_covariance_type: str
    tracked: Mapping[str, _TrackedArray]  # By attribute name, the most recently changed last

    def add_array(self, name: str, tracked_array: _TrackedArray) -> Self:
        others = {key: value for key, value in self.tracked.items() if key != name}
        return self._replace(tracked=others | {name: tracked_array})

    def accept_changes(self) -> Self:
        """Return the same arrays with new snapshots, the changed ones last and marked as edited."""
        changed = {
            name: _TrackedArray(tracked.array, bytearray(tracked.array.data), is_edited=True)
            for name, tracked in self.tracked.items()
            if tracked.is_pending
        }
        unchanged = {name: self.tracked[name] for name in self.tracked if name not in changed}
        return self._replace(tracked=unchanged | changed)

    def find_covariance_attribute(self) -> str | None:
        """Return the covariance attribute that was changed last, if any."""
        names = (name for name in reversed([*self.tracked]) if name in COVARIANCE_FORMATTERS)
        return next((name for name in names if self.tracked[name].is_edited), None)

    def parse_parameters(self, covariance_type: str) -> tuple[Array, Array, CovarianceModel]:
        """Return the weights, means and covariances, after checking that their shapes agree."""
        original, values = self.original, {name: self.tracked[name].array for name in self.tracked}
        if original is not None:
            values = {"weights_": original.weights, "means_": original.means} | values
        means = validate_finite_array("means_", values["means_"], (None, None))
        weights = validate_finite_array(
            "weights_, to match means_,", values["weights_"], (len(means),)
        )
        if (name := self.find_covariance_attribute()) is None:
            assert original is not None
            if original.means.shape != means.shape:
                raise ValueError(
                    f"means_ has shape {means.shape}, but covariances_ is for means_ of shape "
                    f"{original.means.shape}. Assign covariances_ too."
                )
            return weights, means, original.covariance_model
        model = _parse_covariances(name, values[name], covariance_type, *means.shape)
        if original is not None and covariance_type == "auto":
            # A reordering keeps the structure of each covariance, and hence the parameter count.
            indices = match_rows(
                values[name], COVARIANCE_FORMATTERS[name](original, FullCovariance)
            )
            if indices is not None:
                model = original.covariance_model.select_components(indices)
        return weights, means, model


def declare_parameter(name: str, format_array: Formatter, doc: str) -> Any:
    """Return the property `name`. `format_array` extracts its value from a fitted mixture."""

    def get_array(model: AssignableParameters) -> Array:
        arrays = model._get_parameter_arrays()
        if name in arrays.tracked:
            return arrays.tracked[name].array
        if arrays.original is None:  # The model was built by assignment.
            mixture, covariance_type = model.mixture_, model._fitted_covariance_type
            arrays = model._get_parameter_arrays()._replace(
                original=mixture, original_covariance_type=covariance_type
            )
        assert arrays.original is not None
        model_type = get_sklearn_model_type(arrays.original_covariance_type)
        array = np.require(format_array(arrays.original, model_type), requirements=["C", "W"])
        tracked_array = _TrackedArray(array, bytearray(array.data), is_edited=False)
        model._parameter_arrays = arrays.add_array(name, tracked_array)
        return array

    def set_array(model: AssignableParameters, value: Any) -> None:
        tracked_array = _TrackedArray(convert_to_float_array(name, value), None, is_edited=True)
        model._parameter_arrays = model._get_parameter_arrays().add_array(name, tracked_array)

    return property(get_array, set_array, doc=doc)


class AssignableParameters(Estimator):
    """An estimator with scikit-learn's attributes for weights, means and covariances."""

    _transient_attributes = ("_parameter_arrays",)
    _parameter_arrays: _ParameterArrays
    covariance_type: str

    _fitted_covariance_type: str = declare_attribute(
        "_fitted_type", lambda value, _: value in COVARIANCE_TYPES
    )
    weights_: Array = declare_parameter(
        "weights_", lambda mixture, _: mixture.weights.copy(), "The mixing weights, shape (k,)."
    )
    means_: Array = declare_parameter(
        "means_", lambda mixture, _: mixture.means.copy(), "The component means, shape (k, d)."
    )
    covariances_: Array = declare_parameter(
        "covariances_",
        COVARIANCE_FORMATTERS["covariances_"],
        "The covariances, in scikit-learn's shape for `covariance_type`.",
    )
    precisions_: Array = declare_parameter(
        "precisions_",
        COVARIANCE_FORMATTERS["precisions_"],
        "The inverse covariances, in the shape of `covariances_`.",
    )
    precisions_cholesky_: Array = declare_parameter(
        "precisions_cholesky_",
        COVARIANCE_FORMATTERS["precisions_cholesky_"],
        "The upper triangular U with ``U @ U.T`` the precision, in the shape of `covariances_`.",
    )

    @property
    def mixture_(self) -> Mixture:
        """The distribution that the parameter attributes describe."""
        self._check_fitted()
        return vars(self)["mixture_"]

    @mixture_.setter
    def mixture_(self, mixture: Mixture) -> None:
        covariance_type = vars(self).get("_fitted_covariance_type", "auto")
        if mixture.covariance_model.type_name != covariance_type:
            covariance_type = "auto"
        state = self._build_assigned_state(mixture, covariance_type)
        if mixture.feature_names is not None:
            state["feature_names_in_"] = np.array(mixture.feature_names, dtype=object)
        self._set_fitted_state(state)

    @property
    def n_components_(self) -> int:  # type: ignore[override]
        """The number of components, k."""
        return len(self.mixture_.weights)

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() or not self._list_missing_parameters()

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():
            return super().__getstate__()
        tracked = self._get_parameter_arrays().tracked
        assigned_arrays = {name: tracked[name].array for name in tracked}
        return super().__getstate__() | assigned_arrays

    def _check_fitted(self) -> None:
        arrays = vars(self).get("_parameter_arrays")
        if arrays is not None:
            for tracked_array in arrays.tracked.values():
                if tracked_array.is_pending:
                    return self._apply_edits(arrays)
        return super()._check_fitted()

    def _get_fitted_state(self) -> FittedState:
        if self.__sklearn_is_fitted__():
            self._check_fitted()
        return super()._get_fitted_state()

    def _get_parameter_arrays(self) -> _ParameterArrays:
        state = vars(self)
        return state.get("_parameter_arrays") or _ParameterArrays(
            state.get("mixture_"), state.get("_fitted_covariance_type", "auto"), {}
        )

    def _list_missing_parameters(self) -> list[str]:
        """Return the attributes that an estimator without a fit still needs."""
        names = self._get_parameter_arrays().tracked.keys()
        missing_names = [name for name in ("weights_", "means_") if name not in names]
        return missing_names + ([] if names & COVARIANCE_FORMATTERS.keys() else ["covariances_"])

    def _apply_edits(self, arrays: _ParameterArrays) -> None:
        """Rebuild `mixture_`. Raise ValueError if the attributes are invalid or inconsistent."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first, or "
                f"assign {' and '.join(self._list_missing_parameters())} too."
            )
        arrays = arrays.accept_changes()
        mixture = self._replace_parameters(*arrays.parse_parameters(self.covariance_type))
        is_original_type = arrays.find_covariance_attribute() is None
        covariance_type = self._fitted_covariance_type if is_original_type else self.covariance_type
        state = self._build_assigned_state(mixture, covariance_type)
        self._set_fitted_state(state)._parameter_arrays = arrays

    def _replace_parameters(
        self, weights: Array, means: Array, covariance_model: CovarianceModel
    ) -> Mixture:
        """Validate these parameters, and return a mixture with them and the fitted background."""
        previous = vars(self).get("mixture_")
        return Mixture(weights, means, covariance_model, previous and previous.background)

    def _build_assigned_state(self, mixture: Mixture, covariance_type: str) -> FittedState:
        """Return the fitted attributes of a model whose parameters were given, not fitted."""
        state, d = super()._get_fitted_state(), mixture.means.shape[1]
        if state.get("n_features_in_", d) != d:  # The earlier fit describes other columns.
            state = {}
        return {
            "n_samples_seen_": 0,
            "notes_": [],
            **state,
            "n_features_in_": d,
            "mixture_": mixture,
            "_fitted_covariance_type": covariance_type,
        }


def _parse_covariances(
    name: str, value: Array, covariance_type: str, k: int, d: int
) -> CovarianceModel:
    """Return the covariances that attribute `name` describes."""
    validate_choice("covariance_type", covariance_type, COVARIANCE_TYPES)
    model_type = get_sklearn_model_type(covariance_type)
    shape = model_type.get_sklearn_shape(k, d)
    array = validate_finite_array(f"{name}, to match means_,", value, shape)
    if name == "precisions_cholesky_":
        is_diagonal = covariance_type in ("diag", "spherical")
        array = array**2 if is_diagonal else array @ array.mT
    model = model_type.from_sklearn_array(array, k, d)
    model.check_positive_definite("precisions_" if name == "precisions_cholesky_" else name)
    return model if name == "covariances_" else model_type.from_precisions(array, k, d)


def match_rows(array: Array, candidates: Array) -> Array | None:
    """Return the indices with which `candidates` gives `array`, or None if there are none."""
    index_by_content = {row.tobytes(): index for index, row in enumerate(candidates)}
    indices = [index_by_content.get(row.tobytes()) for row in array]
    return None if None in indices else np.array(indices)
