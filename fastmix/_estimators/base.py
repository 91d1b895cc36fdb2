"""The estimator base class: fitted state, input validation, persistence and reports."""

import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from fastmix._data.base import Source
from fastmix._data.inputs import as_source
from fastmix._data.sampling import count_weighted_rows
from fastmix._data.validation import DataSummary, check_data_scale, validate_source
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import Evaluation
from fastmix._distributions.tail_calibration import TailCalibration
from fastmix._estimators.exceptions import NotFittedError, emit_warning
from fastmix._estimators.fitted_attributes import (
    FitDimensions,
    FittedAttribute,
    collect_attributes,
    declare_attribute,
    require_dimension,
    require_list,
    require_range,
    require_type,
    validate_stored_state,
)
from fastmix._estimators.serialization import (
    ModelFileContents,
    decode_pickle_state,
    encode_pickle_state,
    write_model_file,
)
from fastmix._estimators.sklearn_export import export_estimator
from fastmix._estimators.sklearn_protocol import SklearnProtocol, reject_private_hooks
from fastmix._runtime.threads import limit_threads
from fastmix._utils.errors import InputError, Parameter, PythonOnly
from fastmix._utils.limits import check_size_limits
from fastmix._utils.progress import ProgressEvent, register_callback
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_integer, validate_thread_count
lazy from fastmix._estimators.parameter_table import build_parameter_frame, format_html
lazy from fastmix._reporting.plots import plot_fit
lazy from fastmix._reporting.report import FitReport
lazy from fastmix._reporting.summary import format_summary

type FittedState = dict[str, Any]  # Fitted attributes by attribute name

# An out-of-core source up to this size fits in memory, so its fit has `labels_`.
MAX_MATERIALIZED_VALUES = 1 << 23
PICKLED_STATE_KEY = "$fastmix"  # Not an identifier, so it cannot collide with an attribute
# The library's estimators by class name, which is the value of "estimator" in model files
ESTIMATOR_CLASSES: dict[str, type[Estimator]] = {}


def _is_feature_name_array(value: Any, dimensions: FitDimensions) -> bool:
    return isinstance(value, np.ndarray) and require_list(str, "d")(value.tolist(), dimensions)


def _is_cofactor(value: Any, dimensions: FitDimensions) -> bool:
    return value is None or (isinstance(value, int | float) and 0 < value < math.inf)


