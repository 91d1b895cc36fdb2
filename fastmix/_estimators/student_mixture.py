"""The estimator of mixtures of Student-t distributions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.inputs import as_source
from fastmix._distributions.covariance import CovarianceModel
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.validation import MIN_DEGREES_OF_FREEDOM, validate_degrees_of_freedom
from fastmix._estimators.assignable_parameters import declare_parameter
from fastmix._estimators.base import FittedState
from fastmix._estimators.mixture_estimator import MixtureEstimator
from fastmix._estimators.mixture_settings import INIT_PARAMETER_NAMES, build_fit_settings
from fastmix._fitting.student_pipeline import fit_student_mixture
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_number
lazy from fastmix._reporting.report import FitReport

# The parameters of `GaussianMixture` that this estimator lacks
_ABSENT_PARAMETERS = dict.fromkeys(INIT_PARAMETER_NAMES.values()) | {"fixed": ()}


class StudentMixture(MixtureEstimator):
    """Mixture of multivariate Student-t distributions, for groups with heavy tails or outliers.

    The fit starts from the search of `GaussianMixture`, removes the components that only model
    tails, and then runs EM on all rows. NaN in the input marks a missing value, which is
    integrated out. Below, k is the number of fitted components and d the number of features.

    Parameters
    ----------
    n_components : int, sequence of int or "auto", default=1
        The number of components, or the candidates from which BIC selects it.
    degrees_of_freedom : float or "auto", default="auto"
        A number of at least 0.1 is used for every component. "auto" estimates a value for each,
        from 0.5 to 200 d. Smaller values mean heavier tails; 1 is the Cauchy distribution.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default="auto"
        The model of the scale matrices. "auto" selects one for each component.
    tol : float or "auto", default="auto"
        EM stops when the estimated remaining gain in mean log-likelihood is below `tol`.
        With 0, EM runs without acceleration for `max_iter` iterations.
    reg_covar : float or "auto", default="auto"
        A number is added to the diagonal of each scale matrix. "auto" applies the prior and the
        variance floor of `GaussianMixture`.
    max_iter : int, default=1000
        The maximum number of EM iterations on all rows.
    n_init : int, default=1
        The number of Gaussian searches, of which the best is kept.
    init_params : {"peel", "kmeans", "k-means++", "random", "random_from_data"}, default="peel"
        The initialization of the search.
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
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (k,)
        The mixing weights. They sum to ``1 - noise_weight_``.
    means_ : ndarray of shape (k, d)
        The locations, which are the means where the degrees of freedom exceed 1.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        The scale matrices, their inverses and the factors of those, in the shapes of
        `GaussianMixture`. With ν > 2 degrees of freedom, a covariance is ν / (ν - 2) times the
        scale matrix.
    degrees_of_freedom_ : ndarray of shape (k,)
        The degrees of freedom of each component.
    mixture_ : Mixture
        The fitted distribution.
    labels_, noise_weight_, converged_, n_iter_, lower_bound_, lower_bounds_, selection_
        As in `GaussianMixture`.
    n_components_, n_features_in_, feature_names_in_, n_samples_seen_, notes_
        As in `GaussianMixture`.

    Examples
    --------
    >>> truth = fastmix.Mixture([0.5, 0.5], [[0, 0], [20, 0]], [1, 1], degrees_of_freedom=3)
    >>> X, _ = truth.sample(4000, random_state=0)
    >>> model = fastmix.StudentMixture("auto", random_state=0).fit(X)
    >>> model.n_components_, model.degrees_of_freedom_.round()
    (2, array([3., 3.]))
    """

    degrees_of_freedom_: Array = declare_parameter(
        "degrees_of_freedom_",
        lambda mixture, _: np.array(mixture.degrees_of_freedom),
        "The degrees of freedom, shape (k,).",
    )

    def __init__(
        self,
        n_components: int | str | Sequence[int] = 1,
        *,
        degrees_of_freedom: float | str = "auto",
        covariance_type: str = "auto",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "peel",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        noise: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_components, self.degrees_of_freedom = n_components, degrees_of_freedom
        self.covariance_type, self.reg_covar, self.noise = covariance_type, reg_covar, noise
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.n_init, self.init_params, self.random_state = n_init, init_params, random_state
        self.verbose, self.verbose_interval, self.n_threads = verbose, verbose_interval, n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If the fit fails, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative weights, as in `GaussianMixture.fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.append(np.linspace(4, 6, 99), 1000)[:, None]
        >>> fastmix.StudentMixture(degrees_of_freedom=3).fit(X).means_.round(1)
        array([[5.]])
        """
        previous = self.mixture_ if self.warm_start and self.__sklearn_is_fitted__() else None
        source = as_source(X if previous is None else self._validate_features(X), sample_weight)
        params = self.get_params() | _ABSENT_PARAMETERS
        settings = build_fit_settings(params, source.n_columns, previous)
        fit_function = partial(fit_student_mixture, self._parse_degrees(), previous)
        state = self._describe_input(X, source)
        if previous is not None:
            retained = "selection_", "feature_names_in_", "_column_labels", "asinh_cofactor_"
            state = {name: vars(self)[name] for name in retained if name in vars(self)} | state
        with self._enter_fit_context(self.verbose, self.verbose_interval):
            rng = create_generator(self.random_state)
            state = self._fit_source(source, settings, state, rng, fit_function)
            return self._set_fitted_state(state | self._compute_labels(state["mixture_"], source))

    def _parse_degrees(self) -> float | None:
        """Return the fixed degrees of freedom, or None for "auto"."""
        if isinstance(value := self.degrees_of_freedom, str) and value == "auto":
            return None
        try:
            return validate_number("degrees_of_freedom", value, MIN_DEGREES_OF_FREEDOM)
        except ValueError:
            raise InputError(
                t"{Parameter('degrees_of_freedom')} must be 'auto' or a finite number of at least "
                t"{MIN_DEGREES_OF_FREEDOM}, not {value!r}."
            ) from None

    def _set_fitted_state(self, state: FittedState) -> Self:
        if state["mixture_"].degrees_of_freedom is None:
            raise ValueError("The mixture_ of a StudentMixture must have degrees_of_freedom.")
        return super()._set_fitted_state(state)

    def _list_missing_parameters(self) -> list[str]:
        has_degrees = "degrees_of_freedom_" in self._get_parameter_arrays().tracked
        return super()._list_missing_parameters() + ([] if has_degrees else ["degrees_of_freedom_"])

    def _replace_parameters(
        self, weights: Array, means: Array, covariance_model: CovarianceModel
    ) -> Mixture:
        name = "degrees_of_freedom_, to match means_,"
        degrees = validate_degrees_of_freedom(name, self.degrees_of_freedom_, len(means))
        gaussian = super()._replace_parameters(weights, means, covariance_model)
        return gaussian.replace_fields(degrees_of_freedom=degrees)

    def _count_free_parameters(self) -> int:
        estimated_count = self.n_components_ if self._parse_degrees() is None else 0
        return super()._count_free_parameters() + estimated_count

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        fields = {"method": "student", "degrees_of_freedom": self.degrees_of_freedom_.tolist()}
        return replace(report, json_fields={**report.json_fields, **fields})
