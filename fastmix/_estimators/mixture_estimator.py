"""The base class of the estimators that fit a mixture by EM: scoring, sampling and criteria."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.base import Source
from fastmix._data.inputs import as_source
from fastmix._data.sampling import compute_unit_weight
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import (
    Evaluation,
    OutputNames,
    ScoreTotals,
    compute_score_totals,
    score_source,
)
from fastmix._estimators.assignable_parameters import AssignableParameters, match_rows
from fastmix._estimators.base import MAX_MATERIALIZED_VALUES, FittedState
from fastmix._estimators.exceptions import emit_warning
from fastmix._estimators.fitted_attributes import (
    FitDimensions,
    declare_attribute,
    declare_labels,
    require_list,
    require_range,
    require_type,
)
from fastmix._fitting.pipeline import FitResult, fit_mixture
from fastmix._fitting.settings import FitSettings
from fastmix._utils.errors import Message, Parameter
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_integer
lazy from fastmix._io.messages import format_count
lazy from fastmix._reporting.report import FitReport


def _is_sampling_seed(value: Any, dimensions: FitDimensions) -> bool:
    return require_list(int, 2)(value, dimensions) and min(value) >= 0


def _is_selection(value: Any, dimensions: FitDimensions) -> bool:
    return (
        isinstance(value, dict)
        and require_list(int)(list(value), dimensions)
        and require_list(float)(list(value.values()), dimensions)
    )


class MixtureEstimator(AssignableParameters):
    """An estimator whose labels and density are those of `mixture_`."""

    _sklearn_estimator_type = "density_estimator"
    _allows_missing_values = True
    random_state: Seed

    converged_: bool = declare_attribute("converged_", require_type(bool))
    lower_bounds_: list[float] = declare_attribute("lower_bounds_", require_list(float))
    selection_: dict[int, float] = declare_attribute("selection_", _is_selection)
    n_iter_: int = declare_attribute(
        "n_iter_", require_type(int), default=lambda model: len(model.lower_bounds_)
    )
    lower_bound_: float = declare_attribute(
        "lower_bound_",
        require_type(float),
        default=lambda model: [-math.inf, *model.lower_bounds_][-1],
    )
    labels_: Array = declare_labels()
    # A random integer, and the number of calls to `sample` so far
    _sampling_seed: list[int] = declare_attribute("_sampling", _is_sampling_seed)
    _total_weight: float = declare_attribute("_total_weight", require_range(float, 0))

    @abstractmethod
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture."""

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit the mixture and return the label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The result of `predict`.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, random_state=0)
        >>> np.unique(fastmix.GaussianMixture(3, random_state=0).fit_predict(X)).tolist()
        [0, 1, 2]
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_.copy() if "labels_" in vars(self) else self.predict(X)

    def predict(self, X: Any) -> Array:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Component indices, or -1 for the background.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 9], 1, (100, 2)).reshape(-1, 1)
        >>> model = fastmix.GaussianMixture(2, means_init=[[0], [9]]).fit(X)
        >>> model.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        return self._score_rows(X, ("labels",))[0]

    def predict_proba(self, X: Any) -> Array:
        """Compute the posterior probability of each component for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            Each row sums to 1 minus the posterior probability of the background.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 9], 1, (100, 2)).reshape(-1, 1)
        >>> model = fastmix.GaussianMixture(2, means_init=[[0], [9]]).fit(X)
        >>> model.predict_proba([[1.0], [8.0]]).round(2)
        array([[1., 0.],
               [0., 1.]])
        """
        return self._score_rows(X, ("posterior",))[0]

    def score_samples(self, X: Any) -> Array:
        """Compute the log-density of each row.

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
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> model = fastmix.GaussianMixture().fit(X)
        >>> model.score_samples([[0.0], [2.0]]).round(1)
        array([-0.9, -2.9])
        """
        return self._score_rows(X, ("log_density",))[0]

    def evaluate(self, X: Any) -> Evaluation:
        """Compute each row's label, its posterior probability and the log-density, in one pass.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The result of `predict`.
        confidence : ndarray of shape (n_samples,)
            The posterior probability of the label.
        log_density : ndarray of shape (n_samples,)
            The result of `score_samples`.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 9], 1, (100, 2)).reshape(-1, 1)
        >>> model = fastmix.GaussianMixture(2, means_init=[[0], [9]]).fit(X)
        >>> labels, confidence, log_density = model.evaluate([[1.0], [8.0]])
        >>> labels.tolist(), confidence.round(2).tolist()
        ([0, 1], [1.0, 1.0])
        """
        return Evaluation(*self._score_rows(X, Evaluation._fields))

    def impute(self, X: Any) -> Array:
        """Replace each missing value by its conditional mean given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of X without missing values.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 5], 1, (2000, 2))
        >>> fastmix.GaussianMixture().fit(X).impute([[1.0, np.nan]]).round()
        array([[1., 5.]])
        """
        return self._score_rows(X, ("imputed",))[0]

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean log-likelihood of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        float
            The weighted mean of `score_samples`.

        Examples
        --------
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> model = fastmix.GaussianMixture().fit(X)
        >>> print(f"{model.score(X):.1f}")
        -1.4
        """
        source = as_source(self._validate_features(X), sample_weight)
        with self._limit_threads():
            totals = compute_score_totals(self.mixture_.scorer, source)
        return totals.log_likelihood / totals.total_weight

    def aic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the Akaike information criterion. Fixed parameters are not counted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        float
            ``-2 * log_likelihood + 2 * parameter_count``. Lower is better.

        Examples
        --------
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> model = fastmix.GaussianMixture().fit(X)
        >>> round(model.aic(X))
        288
        """
        totals = self._compute_totals(X, sample_weight)
        return -2 * totals.log_likelihood + 2 * self._n_parameters()

    def bic(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the Bayesian information criterion. Fixed parameters are not counted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        float
            ``-2 * log_likelihood + parameter_count * log(n_samples)``. Lower is better.

        Examples
        --------
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> model = fastmix.GaussianMixture().fit(X)
        >>> round(model.bic(X))
        293
        """
        return self._compute_bic(self._compute_totals(X, sample_weight))

    def icl(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the integrated completed likelihood, which favors separated components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Only their ratios matter, and an integer weight equals that many
            copies of its row.

        Returns
        -------
        float
            BIC plus twice the entropy of the posterior probabilities. Lower is better.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, separation=2, random_state=0)
        >>> model = fastmix.GaussianMixture(3, random_state=0).fit(X)
        >>> bool(model.icl(X) > model.bic(X))
        True
        """
        totals = self._compute_totals(X, sample_weight)
        return self._compute_bic(totals) + 2 * totals.entropy

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw independent rows from the mixture. Each call returns new rows, in random order.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows.
        labels : ndarray of shape (n_samples,)
            The component of each row, or -1 for the background.

        Examples
        --------
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> model = fastmix.GaussianMixture().fit(X)
        >>> rows, labels = model.sample(5)
        >>> rows.shape, labels.shape
        ((5, 1), (5,))
        """
        self._check_fitted()
        validate_integer("n_samples", n_samples)
        base_seed, call_count = self._sampling_seed
        self._sampling_seed = seed = [base_seed, call_count + 1]
        return self.mixture_.sample(n_samples, np.random.default_rng(seed))

    @property
    def noise_weight_(self) -> float:
        """The weight of the background, or 0."""
        background = self.mixture_.background
        return 0.0 if background is None else float(background.weights.sum())

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        status = "converged in" if self.converged_ else "has NOT converged after"
        description = [f"EM {status} {format_count(self.n_iter_, 'iteration')}."]
        if self.n_iter_:
            description.append(f"Mean log-likelihood: {self.lower_bound_:.4f}.")
        return replace(
            report,
            description=description,
            bic_scores=self.selection_,
            mean_log_likelihood=self.lower_bound_,
            json_fields={
                "method": "em",
                "converged": self.converged_,
                "n_iter": self.n_iter_,
                "selection": self.selection_,
                "noise_weight": self.noise_weight_,
            },
        )

    def _fit_source(
        self,
        source: Source,
        settings: FitSettings,
        initial_state: FittedState,
        rng: np.random.Generator,
        fit_function: Callable[..., FitResult] = fit_mixture,
    ) -> FittedState:
        """Fit the rows of `source`, and return `initial_state` updated with the result."""

        def build_state(result: FitResult) -> FittedState:
            sampling_seed = initial_state.get("_sampling_seed") or _create_sampling_seed(rng)
            return {
                **initial_state,
                "mixture_": result.mixture,
                "converged_": result.converged,
                "lower_bounds_": list(result.log_likelihoods),
                "selection_": result.criterion_by_count or initial_state.get("selection_", {}),
                "notes_": result.notes,
                "_tail_calibration": result.calibration,
                "_total_weight": float(data_summary.total_weight),
                "_fitted_covariance_type": settings.covariance_type,
                "_sampling_seed": sampling_seed,
            }

        def report_iteration(result: FitResult) -> None:
            def create_snapshot() -> MixtureEstimator:
                return copy.copy(self)._set_fitted_state(build_state(result))

            history = result.log_likelihoods
            report_progress(ProgressEvent("em", len(history), history[-1], create_snapshot))

        min_component_count = settings.component_counts[0]
        data_summary = self._validate_training_data(source, min_component_count, "n_components")
        result = fit_function(data_summary, settings, rng, report_iteration)
        if settings.max_iter and not result.converged:
            emit_warning(
                Message(
                    t"EM did not converge in {settings.max_iter} iterations. "
                    t"Increase {Parameter('max_iter')} or {Parameter('tol')}."
                )
            )
        return build_state(result)

    def _build_assigned_state(self, mixture: Mixture, covariance_type: str) -> FittedState:
        state = super()._build_assigned_state(mixture, covariance_type)
        if (previous := vars(self).get("mixture_")) is not None:
            if (order := _find_permutation(mixture, previous)) is None:
                state.pop("_tail_calibration", None)
            state = self._renumber_state(state, order)
        if "_sampling_seed" not in state:
            state["_sampling_seed"] = _create_sampling_seed(create_generator(self.random_state))
        defaults = {
            "converged_": False,
            "lower_bounds_": [],
            "selection_": {},
            "_total_weight": 0.0,
        }
        return defaults | state

    def _renumber_state(self, state: FittedState, order: Array | None) -> FittedState:
        """Adapt `state` to an assignment that gave the components this `order`.

        `order` is None if the assignment did more than reorder them.
        """
        labels = state.pop("labels_", None)
        if labels is None or order is None:
            return state
        return state | {"labels_": np.append(order.argsort(), -1)[labels]}

    def _compute_labels(self, mixture: Mixture, source: Source) -> FittedState:
        """Return `labels_` for the training rows, or nothing for a large out-of-core source."""
        if not source.in_memory and source.n_rows * source.n_columns > MAX_MATERIALIZED_VALUES:
            return {}
        return {
            "labels_": score_source(mixture.scorer, len(mixture.weights), source, ("labels",))[0]
        }

    def _sort_components(self) -> Self:
        """Number the components by falling weight, as the fit does after a search."""
        mixture = self.mixture_
        self.mixture_ = mixture.select_components(np.argsort(-mixture.weights, kind="stable"))
        return self

    def _score_rows(self, X: Any, requested_outputs: OutputNames) -> list[Array]:
        rows = self._validate_features(X)
        # The validation has applied any edited parameters, so skip the property's check.
        return vars(self)["mixture_"].score_rows(rows, requested_outputs, self.n_threads)

    def _compute_totals(self, X: Any, sample_weight: ArrayLike | None) -> ScoreTotals:
        """Return the sums for the criteria, in which one observation has a weight of 1."""
        source = as_source(self._validate_features(X), sample_weight)
        with self._limit_threads():
            totals = compute_score_totals(self.mixture_.scorer, source)
            unit_weight = compute_unit_weight(source)
        names = "total_weight", "log_likelihood", "entropy"
        return totals._replace(**{name: getattr(totals, name) / unit_weight for name in names})

    def _compute_bic(self, totals: ScoreTotals) -> float:
        penalty = self._n_parameters() * math.log(totals.total_weight)
        return -2 * totals.log_likelihood + penalty

    def _n_parameters(self) -> int:
        """Return the parameter count of the criteria. Programs for scikit-learn call this name."""
        return self._count_free_parameters()

    def _count_free_parameters(self) -> int:
        mixture, background = self.mixture_, self.mixture_.background
        fixed = getattr(self, "fixed", ())
        counts = {
            "weights": len(mixture.weights) - 1,
            "means": mixture.means.size,
            "covariances": mixture.covariance_model.count_parameters(),
        }
        background_count = background.weights.size + background.variances.size if background else 0
        return background_count + sum(counts[name] for name in counts if name not in fixed)


def _create_sampling_seed(rng: np.random.Generator) -> list[int]:
    """Return the initial value of `_sampling_seed`."""
    return [int(rng.integers(1 << 62)), 0]


def _find_permutation(mixture: Mixture, previous: Mixture) -> Array | None:
    """Return the order in which the components of `previous` give `mixture`, if there is one."""
    order = match_rows(mixture.means, previous.means)
    if order is None or sorted(order) != list(range(len(previous.means))):
        return None
    reordered = previous.select_components(order)
    scales, previous_scales = (
        each.covariance_model.whitening.scales for each in (mixture, reordered)
    )
    has_same_values = all(
        np.array_equal(getattr(mixture, name), getattr(reordered, name))
        for name in ("weights", "degrees_of_freedom")
    )
    return order if has_same_values and np.allclose(scales, previous_scales, atol=0) else None
