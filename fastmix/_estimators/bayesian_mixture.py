"""The estimator of Gaussian mixtures by variational Bayes."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmix._data.inputs import as_source
from fastmix._data.validation import DataSummary
from fastmix._distributions.covariance import get_sklearn_model_type
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import OutputNames, compute_score_totals
from fastmix._em.variational import (
    WEIGHT_POSTERIOR_TYPES,
    DirichletWeights,
    StickBreakingWeights,
    VariationalPosterior,
    WeightPosterior,
)
from fastmix._estimators.base import FittedState
from fastmix._estimators.fitted_attributes import FitDimensions, declare_attribute
from fastmix._estimators.mixture_estimator import MixtureEstimator
from fastmix._estimators.mixture_settings import INIT_PARAMETER_NAMES, build_fit_settings
from fastmix._estimators.sklearn_export import _create_estimator
from fastmix._fitting.pipeline import FitResult
from fastmix._fitting.settings import FitSettings
from fastmix._fitting.variational_pipeline import VariationalResult, fit_variational_mixture
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import (
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_number,
)
lazy from fastmix._io.messages import format_count
lazy from fastmix._reporting.report import FitReport

_COVARIANCE_TYPES = "full", "tied", "diag", "spherical"
# The parameters of `GaussianMixture` that this estimator lacks
_ABSENT_PARAMETERS = dict.fromkeys(INIT_PARAMETER_NAMES.values()) | {"fixed": (), "noise": False}
_POSTERIOR_NAMES = "weight_concentration_", "mean_precision_", "degrees_of_freedom_"
_PRIOR_NAMES = "weight_concentration", "mean_precision", "mean", "degrees_of_freedom", "covariance"


def _declare_values(
    name: str, *shapes: str, get_minimum: Callable[[int], float] = lambda d: 0
) -> Any:
    """Declare finite values above `get_minimum(d)`. Each shape is a string of "2", "k" and "d"."""

    def is_valid(value: Any, dimensions: FitDimensions) -> bool:
        array, sizes = np.asarray(value), dimensions._asdict() | {"2": 2}
        return (
            array.dtype == float
            and array.shape in [tuple(sizes[axis] for axis in shape) for shape in shapes]
            and bool(((array > get_minimum(dimensions.d)) & (array < math.inf)).all())
        )

    return declare_attribute(name, is_valid, optional=True)


class BayesianGaussianMixture(MixtureEstimator):
    """Gaussian mixture fitted by variational Bayes, in which unneeded components get no weight.

    The model, updates, lower bound and scores are those of scikit-learn's class of this name.
    The fit starts from the search of `GaussianMixture`, and is accelerated. NaN in the input marks
    a missing value, which is integrated out. Below, k is `n_components` and d the number of
    features.

    Parameters
    ----------
    n_components : int, default=1
        The number of components, which bounds the number that get a noticeable weight.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The model of the covariances.
    tol : float or "auto", default="auto"
        The fit stops when the estimated remaining gain in the lower bound, a sum over the rows, is
        below `tol`. "auto" is a small fraction of the number of parameters. With 0, the fit runs
        `max_iter` iterations without acceleration.
    reg_covar : float or "auto", default="auto"
        Added to the variances of each component's rows. "auto" is 1e-6, multiplied by the variance
        of the column if that is below 1 or if the columns are linearly dependent.
    max_iter : int, default=1000
        The maximum number of iterations on all rows.
    n_init : int, default=1
        The number of searches, of which the best is kept.
    init_params : {"peel", "kmeans", "k-means++", "random", "random_from_data"}, default="peel"
        The initialization of the search.
    weight_concentration_prior_type : str, default="dirichlet_process"
        "dirichlet_process" for a stick-breaking prior on the weights, or "dirichlet_distribution".
    weight_concentration_prior : float, optional
        Larger values spread the weight over more components. By default, 1 / k.
    mean_precision_prior : float, optional
        The number of rows that `mean_prior` is worth. By default, 1.
    mean_prior : array-like of shape (d,), optional
        The prior mean of the component means. By default, the mean of X.
    degrees_of_freedom_prior : float, optional
        Of the Wishart prior on the precisions, above d - 1. By default, d.
    covariance_prior : float or array-like, optional
        The inverse scale of the Wishart prior: of shape (d, d) for "full" and "tied", (d,) for
        "diag", and a number for "spherical". By default, the covariance of X.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    warm_start : bool, default=False
        Whether `fit` continues from the previous fit, without a search.
    verbose : int, default=0
        If nonzero, print the progress.
    verbose_interval : int, default=10
        The number of iterations between progress lines.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (k,)
        The posterior means of the weights, including those of unused components.
    means_ : ndarray of shape (k, d)
        The posterior means of the component means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        In the shapes of `GaussianMixture`. `precisions_` is the posterior mean.
    weight_concentration_ : ndarray of shape (k,), or a pair of them
        The parameters of the Dirichlet posterior, or of each stick's beta posterior.
    mean_precision_ : ndarray of shape (k,)
        The posterior precision of each mean, relative to the precision of its component.
    degrees_of_freedom_ : ndarray of shape (k,), or float for "tied"
        Of the Wishart posteriors.
    weight_concentration_prior_, mean_precision_prior_, mean_prior_
        The values that the fit used.
    degrees_of_freedom_prior_, covariance_prior_
        The values that the fit used.
    lower_bound_ : float
        The evidence lower bound of the training rows, without its constant terms.
    lower_bounds_ : list of float
        Its value after each iteration.
    mixture_ : Mixture
        The plug-in distribution of `weights_`, `means_` and `covariances_`. `sample`,
        `tail_probability` and the information criteria use it. Predictions and scores use the
        posterior expectation of each component's log-density, which is lower.
    labels_, converged_, n_iter_, n_features_in_, feature_names_in_, n_samples_seen_, notes_
        As in `GaussianMixture`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([0, 9], 1, (1000, 2)).reshape(-1, 1)
    >>> model = fastmix.BayesianGaussianMixture(5, random_state=0).fit(X)
    >>> model.weights_.round(2)
    array([0.5, 0.5, 0. , 0. , 0. ])
    """

    _transient_attributes = ("_parameter_arrays", "_posterior")  # type: ignore[assignment]
    _posterior: VariationalPosterior | None

    weight_concentration_: Any = _declare_values("weight_concentration_", "k", "2k")
    mean_precision_: Array = _declare_values("mean_precision_", "k")
    degrees_of_freedom_: Any = _declare_values(
        "degrees_of_freedom_", "k", "", get_minimum=lambda d: d - 1
    )
    weight_concentration_prior_: float = _declare_values("weight_concentration_prior_", "")
    mean_precision_prior_: float = _declare_values("mean_precision_prior_", "")
    mean_prior_: Array = _declare_values("mean_prior_", "d", get_minimum=lambda d: -math.inf)
    degrees_of_freedom_prior_: float = _declare_values("degrees_of_freedom_prior_", "")
    covariance_prior_: Any = _declare_values(
        "covariance_prior_", "dd", "d", "", get_minimum=lambda d: -math.inf
    )

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "peel",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_threads: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.reg_covar, self.max_iter = tol, reg_covar, max_iter
        self.n_init, self.init_params, self.warm_start = n_init, init_params, warm_start
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior, self.mean_prior = mean_precision_prior, mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior, self.random_state = covariance_prior, random_state
        self.verbose, self.verbose_interval, self.n_threads = verbose, verbose_interval, n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the posterior. If the fit fails, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights. Integers count as that many copies of their rows. If any weight
            is not an integer, only the ratios matter.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.linspace(4, 6, 99)[:, None]
        >>> fastmix.BayesianGaussianMixture(mean_prior=[-5]).fit(X).means_
        array([[4.9]])
        """
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        previous = self._get_scoring_mixture() if is_warm else None
        source = as_source(self._validate_features(X) if is_warm else X, sample_weight)
        given_prior = self._parse_prior(source.n_columns)
        params = self.get_params() | _ABSENT_PARAMETERS
        settings = build_fit_settings(params, source.n_columns, previous)
        state = self._describe_input(X, source)
        if is_warm:
            settings = replace(settings, previous_log_likelihood=self.lower_bound_)
            retained = "feature_names_in_", "_column_labels", "asinh_cofactor_"
            state = {name: vars(self)[name] for name in retained if name in vars(self)} | state

        def record_result(result: VariationalResult) -> FitResult:
            state.update(_list_attributes(result))
            return result.fit

        def fit_function(
            data_summary: DataSummary,
            settings: FitSettings,
            rng: np.random.Generator,
            on_iteration: Callable[[FitResult], None],
        ) -> FitResult:
            def report_result(result: VariationalResult) -> None:
                on_iteration(record_result(result))

            arguments = data_summary, settings, rng, report_result
            return record_result(fit_variational_mixture(given_prior, previous, *arguments))

        with self._enter_fit_context(self.verbose, self.verbose_interval):
            rng = create_generator(self.random_state)
            fitted = self._fit_source(source, settings, state, rng, fit_function)
            posterior = _create_posterior(fitted)
            assert posterior is not None
            labels = self._compute_labels(posterior.scoring_mixture, source)
            return self._set_fitted_state(fitted | labels)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean of `score_samples`, which is below the log-likelihood of `mixture_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights of the mean.

        Returns
        -------
        float

        Examples
        --------
        >>> X = np.linspace(-1.715, 1.715, 100)[:, None]  # Mean 0, variance 1
        >>> print(f"{fastmix.BayesianGaussianMixture().fit(X).score(X):.1f}")
        -1.4
        """
        source = as_source(self._validate_features(X), sample_weight)
        with self._limit_threads():
            totals = compute_score_totals(self._get_scoring_mixture().scorer, source)
        return totals.log_likelihood / totals.total_weight

    def to_sklearn(self, dtype: DTypeLike = np.float64) -> Any:
        """Convert the fit to scikit-learn's class of this name, which gives the same scores.

        Parameters
        ----------
        dtype : {numpy.float64, numpy.float32}, default=numpy.float64
            The type of the weights, means and covariances.

        Returns
        -------
        sklearn.mixture.BayesianGaussianMixture
            Or a ``GaussianMixture``, if assigned weights have replaced the posterior.

        Examples
        --------
        >>> X = np.linspace(4, 6, 99)[:, None]
        >>> fastmix.BayesianGaussianMixture().fit(X).to_sklearn().mean_precision_.round()
        array([100.])
        """
        gaussian = super().to_sklearn(dtype)
        if self._posterior is None:
            return gaussian
        sklearn_class = import_module("sklearn.mixture").BayesianGaussianMixture
        converted = _create_estimator(sklearn_class, self)
        names = *_POSTERIOR_NAMES, *(f"{name}_prior_" for name in _PRIOR_NAMES)
        attributes = {name: value for name, value in vars(self).items() if name in names}
        attributes |= {name: value for name, value in vars(gaussian).items() if name.endswith("_")}
        vars(converted).update(attributes)
        return copy.deepcopy(converted)

    def _parse_prior(self, d: int) -> dict[str, Any]:
        """Validate the parameters of the prior, and return the fields that need no data."""

        def parse_number(name: str, default: float, minimum: float = 0) -> float:
            value = default if (given := getattr(self, name)) is None else given
            return validate_number(name, value, minimum, exclusive_minimum=True)

        if isinstance(self.n_components, str | range):
            raise InputError(
                t"{Parameter('n_components')} must be one integer, not {self.n_components!r}. It "
                t"is an upper bound: the fit gives unneeded components no weight."
            )
        k = validate_integer("n_components", self.n_components)
        validate_choice("covariance_type", self.covariance_type, _COVARIANCE_TYPES)
        weight_type = self.weight_concentration_prior_type
        validate_choice("weight_concentration_prior_type", weight_type, WEIGHT_POSTERIOR_TYPES)
        prior: dict[str, Any] = {
            "weight_type": WEIGHT_POSTERIOR_TYPES[weight_type],
            "weight_concentration": parse_number("weight_concentration_prior", 1 / k),
            "mean_precision": parse_number("mean_precision_prior", 1),
            "degrees_of_freedom": parse_number("degrees_of_freedom_prior", d, d - 1),
        }
        if self.mean_prior is not None:
            prior["mean"] = validate_finite_array("mean_prior", self.mean_prior, (d,))
        if self.covariance_prior is not None:
            model_type = get_sklearn_model_type(self.covariance_type)
            shape = model_type.get_sklearn_shape(1, d)
            component_shape = shape if self.covariance_type == "tied" else shape[1:]
            value = validate_finite_array(
                "covariance_prior", self.covariance_prior, component_shape
            )
            model = model_type.from_sklearn_array(value.reshape(shape), 1, d)
            model.check_positive_definite("covariance_prior")
            prior["covariance"] = value[()]
        return prior

    def _get_scoring_mixture(self) -> Mixture:
        mixture = self.mixture_  # Applies edited parameters, and so may replace the posterior.
        return mixture if self._posterior is None else self._posterior.scoring_mixture

    def _set_fitted_state(self, state: FittedState) -> Self:
        return super()._set_fitted_state(state | {"_posterior": _create_posterior(state)})

    def _score_rows(self, X: Any, requested_outputs: OutputNames) -> list[Array]:
        rows = self._validate_features(X)
        return self._get_scoring_mixture().score_rows(rows, requested_outputs, self.n_threads)

    def _build_assigned_state(self, mixture: Mixture, covariance_type: str) -> FittedState:
        """Discard the posterior unless the assigned weights are its means."""
        state = super()._build_assigned_state(mixture, covariance_type)
        if "weight_concentration_" in state:
            weights = _create_weight_posterior(state["weight_concentration_"]).compute_means()
            if weights.shape == mixture.weights.shape and np.allclose(weights, mixture.weights):
                return state
        return {name: value for name, value in state.items() if name not in _POSTERIOR_NAMES}

    def _sort_components(self) -> Self:
        """Keep the order, on which the stick-breaking posterior depends."""
        return self

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        description = [report.description[0].replace("EM", "Variational EM", 1)]
        if self.n_iter_:
            description.append(f"Lower bound: {self.lower_bound_:.2f}.")
        if report.training_labels is not None:
            used_count = np.count_nonzero(np.bincount(report.training_labels))
            components = format_count(self.n_components_, "component")
            description.append(f"The rows use {used_count} of {components}.")
        fields = {"method": "bayes", "lower_bound": self.lower_bound_ if self.n_iter_ else None}
        return replace(
            report,
            description=description,
            mean_log_likelihood=None,
            json_fields={**report.json_fields, **fields},
        )


def _list_attributes(result: VariationalResult) -> FittedState:
    """Return the fitted attributes of the prior and the posterior."""
    _, prior, posterior = result
    values = posterior.weights.concentration, posterior.mean_precision, posterior.degrees_of_freedom
    prior_attributes = {f"{name}_prior_": getattr(prior, name) for name in _PRIOR_NAMES}
    return prior_attributes | dict(zip(_POSTERIOR_NAMES, values, strict=True))


def _create_weight_posterior(concentration: Any) -> WeightPosterior:
    weight_type = StickBreakingWeights if np.ndim(concentration) == 2 else DirichletWeights
    return weight_type(concentration)


def _create_posterior(state: FittedState) -> VariationalPosterior | None:
    """Return the posterior, which a model with assigned weights lacks."""
    if not all(name in state for name in _POSTERIOR_NAMES):
        return None
    concentration, mean_precision, degrees = (state[name] for name in _POSTERIOR_NAMES)
    weights = _create_weight_posterior(concentration)
    return VariationalPosterior(state["mixture_"], weights, mean_precision, degrees)
