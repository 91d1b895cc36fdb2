"""The classifier that fits a Gaussian mixture to each class."""

from dataclasses import replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._clustering.cluster_scoring import score_clusters
from fastmix._data.base import Source
from fastmix._data.class_labels import (
    LABELS,
    UNLABELLED,
    convert_labels,
    encode_labels,
    get_conversion_warning,
)
from fastmix._data.inputs import as_source, collect_weights
from fastmix._distributions.scoring import Evaluation, OutputNames
from fastmix._estimators.base import Estimator
from fastmix._estimators.exceptions import emit_warning
from fastmix._estimators.fitted_attributes import (
    FitDimensions,
    declare_attribute,
    require_array,
    require_range,
    require_type,
)
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.mixture_settings import build_fit_settings
from fastmix._fitting.class_pipeline import ClassTargets, fit_classifier
from fastmix._fitting.settings import FitSettings
from fastmix._utils.errors import InputError, Message, Parameter, PythonOnly
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import (
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_number,
)
lazy from fastmix._reporting.report import FitReport


def _is_class_array(value: Any, dimensions: FitDimensions) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.ndim == 1
        and np.array_equal(encode_labels(value, len(value))[0], value)
    )


class MixtureClassifier(Estimator):
    """Mixture discriminant analysis, supervised or semi-supervised.

    Each class is a Gaussian mixture whose covariances shrink toward the pooled covariance of all
    classes. Rows with the label -1 are unlabelled and take part through EM. Cross-validation on
    the labelled rows selects the shrinkage and the weight of the unlabelled rows. NaN in X marks a
    missing value.

    Parameters
    ----------
    n_components : int, sequence of int or "auto", default="auto"
        The number of components of each class, or the numbers from which each class selects one.
        A class has at most as many components as distinct labelled rows.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default="auto"
        The covariance model, as in `GaussianMixture`. "tied" shares one matrix among all classes.
    priors : {"labels", "rows", "equal"} or array-like of shape (n_classes,), default="labels"
        The prior probabilities of the classes: their shares of the labelled rows, their estimated
        shares of all rows, equal values, or positive values in the order of `classes_`.
    unlabelled_weight : float or "auto", default="auto"
        The weight of an unlabelled row relative to a labelled row, from 0 to 1.
    tol : float or "auto", default="auto"
        EM stops when an iteration changes the mean log-likelihood by less. "auto" is 0.00025
        times the number of features.
    max_iter : int, default=1000
        The maximum number of iterations in each run of EM.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    verbose : int, default=0
        If nonzero, print the progress.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, other than -1, of the rows with a positive weight.
    priors_ : ndarray of shape (n_classes,)
        The prior probability of each class.
    mixture_ : Mixture
        The components of all classes. The weights of each class sum to its prior.
    component_classes_ : ndarray of shape (n_components_,)
        The index in `classes_` of each component's class.
    n_components_ : int
        The number of components of all classes.
    unlabelled_weight_ : float
        The weight that an unlabelled row had in the fit; 0 if there were none.
    converged_ : bool
        Whether the last run of EM converged.
    n_iter_ : int
        The number of iterations in that run.
    notes_ : list of str
        Diagnostics, such as constant columns and unlabelled rows that fit no class.

    Examples
    --------
    >>> X, y = fastmix.datasets.make_mixture(1000, random_state=0)
    >>> partial_labels = np.where(np.arange(1000) < 30, y, -1)
    >>> model = fastmix.MixtureClassifier(random_state=0).fit(X, partial_labels)
    >>> model.score(X, y) > 0.95
    True
    """

    _sklearn_estimator_type = "classifier"
    _allows_missing_values = True

    classes_: Array = declare_attribute("classes_", _is_class_array)
    component_classes_: Array = declare_attribute(
        "component_classes_", require_array(np.int64, "k")
    )
    unlabelled_weight_: float = declare_attribute("unlabelled_weight_", require_range(float, 0, 1))
    converged_: bool = declare_attribute("converged_", require_type(bool))
    n_iter_: int = declare_attribute("n_iter_", require_type(int))

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: str = "auto",
        priors: ArrayLike | str = "labels",
        unlabelled_weight: float | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 1000,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.priors, self.unlabelled_weight = priors, unlabelled_weight
        self.tol, self.max_iter = tol, max_iter
        self.random_state, self.verbose, self.n_threads = random_state, verbose, n_threads

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a mixture to each class. If the fit fails, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : array-like of shape (n_samples,)
            Integers or strings, with -1 for an unlabelled row.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        self

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        source, rng = as_source(X, sample_weight), create_generator(self.random_state)
        settings = self._build_settings(source.n_columns)
        with self._enter_fit_context(self.verbose):
            min_count = settings.component_counts[0]
            data_summary = self._validate_training_data(source, min_count, "n_components")
            targets = self._build_targets(source, y)
            fit = fit_classifier(data_summary, targets, settings, rng)
        if not fit.model.converged:
            emit_warning(
                Message(
                    t"EM did not converge in {settings.max_iter} iterations. "
                    t"Increase {Parameter('max_iter')} or {Parameter('tol')}."
                )
            )
        state = {
            "mixture_": fit.model.mixture,
            "classes_": targets.classes,
            "component_classes_": fit.model.component_classes,
            "unlabelled_weight_": fit.unlabelled_weight,
            "converged_": fit.model.converged,
            "n_iter_": fit.model.iteration_count,
            "notes_": fit.notes,
            "_tail_calibration": fit.calibration,
        }
        return self._set_fitted_state(state | self._describe_input(X, source))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values of `classes_`.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.predict([[1.5], [7.0]]).tolist()
        ['a', 'b']
        """
        class_indices = self._predict_label_indices(X)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> Array:
        """Compute the posterior probability of each class for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.predict_proba([[0.0]]).round(2)
        array([[1., 0.]])
        """
        return self._score_classes(X, ("posterior",))[0]

    def predict_components(self, X: Any) -> Array:
        """Return the most probable component of each row, among those of its predicted class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices of the components of `mixture_`.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.predict_components([[1.5], [7.0]]).tolist()
        [0, 1]
        """
        return self._score_classes(X, ("components",))[0]

    def evaluate(self, X: Any) -> Evaluation:
        """Compute each row's class, its posterior probability and the log-density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The result of `predict`.
        confidence : ndarray of shape (n_samples,)
            The posterior probability of that class.
        log_density : ndarray of shape (n_samples,)
            The result of `score_samples`.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.evaluate([[0.0]]).confidence.round(2)
        array([1.])
        """
        class_indices, confidence, log_density = self._score_classes(X, Evaluation._fields)
        return Evaluation(self.classes_[class_indices], confidence, log_density)

    def score_samples(self, X: Any) -> Array:
        """Compute the log-density of each row under the mixture of all classes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log-density of the observed values of each row.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.score_samples([[1.0], [50.0]]) > -10
        array([ True, False])
        """
        rows = self._validate_features(X)
        return self.mixture_.score_rows(rows, ("log_density",), self.n_threads)[0]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy on the labelled rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : array-like of shape (n_samples,)
            The true classes. Rows with -1 are omitted.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        float
            The weighted fraction of the labelled rows whose class `predict` returns.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [8.0], [9.0], [10.0]]
        >>> model = fastmix.MixtureClassifier().fit(X, ["a", "a", -1, "b", "b", -1])
        >>> model.score([[0.0], [1.0], [9.0]], ["a", -1, "a"])
        0.5
        """
        source = as_source(self._validate_features(X), sample_weight)
        classes, class_indices = _validate_labels(y, source)
        is_labelled, weights = class_indices != UNLABELLED, collect_weights(source)
        weights = is_labelled if weights is None else weights * is_labelled
        if not weights.any():
            raise InputError(t"{LABELS} has no labelled row with a positive weight.")
        is_correct = classes[class_indices] == self.predict(source)
        return float(np.average(is_correct, weights=weights))

    @property
    def priors_(self) -> Array:
        """The prior probability of each class, shape (n_classes,)."""
        return np.bincount(self.component_classes_, self.mixture_.weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags = import_module("sklearn.utils").ClassifierTags()
        tags.target_tags.required = True
        return tags

    def _build_settings(self, column_count: int) -> FitSettings:
        validate_integer("max_iter", self.max_iter)
        names = "n_components", "covariance_type", "tol", "max_iter"
        density = GaussianMixture(**{name: getattr(self, name) for name in names})
        return build_fit_settings(density.get_params(), column_count)

    def _build_targets(self, source: Source, y: Any) -> ClassTargets:
        classes, class_indices = _validate_labels(y, source)
        if (weights := collect_weights(source)) is not None:
            is_present = np.isin(np.arange(len(classes)), class_indices[weights > 0])
            new_indices = np.where(is_present, is_present.cumsum() - 1, UNLABELLED)
            classes = classes[is_present]
            class_indices = np.append(new_indices, UNLABELLED)[class_indices]
        if len(classes) < 2:
            description = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no class"
            marker = PythonOnly("The label -1", "An empty field or -1")
            raise InputError(
                t"{LABELS} has {description}, but a classifier needs at least 2. "
                t"{marker} marks an unlabelled row, and is not a class."
            )
        return ClassTargets(
            classes,
            class_indices,
            _parse_priors(self.priors, len(classes)),
            _parse_unlabelled_weight(self.unlabelled_weight),
        )

    def _score_classes(self, X: Any, requested_outputs: OutputNames) -> list[Array]:
        source = as_source(self._validate_features(X))
        with self._limit_threads():
            return score_clusters(self.mixture_, self.component_classes_, source, requested_outputs)

    def _predict_label_indices(self, X: Any) -> Array:
        return self._score_classes(X, ("labels",))[0]

    def _import_state(self, stored_state: dict[str, Any]) -> Self:
        super()._import_state(stored_state)
        if not np.array_equal(np.unique(self.component_classes_), np.arange(len(self.classes_))):
            raise ValueError("component_classes_ does not agree with classes_")
        return self

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        description = [] if self.converged_ else ["EM has NOT converged."]
        if self.unlabelled_weight_:
            description.append(f"Weight of an unlabelled row: {self.unlabelled_weight_:.3g}.")
        return replace(
            report,
            description=description,
            component_clusters=self.component_classes_,
            label_noun="class",
            label_names=[str(label) for label in self.classes_],
            json_fields={
                "method": "classifier",
                "classes": self.classes_.tolist(),
                "component_classes": self.component_classes_.tolist(),
                "unlabelled_weight": self.unlabelled_weight_,
                "converged": self.converged_,
                "n_iter": self.n_iter_,
            },
        )


def _validate_labels(y: Any, source: Source) -> tuple[Array, Array]:
    labels = convert_labels(y)
    if labels.shape == (source.n_rows, 1):
        # Programs filter this warning by scikit-learn's wording.
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        emit_warning(message, get_conversion_warning())
        labels = labels[:, 0]
    return encode_labels(labels, source.n_rows)


def _parse_priors(priors: Any, class_count: int) -> Array | str:
    if isinstance(priors, str):
        validate_choice("priors, if not an array,", priors, ("labels", "rows", "equal"))
        return np.ones(class_count) if priors == "equal" else priors
    values = validate_finite_array("priors", priors, (class_count,))
    if values.min() <= 0:
        raise ValueError(f"priors must be positive, but contains {values.min():g}.")
    return values


def _parse_unlabelled_weight(value: Any) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    weight = float(validate_number("unlabelled_weight, if not 'auto',", value))
    if weight > 1:
        raise ValueError(f"unlabelled_weight must be at most 1, but is {value!r}.")
    return weight