class Estimator(SklearnProtocol, ABC):
    """Base class of the estimators. A subclass declares every attribute that its fit sets."""

    _fitted_attributes: ClassVar[dict[str, FittedAttribute]]
    # Caches of the fitted state, which a new fit discards and a pickle omits
    _transient_attributes: ClassVar[tuple[str, ...]] = ()
    n_threads: int | None

    mixture_: Mixture = declare_attribute("mixture_", require_type(Mixture))
    n_components_: int = declare_attribute("n_components_", require_dimension("k"))
    n_features_in_: int = declare_attribute("n_features_in_", require_dimension("d"))
    feature_names_in_: Array = declare_attribute(
        "feature_names_in_", _is_feature_name_array, optional=True
    )
    n_samples_seen_: int = declare_attribute("n_samples_seen_", require_range(int, 0, 2**63))
    notes_: list[str] = declare_attribute("notes_", require_list(str))
    # The `asinh` option with which the training files were read
    asinh_cofactor_: float | None = declare_attribute(
        "asinh_cofactor_", _is_cofactor, default=lambda model: None
    )
    _tail_calibration: TailCalibration | None = declare_attribute(
        "_tail_calibration",
        lambda value, _: isinstance(value, TailCalibration | None),
        default=lambda model: None,
    )
    # The column labels of a data frame, if they are not strings
    _column_labels: list[str] = declare_attribute(
        "_column_labels", require_list(str, "d"), optional=True
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._fitted_attributes = collect_attributes(cls)
        if cls.__module__.startswith("fastmix."):
            ESTIMATOR_CLASSES[cls.__name__] = cls
        else:
            reject_private_hooks(cls)

    @abstractmethod
    def predict(self, X: Any) -> Array:
        """Return the label of each row, shape (n_samples,)."""

    def evaluate(self, X: Any) -> Evaluation:
        """Compute each row's label, the posterior probability of that label, and its log-density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The result of `predict`.
        confidence : ndarray of shape (n_samples,)
            The posterior probability of the label under `mixture_`, or 0 for the label -1.
        log_density : ndarray of shape (n_samples,)
            The log-density under `mixture_`.

        Examples
        --------
        >>> X = [[0.0], [2.0], [10.0], [12.0]]
        >>> labels, confidence, log_density = fastmix.KMeans(2, init=[[0], [9]]).fit(X).evaluate(X)
        >>> labels, confidence.round(2)
        (array([0, 0, 1, 1]...), array([1., 1., 1., 1.]))
        """
        source = as_source(self._validate_features(X))
        most_probable_labels, confidence, log_density = self.mixture_.score_rows(
            source, Evaluation._fields, self.n_threads
        )
        labels = self.predict(source)
        confidence[labels < 0] = 0
        if len(row_indices := np.flatnonzero((labels != most_probable_labels) & (labels >= 0))):
            posterior = self.mixture_.posterior(source.take_rows(row_indices))
            confidence[row_indices] = posterior[np.arange(len(row_indices)), labels[row_indices]]
        return Evaluation(labels, confidence, log_density)

    def tail_probability(self, X: Any) -> Array:
        """Compute the probability that a new row like the training rows is as unusual as each row.

        A searched mixture fit calibrates this on its training rows. For other fits, it is the
        probability that a draw from the components of `mixture_` has a lower density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Probabilities, uniformly distributed on ordinary rows. Outliers are near 0.

        Examples
        --------
        >>> X = np.random.default_rng(0).standard_normal((200, 2))
        >>> fastmix.GaussianMixture().fit(X).tail_probability([[0, 0], [9, 9]]) < 0.001
        array([False,  True])
        """
        rows = self._validate_features(X)
        with self._limit_threads():
            if self._tail_calibration is None:
                return self.mixture_.tail_probability(rows)
            return self._tail_calibration.compute_probabilities(self.mixture_, as_source(rows))

    def summary(self) -> str:
        """Describe the fit: each group's rows, share and distinguishing columns, then the model.

        Returns
        -------
        str
            Text of several paragraphs and tables.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, random_state=0)
        >>> print(fastmix.GaussianMixture(3, random_state=0).fit(X).summary())
        GaussianMixture: 3 components fitted to 300 rows of 2 columns
        ...
        """
        return format_summary(self._build_report())

    def plot(
        self,
        X: Any = None,
        *,
        kind: str | None = None,
        columns: Sequence[str | int] | None = None,
        figure: Any = None,
    ) -> Any:
        """Plot the groups of the fit. This requires matplotlib, which the ``plot`` extra installs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), optional
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
            The heat map and the tree do not need them.
        kind : {"scatter", "pairs", "heatmap", "tree"}, optional
            The rows in a plane, the rows in each pair of columns, the mean of each group, or the
            merge tree of the components. By default "scatter"; "pairs" for more than two
            `columns`; "heatmap" without `X`.
        columns : sequence of str or int, optional
            The columns to plot, by name or index. By default, those that best separate the groups.
        figure : matplotlib.figure.Figure, optional
            The figure to draw in. By default, a new one.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> X, _ = fastmix.datasets.make_mixture(300, random_state=0)
        >>> model = fastmix.GaussianMixture(3, random_state=0).fit(X)
        >>> model.plot(X, figure=Figure()).savefig("fit.png")
        """
        source = None if X is None else as_source(self._validate_features(X))
        with self._limit_threads():
            return plot_fit(
                self._build_report(),
                source,
                self._predict_label_indices,
                allow_missing=self._allows_missing_values,
                kind=kind,
                columns=columns,
                figure=figure,
            )

    def to_frame(self) -> Any:
        """Return the parameters of the components as a table. This requires pandas.

        Returns
        -------
        pandas.DataFrame
            One row per component. The columns have two levels, parameter and feature:
            ``"weight"``, then ``("mean", name)`` and ``("std", name)`` for each feature. Features
            without names are called "x0", "x1" and so on. A Student mixture has "scale" in place
            of "std".

        Examples
        --------
        >>> import pandas as pd
        >>> table = pd.DataFrame({"age": [0.0, 2.0, 10.0, 12.0]})
        >>> frame = fastmix.KMeans(2, init=[[0], [9]]).fit(table).to_frame()
        >>> frame["weight"].tolist(), frame["mean"]["age"].tolist()
        ([0.5, 0.5], [1.0, 11.0])
        """
        return build_parameter_frame(self._build_report())

    def to_sklearn(self, dtype: DTypeLike = np.float64) -> Any:
        """Convert the fit to a scikit-learn estimator, for tools that check the class.

        Parameters
        ----------
        dtype : {numpy.float64, numpy.float32}, default=numpy.float64
            The type of the fitted arrays. scikit-learn's ``KMeans`` needs rows of this type.

        Returns
        -------
        sklearn.cluster.KMeans or sklearn.mixture.GaussianMixture
            A ``KMeans`` with the same centers, or else a ``GaussianMixture`` with the density of
            `mixture_`, whose labels are component indices. The layers of a background become
            additional components.

        Examples
        --------
        >>> model = fastmix.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0]])
        >>> model.to_sklearn().predict([[3.0], [8.0]]).tolist()
        [0, 1]
        """
        return export_estimator(self, dtype)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file for `fastmix.load`.

        A parameter that is a function or a random generator is not saved. A subclass is saved
        as the fastmix estimator that it extends.

        Parameters
        ----------
        path : str or path-like
            The exact file name; no suffix is added. An existing file is replaced atomically.

        Examples
        --------
        >>> fastmix.KMeans(2).fit([[0.0], [1.0], [9.0]]).save("model.npz")
        >>> fastmix.load("model.npz").inertia_
        0.5
        """
        self._check_fitted()
        library_class = next(
            base for base in type(self).__mro__ if base in ESTIMATOR_CLASSES.values()
        )
        params = {name: getattr(self, name) for name in inspect.signature(library_class).parameters}
        contents = ModelFileContents(library_class.__name__, params, self._export_state())
        write_model_file(path, contents)

    def __sklearn_is_fitted__(self) -> bool:
        return "mixture_" in vars(self)

    def _repr_html_(self) -> str | None:
        """Return the display of a notebook, or None for the plain `repr` before a fit."""
        is_fitted = self.__sklearn_is_fitted__()
        return format_html(self._build_report(), repr(self)) if is_fitted else None

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with the fitted ones in the versioned form of a model file."""
        attributes = self._get_unfitted_state() | self._get_slot_values()
        return attributes | {PICKLED_STATE_KEY: encode_pickle_state(self._export_state())}

    def __setstate__(self, pickled_state: dict[str, Any] | tuple[dict[str, Any], ...]) -> None:
        # In a pickle of 0.1.0, the fitted attributes are at the top level under their stored
        # keys, and a subclass with `__slots__` gives a pair of dictionaries.
        if isinstance(pickled_state, tuple):
            pickled_state = pickled_state[0] | pickled_state[1]
        values = dict(pickled_state)
        if PICKLED_STATE_KEY in values:
            values |= decode_pickle_state(values.pop(PICKLED_STATE_KEY))
        state = {}
        for name, attribute in self._fitted_attributes.items():
            if attribute.key in values:
                state[name] = attribute.decode(values.pop(attribute.key))
        for name, value in values.items():
            object.__setattr__(self, name, value)
        if "mixture_" in state:
            self._set_fitted_state(state)
        else:
            vars(self).update(state)

    def __copy__(self) -> Self:
        """Return a shallow copy, without the encoding that `__getstate__` does."""
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        for name, value in self._get_slot_values().items():
            setattr(duplicate, name, value)
        return duplicate

    def _check_fitted(self) -> None:
        if "mixture_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _get_fitted_state(self) -> FittedState:
        return {name: vars(self)[name] for name in self._fitted_attributes if name in vars(self)}

    def _get_unfitted_state(self) -> dict[str, Any]:
        """Return the parameters and all other instance attributes that a fit does not set."""
        fitted_names = {*self._fitted_attributes, *self._transient_attributes}
        return {name: value for name, value in vars(self).items() if name not in fitted_names}

    def _get_slot_values(self) -> dict[str, Any]:
        """Return the attributes that a subclass keeps in `__slots__`."""
        default_state = object.__getstate__(self)
        return default_state[1] if isinstance(default_state, tuple) else {}

    def _set_fitted_state(self, state: FittedState) -> Self:
        """Replace all fitted attributes in one assignment, which an interrupt cannot split."""
        mixture = state["mixture_"].with_feature_names(state.get("feature_names_in_"))
        derived_state = {"mixture_": mixture, "n_components_": len(mixture.weights)}
        self.__dict__ = self._get_unfitted_state() | state | derived_state
        return self

    def _export_state(self) -> dict[str, Any]:
        """Return the fitted attributes by stored key."""
        attributes, state = self._fitted_attributes, self._get_fitted_state()
        return {attributes[name].key: attributes[name].encode(state[name]) for name in state}

    def _import_state(self, stored_state: dict[str, Any]) -> Self:
        """Validate and set fitted attributes that were read from a file, given by stored key."""
        return self._set_fitted_state(validate_stored_state(self._fitted_attributes, stored_state))

    def _build_report(self) -> FitReport:
        """Return the input of summaries, plots and JSON reports. Subclasses add their fields."""
        self._check_fitted()
        feature_names = vars(self).get("feature_names_in_")
        return FitReport(
            estimator_name=type(self).__name__,
            mixture=self.mixture_,
            row_count=self.n_samples_seen_,
            feature_names=None if feature_names is None else list(feature_names),
            notes=self.notes_,
            training_labels=vars(self).get("labels_"),
            asinh_cofactor=self.asinh_cofactor_,
        )

    def _predict_label_indices(self, X: Any) -> Array:
        """Return each row's label as an integer. A classifier overrides this."""
        return self.predict(X)

    def _limit_threads(self) -> AbstractContextManager[None]:
        return limit_threads(validate_thread_count(self.n_threads))

    @contextmanager
    def _enter_fit_context(self, verbose: int = 0, verbose_interval: int = 1) -> Iterator[None]:
        """Apply the thread limit and, if `verbose`, print progress events."""

        def print_progress(event: ProgressEvent) -> None:
            if verbose and event.iteration % verbose_interval == 0:
                value = "" if event.value is None else event.value
                print(event.stage, event.iteration or "", value)

        if not isinstance(verbose, bool | np.bool_):
            validate_integer("verbose", verbose, 0)
        with self._limit_threads(), register_callback(print_progress):
            yield

    def _validate_training_data(self, source: Source, k: int, parameter_name: str) -> DataSummary:
        """Check that `source` supports `k` components. Errors call `k` by `parameter_name`."""
        check_size_limits(k, source.n_columns)
        data_summary = validate_source(source, allow_missing=self._allows_missing_values)
        if k > (n := count_weighted_rows(data_summary)):
            row_count = PythonOnly(f"n_samples={n}", f"the data has {n}")
            raise InputError(
                t"{Parameter(parameter_name, k)} needs at least as many rows, but {row_count}."
            )
        check_data_scale(data_summary)
        return data_summary

    def _describe_input(self, X: Any, source: Source) -> FittedState:
        """Return the fitted attributes that depend only on the shape and names of the input."""
        state: FittedState = {"n_features_in_": source.n_columns, "n_samples_seen_": source.n_rows}
        if source.names is not None:
            state["feature_names_in_"] = np.array(source.names, dtype=object)
        elif column_labels := _get_column_labels(X):
            state["_column_labels"] = column_labels
        if (cofactor := getattr(X, "asinh", None) if isinstance(X, Source) else None) is not None:
            state["asinh_cofactor_"] = float(cofactor)
        return state

    def _validate_features(self, X: Any) -> Array | Source:
        """Return X with the columns of the fit. An ndarray stays one, which is fastest to score."""
        self._check_fitted()
        feature_names = vars(self).get("feature_names_in_")
        is_ndarray = type(X) is np.ndarray
        if is_ndarray and X.shape[1:] == (self.n_features_in_,) and feature_names is None:
            return X
        source = as_source(X)
        if feature_names is not None and source.names is not None:
            return source.select_columns(feature_names.tolist())
        if source.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {source.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        fitted_labels, labels = vars(self).get("_column_labels"), _get_column_labels(X)
        if fitted_labels and labels != fitted_labels and sorted(labels) == sorted(fitted_labels):
            raise ValueError(
                f"X has its columns in another order than in the fit: {fitted_labels}."
            )
        if source is not X and (feature_names is None) != (source.names is None):
            # Programs filter these warnings by scikit-learn's wording.
            names, fitted_with = "does not have valid feature names", "with"
            if feature_names is None:
                names, fitted_with = "has feature names", "without"
            message = (
                f"X {names}, but {type(self).__name__} was fitted {fitted_with} feature names. "
                "The columns are taken by position."
            )
            emit_warning(message, UserWarning)
        return X if is_ndarray else source


def _get_column_labels(X: Any) -> list[str]:
    return [str(label) for label in X.columns] if hasattr(X, "iloc") else []
