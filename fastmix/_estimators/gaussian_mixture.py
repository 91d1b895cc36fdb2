"""The Gaussian mixture estimator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.array import ArraySource
from fastmix._data.inputs import as_source, iterate_blocks, split_into_blocks
from fastmix._data.validation import check_source_values
from fastmix._estimators.base import FittedState
from fastmix._estimators.exceptions import emit_warning
from fastmix._estimators.fitted_attributes import (
    FitDimensions,
    declare_attribute,
    require_array,
)
from fastmix._estimators.mixture_estimator import MixtureEstimator
from fastmix._estimators.mixture_settings import apply_warm_start, build_fit_settings
from fastmix._fitting.coreset import Coreset
from fastmix._fitting.coreset_summary import CoresetSummary
from fastmix._fitting.settings import FitSettings
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.validation import validate_integer
lazy from fastmix._estimators.bootstrap import BootstrapResult, run_bootstrap

MIN_BOOTSTRAP_ITERATIONS = 1000  # A refit that stops early stays too close to the fit.


def _is_valid_coreset(coreset: Any, dimensions: FitDimensions) -> bool:
    if isinstance(coreset, CoresetSummary):
        return coreset.is_valid(dimensions.k, dimensions.d)
    if not isinstance(coreset, Coreset):
        return False
    dimensions = dimensions._replace(n=np.size(coreset.weights))
    return (
        require_array(np.float64, "n", "d")(np.nan_to_num(coreset.rows, posinf=np.nan), dimensions)
        and require_array(np.float64, "n")(coreset.weights, dimensions)
        and require_array(np.float64, "d")(coreset.variance_floor, dimensions)
        and isinstance(coreset.weight_at_last_search, float)
        and 0 < coreset.weights.min() <= coreset.weights.max() < math.inf
    )


class GaussianMixture(MixtureEstimator):
    """Gaussian mixture model, fitted by a search on a sample and then by EM on all rows.

    It accepts every parameter of ``sklearn.mixture.GaussianMixture``. NaN in the input marks
    a missing value, which is integrated out. Below, k is the number of fitted components and
    d the number of features.

    Parameters
    ----------
    n_components : int, sequence of int or "auto", default=1
        The number of components, or the candidates from which BIC selects it.
        "auto" means 1 to 1,000.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default="auto"
        "auto" gives each component a spherical, diagonal, spiked or full covariance, shrunk
        toward the pooled one.
    tol : float or "auto", default="auto"
        EM stops when the estimated remaining gain in mean log-likelihood is below `tol`. "auto"
        is a small fraction of the number of parameters per row, and at least 1e-6. With 0, EM
        runs without acceleration for `max_iter` iterations.
    reg_covar : float or "auto", default="auto"
        A number is added to each variance. "auto" applies a conjugate prior and a variance floor,
        both in the units of each column.
    max_iter : int, default=1000
        The maximum number of EM iterations on all rows.
    n_init : int, default=1
        The number of searches, of which the best is kept.
    init_params : {"peel", "kmeans", "k-means++", "random", "random_from_data"}, default="peel"
        The initialization of the search.
    weights_init : array-like of shape (k,), optional
        Initial weights. With any initial parameter, the moves of the search do not run.
    means_init : array-like of shape (k, d), optional
        Initial means.
    precisions_init : array-like, optional
        Initial inverse covariances, in the shape of `covariances_`.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    warm_start : bool, default=False
        Whether `fit` continues from the previous fit, without a search.
    verbose : int, default=0
        If nonzero, print the progress.
    verbose_interval : int, default=10
        The number of iterations between progress lines.
    noise : bool, default=False
        Whether to fit a broad background density too. Its rows get the label -1.
    fixed : sequence of {"weights", "means", "covariances"}, default=()
        The parameters that keep their initial values.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (k,)
        The mixing weights. They sum to ``1 - noise_weight_``.
    means_ : ndarray of shape (k, d)
        The component means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Shape (k, d, d) for "auto" and "full", (d, d) for "tied", (k, d) for "diag", and (k,)
        for "spherical". These, `weights_` and `means_` may be assigned or edited in place. Of
        these three, the one that was changed last defines the model.
    labels_ : ndarray of shape (n_samples,)
        The result of `predict` for the training rows. Absent after `partial_fit`, after a fit of
        files or Dask collections with more than 2**23 values, and after an assignment that does
        more than reorder the components.
    noise_weight_ : float
        The weight of the background, or 0.
    converged_ : bool
        Whether EM met `tol`.
    n_iter_ : int
        The number of EM iterations on all rows.
    lower_bounds_ : list of float
        The mean log-likelihood at each iteration.
    lower_bound_ : float
        The last of `lower_bounds_`.
    selection_ : dict of int to float
        If k was selected, the criterion for each k that was tried. Lower is better.
    mixture_ : Mixture
        The fitted distribution.
    n_components_ : int
        The number of components, k.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names. Defined only if X has string column names.
    n_samples_seen_ : int
        The number of rows fitted.
    notes_ : list of str
        Diagnostic messages about the data and the fit.

    Examples
    --------
    >>> X, _ = fastmix.datasets.make_mixture(600, n_components=3, random_state=0)
    >>> model = fastmix.GaussianMixture("auto", random_state=0).fit(X)
    >>> model.n_components_, model.covariances_.shape
    (3, (3, 2, 2))
    """

    # A summary in a file or pickle, and from loading until the next `partial_fit`
    _coreset: Coreset | CoresetSummary = declare_attribute(
        "_digest", _is_valid_coreset, optional=True
    )

    def __init__(
        self,
        n_components: int | str | Sequence[int] = 1,
        *,
        covariance_type: str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "peel",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        noise: bool = False,
        fixed: Sequence[str] = (),
        n_threads: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.reg_covar, self.max_iter = tol, reg_covar, max_iter
        self.n_init, self.init_params, self.warm_start = n_init, init_params, warm_start
        self.weights_init, self.means_init = weights_init, means_init
        self.precisions_init, self.random_state = precisions_init, random_state
        self.verbose, self.verbose_interval = verbose, verbose_interval
        self.noise, self.fixed, self.n_threads = noise, fixed, n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If the fit fails, the estimator is unchanged.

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
        self

        Examples
        --------
        >>> model = fastmix.GaussianMixture().fit([[0.0], [4.0]], sample_weight=[3, 1])
        >>> model.means_.round(2)
        array([[1.]])
        """
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        previous_mixture = self.mixture_ if is_warm_start else None
        rows = X if previous_mixture is None else self._validate_features(X)
        source = as_source(rows, sample_weight)
        settings = build_fit_settings(self.get_params(), source.n_columns, previous_mixture)
        state = self._describe_input(X, source)
        if previous_mixture is not None:
            settings = replace(
                settings,
                previous_log_likelihood=self.lower_bound_,
                # Plain EM must cost no more than its iterations.
                calibrates_tails=not settings.is_plain_em,
            )
            retained = "selection_", "feature_names_in_", "_column_labels", "asinh_cofactor_"
            state = {name: vars(self)[name] for name in retained if name in vars(self)} | state
        with self._enter_fit_context(self.verbose, self.verbose_interval):
            rng = create_generator(self.random_state)
            state = self._fit_source(source, settings, state, rng)
            return self._set_fitted_state(state | self._compute_labels(state["mixture_"], source))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the fit with a batch of rows, in bounded memory.

        The model keeps a weighted coreset of all rows so far, and each call refits that coreset.
        The coreset contains rows of the data. A saved or pickled model has only the means and
        covariances of groups of them, from which it continues with nearly the same result.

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
        self

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(600, random_state=0)
        >>> model = fastmix.GaussianMixture(3, random_state=0)
        >>> for batch in np.split(X, 3):
        ...     model = model.partial_fit(batch)
        >>> model.n_samples_seen_
        600
        """
        state = self._get_fitted_state() if self.__sklearn_is_fitted__() else {}
        for name in "labels_", "n_iter_", "lower_bound_":  # They describe the previous fit.
            state.pop(name, None)
        source = as_source(self._validate_features(X) if state else X, sample_weight)
        settings = build_fit_settings(self.get_params(), source.n_columns)
        rng = create_generator(self.random_state)
        with self._enter_fit_context(self.verbose, self.verbose_interval):
            if state:
                check_source_values(source, allow_missing=True)
            else:
                self._validate_training_data(source, settings.component_counts[0], "n_components")
                state = {**self._describe_input(X, source), "n_samples_seen_": 0}
            for block in iterate_blocks(split_into_blocks(source)):
                batch = Coreset.from_rows(block.X, block.weights)
                state = self._fit_batch(state, batch, settings, rng)
        row_count = state["n_samples_seen_"] + source.n_rows
        return self._set_fitted_state({**state, "n_samples_seen_": row_count})

    def bootstrap(
        self,
        X: Any,
        n_resamples: int = 200,
        *,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> BootstrapResult:
        """Estimate standard errors and confidence intervals of the weights, means and covariances.

        This is the weighted likelihood bootstrap. Each resample gives the rows random weights and
        runs EM from the fitted parameters; its components are then matched to the fitted ones.
        The number of components is taken as known.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that the model was fitted to.
        n_resamples : int, default=200
            The number of refits.
        sample_weight : array-like of shape (n_samples,), optional
            The weights that the model was fitted with.
        random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
            The source of randomness. By default, that of the estimator.

        Returns
        -------
        BootstrapResult
            `estimates`, `standard_errors`, `confidence_interval(level=0.95)` and `resamples` are
            named tuples of `weights`, `means` and `covariances`. `to_frame()` gives one table.

        Examples
        --------
        >>> X = np.random.default_rng(0).standard_normal((100, 1))
        >>> result = fastmix.GaussianMixture(random_state=0).fit(X).bootstrap(X)
        >>> result.standard_errors.means.round(1)
        array([[0.1]])
        >>> lower, upper = result.confidence_interval(0.95).means
        """
        resample_count = validate_integer("n_resamples", n_resamples, 2)
        source, mixture = as_source(self._validate_features(X), sample_weight), self.mixture_
        k, d = mixture.means.shape
        fitted_params = {
            "n_components": k,
            "covariance_type": self._fitted_covariance_type,
            "noise": mixture.background is not None,
            "max_iter": max(
                validate_integer("max_iter", self.max_iter, 0), MIN_BOOTSTRAP_ITERATIONS
            ),
        }
        settings = build_fit_settings(self.get_params() | fitted_params, d, mixture)
        rng = create_generator(self.random_state if random_state is None else random_state)
        with self._limit_threads():
            data_summary = self._validate_training_data(source, k, "n_components")
            result = run_bootstrap(mixture, data_summary, settings, resample_count, rng)
        if failure_count := np.count_nonzero(~result.converged):
            emit_warning(
                f"{failure_count} of {resample_count} refits did not converge in "
                f"{settings.max_iter} iterations, so the standard errors may be too small. "
                "Increase max_iter."
            )
        return result

    def _export_state(self) -> dict[str, Any]:
        stored_state = super()._export_state()
        if isinstance(coreset := stored_state.get("_digest"), Coreset):
            with self._limit_threads():
                stored_state["_digest"] = CoresetSummary.from_coreset(coreset, self.mixture_)
        return stored_state

    def _fit_batch(
        self, state: FittedState, batch: Coreset, settings: FitSettings, rng: np.random.Generator
    ) -> FittedState:
        """Add `batch` to the coreset in `state`, refit the coreset, and return the new state."""
        if len(batch.rows) == 0:
            return state
        coreset, previous_mixture = batch, state.get("mixture_")
        if previous_mixture is not None and state["_total_weight"] == 0:  # Assigned, not fitted
            if len(previous_mixture.weights) in settings.component_counts:
                settings = replace(settings, candidate_mixture=previous_mixture)
        elif previous_mixture is not None:
            previous_coreset = state.get("_coreset") or Coreset.from_mixture(
                previous_mixture, state["n_samples_seen_"], state["_total_weight"], rng
            )
            if isinstance(previous_coreset, CoresetSummary):
                previous_coreset = previous_coreset.draw_coreset(rng)
            is_resized = len(previous_mixture.weights) not in settings.component_counts
            will_search = not settings.initial_parameters and (
                is_resized or previous_coreset.needs_search(previous_mixture, batch)
            )
            coreset = previous_coreset.add_batch(batch, will_search=will_search)
            settings = replace(
                settings,
                min_variance_floor=coreset.variance_floor,
                candidate_mixture=None if is_resized else previous_mixture,
                calibrates_tails=not settings.initial_parameters,
            )
            if not will_search:
                settings = apply_warm_start(settings, previous_mixture, batch.rows.shape[1])
        source = ArraySource(coreset.rows, coreset.weights)
        source.names = tuple(state.get("feature_names_in_", ())) or None
        state = self._fit_source(source, settings, state, rng)
        return {**state, "_coreset": coreset.reduce_to_capacity(state["mixture_"], rng)}
