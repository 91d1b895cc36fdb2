"""The k-means estimator, which implements section 4 of the paper."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._clustering.kmeans import find_initial_centers
from fastmix._clustering.lloyd import KMeansResult, LloydSolver
from fastmix._clustering.partition import assign_block, compute_inertia, convert_to_points
from fastmix._clustering.sparse_source import SparseSource, is_sparse
from fastmix._compute.distances import compute_squared_distances
from fastmix._compute.sparse import compute_sparse_distances
from fastmix._data.array import ArraySource
from fastmix._data.base import Block, Source
from fastmix._data.inputs import (
    as_source,
    concatenate_block_results,
    iterate_blocks,
    materialize_rows,
    split_into_blocks,
)
from fastmix._data.sampling import draw_sample
from fastmix._data.validation import FLOAT32_SQUARES_RANGE, DataSummary, validate_source
from fastmix._distributions.covariance import SphericalCovariance
from fastmix._distributions.mixture import Mixture
from fastmix._estimators.assignable_parameters import match_rows
from fastmix._estimators.base import MAX_MATERIALIZED_VALUES, Estimator, FittedState
from fastmix._estimators.exceptions import emit_warning
from fastmix._estimators.fitted_attributes import declare_attribute, require_array, require_type
from fastmix._utils.errors import DATA, Message, Parameter
from fastmix._utils.limits import check_memory, check_size_limits
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import (
    validate_boolean,
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_number,
)
lazy from fastmix._io.messages import format_count
lazy from fastmix._reporting.report import FitReport

# A table in memory up to this size is converted once, instead of by blocks in every iteration.
MAX_CONVERTED_VALUES = 1 << 25
CENTER_COPY_COUNT = 10  # The most (k, d) float64 arrays that a fit holds at once
RANDOM_INIT_COUNT = 10  # The value of n_init="auto" for a random or callable `init`


class KMeans(Estimator):
    """K-means clustering by k-means++ seeding, local search, swap moves and Lloyd's algorithm.

    This is the hard-assignment fit of k spherical Gaussians with equal variance. It accepts every
    parameter of ``sklearn.cluster.KMeans``. Below, k is `n_clusters` and d the number of features.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random"}, array-like of shape (k, d) or callable, default="k-means++"
        The initial centers. "k-means++" includes local search and swap moves; with any other
        value the fit is plain Lloyd's algorithm. A callable is called as
        ``init(X, k, random_state=...)`` and returns the centers.
    n_init : int or "auto", default="auto"
        The number of runs, of which the one with the lowest inertia is kept. "auto" means 10 for
        a random or callable `init`, and 1 otherwise. An array `init` always runs once.
    max_iter : int, default=300
        The maximum number of iterations each time that Lloyd's algorithm runs.
    tol : float, default=1e-4
        The convergence threshold on the squared shift of the centers, relative to the mean
        variance of the features.
    verbose : int, default=0
        If nonzero, print the progress.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    copy_x : bool, default=True
        Accepted for compatibility with scikit-learn. X is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for compatibility with scikit-learn. Both values run the same code.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (k, d)
        The centers. Assigning or editing them takes effect in every method and in `mixture_`.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row. Absent after a fit of files or Dask collections with more than
        2**23 values; use `predict`.
    inertia_ : float
        The weighted sum of squared distances to the nearest centers.
    n_iter_ : int
        The number of Lloyd iterations.
    variance_ : float
        The shared spherical variance, ``inertia_ / (n_samples * d)``.
    log_likelihood_ : float
        The total log-likelihood, with each row assigned to its center.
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
    >>> model = fastmix.KMeans(2, random_state=0).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> np.sort(model.cluster_centers_[:, 0]), model.inertia_
    (array([ 1., 11.]), 4.0)
    """

    _allows_sparse_input = True
    _transient_attributes = ("_has_assigned_centers",)
    _has_assigned_centers = False

    cluster_centers_: Array = declare_attribute(
        "cluster_centers_", require_array(np.float64, "k", "d")
    )
    labels_: Array = declare_attribute("labels_", require_array(np.int64, "n"), optional=True)
    inertia_: float = declare_attribute("inertia_", require_type(float))
    n_iter_: int = declare_attribute("n_iter_", require_type(int))
    variance_: float = declare_attribute("variance_", require_type(float))
    log_likelihood_: float = declare_attribute("log_likelihood_", require_type(float))

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm
        self.n_threads = n_threads

    @property
    def mixture_(self) -> Mixture:
        """The spherical Gaussians around `cluster_centers_`."""
        self._check_fitted()
        return vars(self)["mixture_"]

    @mixture_.setter
    def mixture_(self, mixture: Mixture) -> None:
        vars(self)["mixture_"] = mixture

    @property
    def n_components_(self) -> int:  # type: ignore[override]
        """The number of components, k."""
        return len(self.mixture_.weights)

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Compute the cluster centers. If the fit fails, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        self

        Examples
        --------
        >>> fastmix.KMeans(1).fit([[0.0], [4.0]], sample_weight=[3, 1]).cluster_centers_
        array([[1.]])
        """
        k = validate_integer("n_clusters", self.n_clusters)
        max_iter = validate_integer("max_iter", self.max_iter)
        tol = validate_number("tol", self.tol)
        validate_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        validate_boolean("copy_x", self.copy_x)
        if self.algorithm == "elkan" and k == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster."
            emit_warning(f"{message} Using 'lloyd' instead.", RuntimeWarning)
        source = (SparseSource if is_sparse(X) else as_source)(X, sample_weight)
        rng, input_state = create_generator(self.random_state), self._describe_input(X, source)
        initialize_centers, run_count = self._create_initializer(k, source.n_columns, max_iter, rng)

        def run_lloyd(summary: DataSummary) -> KMeansResult:
            solver = LloydSolver(summary.source, k)
            return solver.run(initialize_centers(summary, solver), max_iter, tol)

        with self._enter_fit_context(self.verbose):
            summary = self._prepare_training(source, k)
            results = (run_lloyd(summary) for _ in range(run_count))
            best_result = min(results, key=lambda result: result.inertia)
        notes = []
        if (nonempty_count := np.count_nonzero(best_result.cluster_weights)) < k:
            cause = "the data has too few distinct rows"
            notes = [f"Only {nonempty_count} of {k} clusters have rows; {cause}"]
            # Programs filter this warning by scikit-learn's wording.
            emit_warning(
                Message(
                    t"Number of distinct clusters ({nonempty_count}) found smaller than "
                    t"{Parameter('n_clusters')} ({k}). Possibly due to duplicate points in {DATA}."
                )
            )
        return self._set_fitted_state({**input_state, **_build_state(best_result), "notes_": notes})

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """Compute the cluster centers and return the cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The index of the nearest center.

        Examples
        --------
        >>> fastmix.KMeans(2, init=[[0], [9]]).fit_predict([[0.0], [2.0], [10.0]]).tolist()
        [0, 0, 1]
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """Compute the cluster centers and return the distance from each row to each center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        ndarray or data frame of shape (n_samples, n_clusters)
            The result of `transform`.

        Examples
        --------
        >>> fastmix.KMeans(1).fit_transform([[0.0], [4.0]]).tolist()
        [[2.0], [2.0]]
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """Return the nearest center of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into `cluster_centers_`.

        Examples
        --------
        >>> model = fastmix.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0], [12.0]])
        >>> model.predict([[3.0], [8.0]]).tolist()
        [0, 1]
        """
        with self._limit_threads():
            source, centers = self._prepare_scoring(X)
            return concatenate_block_results(source, partial(_compute_block_labels, centers))

    def transform(self, X: Any) -> Any:
        """Compute the Euclidean distance from each row to each center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.

        Returns
        -------
        ndarray or data frame of shape (n_samples, n_clusters)
            The distances, in the container that `set_output` selects.

        Examples
        --------
        >>> model = fastmix.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0], [12.0]])
        >>> model.transform([[3.0]])
        array([[2., 8.]])
        """
        with self._limit_threads():
            source, centers = self._prepare_scoring(X)
            if source.dtype == np.float32:  # Each block is copied, so bound its size.
                source = split_into_blocks(source)
            distances = concatenate_block_results(
                source, partial(_compute_block_distances, centers)
            )
            if is_sparse(X) and X.dtype == np.float32:
                distances = distances.astype(np.float32)
        container = self._get_output_container()
        if container == "default":
            return distances
        column_names = self.get_feature_names_out()
        frame_class = import_module(container).DataFrame
        if container == "polars":
            return frame_class(distances, column_names.tolist(), orient="row")
        index = X.index if hasattr(X, "iloc") else None
        return frame_class(distances, index, column_names, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the negative inertia of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a SciPy sparse matrix, a data frame, a Dask collection or the
            result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        float
            Minus the weighted sum of squared distances to the nearest centers.

        Examples
        --------
        >>> model = fastmix.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0], [12.0]])
        >>> round(model.score([[3.0], [8.0]]), 2)
        -13.0
        """
        with self._limit_threads():
            source, centers = self._prepare_scoring(X, sample_weight)
            return -compute_inertia(source, centers)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the column names of the output of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Only checked against `feature_names_in_` and `n_features_in_`.

        Returns
        -------
        ndarray of str objects, of shape (n_clusters,)
            The lowercase class name followed by the index of each center.

        Examples
        --------
        >>> model = fastmix.KMeans(2, init=[[0], [9]]).fit([[0.0], [2.0], [10.0], [12.0]])
        >>> model.get_feature_names_out().tolist()
        ['kmeans0', 'kmeans1']
        """
        self._check_fitted()
        if input_features is not None:
            names = np.asarray(input_features, dtype=object)
            if not np.array_equal(getattr(self, "feature_names_in_", names), names):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(names) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(names)}."
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{j}" for j in range(len(self.cluster_centers_))], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Select the container that `transform` and `fit_transform` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            "default" is an ndarray. None leaves the setting unchanged.

        Returns
        -------
        self

        Examples
        --------
        >>> fastmix.KMeans(1).set_output(transform="pandas").fit_transform([[0.0], [4.0]])
           kmeans0
        0      2.0
        1      2.0
        """
        if transform is not None:
            validate_choice("transform", transform, ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this attribute.
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "cluster_centers_" in vars(self)

    def _check_fitted(self) -> None:
        centers, mixture = vars(self).get("cluster_centers_"), vars(self).get("mixture_")
        is_converted = type(centers) is np.ndarray and centers.dtype == np.float64
        if centers is None:
            super()._check_fitted()
        elif not (is_converted and mixture and np.array_equal(centers, mixture.means)):
            state = _replace_centers(super()._get_fitted_state(), centers)
            if is_converted:  # The program may go on to edit its array in place.
                state["cluster_centers_"] = centers
            self._set_fitted_state(state)._has_assigned_centers = True

    def _get_fitted_state(self) -> FittedState:
        if self.__sklearn_is_fitted__():
            self._check_fitted()
        return super()._get_fitted_state()

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        return replace(
            report,
            label_noun="cluster",
            training_labels=None if self._has_assigned_centers else report.training_labels,
            description=[
                f"Lloyd's algorithm ran for {format_count(self.n_iter_, 'iteration')}.",
                f"Inertia: {self.inertia_:.6g}. Shared spherical variance: {self.variance_:.6g}.",
            ],
            json_fields={
                "method": "kmeans",
                "n_iter": self.n_iter_,
                "inertia": self.inertia_,
                "variance": self.variance_,
            },
        )

    def _get_output_container(self) -> str:
        sklearn = sys.modules.get("sklearn")
        default = sklearn.get_config()["transform_output"] if sklearn else "default"
        return vars(self).get("_sklearn_output_config", {}).get("transform", default)

    def _create_initializer(
        self, k: int, d: int, max_iter: int, rng: np.random.Generator
    ) -> tuple[Callable[[DataSummary, LloydSolver], Array], int]:
        """Return a function that produces initial centers, and the number of runs."""
        init, is_auto = self.init, isinstance(self.n_init, str) and self.n_init == "auto"
        n_init = None if is_auto else validate_integer("n_init, if not 'auto',", self.n_init)

        def call_init(
            function: Callable[..., Array], summary: DataSummary, _: LloydSolver
        ) -> Array:
            random_state = np.random.RandomState(rng.integers(1 << 32))
            source = summary.source
            is_one_matrix = isinstance(source, SparseSource)
            rows = next(iterate_blocks(source)).X if is_one_matrix else materialize_rows(source)[0]
            centers = function(rows, k, random_state=random_state)
            return validate_finite_array("init", centers, (k, d))

        def draw_random_rows(summary: DataSummary, _: LloydSolver) -> Array:
            return convert_to_points(draw_sample(summary, k, rng)[1])

        if callable(init):
            return partial(call_init, init), n_init or RANDOM_INIT_COUNT
        if not isinstance(init, str):
            centers = validate_finite_array("init", init, (k, d))
            if n_init not in (None, 1):
                emit_warning(
                    "Explicit initial center position passed: performing only one init in "
                    f"{type(self).__name__} instead of n_init={n_init}.",
                    RuntimeWarning,
                )
            return lambda *_: centers, 1
        validate_choice("init", init, ("k-means++", "random"))
        if init == "random":
            return draw_random_rows, n_init or RANDOM_INIT_COUNT
        return partial(find_initial_centers, max_iter=max_iter, rng=rng), n_init or 1

    def _prepare_training(self, source: Source, k: int) -> DataSummary:
        """Validate `source`, and replace it by one array if that is small enough."""
        check_size_limits(k, source.n_columns)
        check_memory(CENTER_COPY_COUNT * 8 * k * source.n_columns, f"Fitting {k} centers")
        if isinstance(source, SparseSource):
            magnitudes = source.create_magnitude_source()
            return self._validate_training_data(magnitudes, k, "n_clusters")._replace(source=source)
        summary = self._validate_training_data(source, k, "n_clusters")
        max_size = MAX_CONVERTED_VALUES if source.in_memory else MAX_MATERIALIZED_VALUES
        if source.n_rows * source.n_columns > max_size:
            return summary
        array_source = ArraySource(*materialize_rows(summary.source))
        return summary._replace(source=array_source, block_weights={0: summary.total_weight})

    def _prepare_scoring(
        self, X: Any, sample_weight: ArrayLike | None = None
    ) -> tuple[Source, Array]:
        """Return validated rows and centers. The rows' dtype can hold their squared distances."""
        if is_sparse(X):
            self._validate_features(sparse_source := SparseSource(X, sample_weight))
            return sparse_source, self.cluster_centers_
        source = as_source(self._validate_features(X), sample_weight)
        centers = self.cluster_centers_
        if source.dtype == np.float32 and np.vdot(centers, centers) > FLOAT32_SQUARES_RANGE[1]:
            source = split_into_blocks(source, np.float64)
        return validate_source(source, allow_missing=False).source, centers


def _build_state(result: KMeansResult) -> FittedState:
    """Return the fitted attributes, by equation (27) as corrected: variance = inertia / (n d)."""
    d, n = result.centers.shape[1], result.cluster_weights.sum()
    variance = float(result.inertia / (n * d))
    log_variance = math.log(variance) if variance else -math.inf
    # If every row is a center, the likelihood is unbounded, but a mixture needs a variance > 0.
    positive_variance = variance or max(1e-12 * float(result.centers.var(axis=0).mean()), 1e-24)
    state = {
        "cluster_centers_": result.centers,
        "inertia_": float(result.inertia),
        "n_iter_": result.iteration_count,
        "variance_": variance,
        "log_likelihood_": float(-n * d / 2 * (log_variance + math.log(2 * math.pi) + 1)),
        "mixture_": _create_mixture(result.cluster_weights, result.centers, positive_variance),
    }
    return state if result.labels is None else {**state, "labels_": result.labels}


def _replace_centers(state: FittedState, assigned_centers: Any) -> FittedState:
    """Return `state` with these centers. A center that was only reordered keeps its weight."""
    shape = None, state.get("n_features_in_")
    centers = validate_finite_array("cluster_centers_", assigned_centers, shape)
    (k, d), weights, variance = centers.shape, np.ones(len(centers)), 1.0
    if (mixture := state.get("mixture_")) is not None:
        variance = mixture.covariance_model.variances[0]
        indices = match_rows(centers, mixture.means)
        if indices is not None and mixture.weights[indices].any():
            weights = mixture.weights[indices]
        elif k == len(mixture.weights):
            weights = mixture.weights
        if k != len(mixture.weights):
            state.pop("labels_", None)
    without_rows = {"n_samples_seen_": 0, "n_iter_": 0, "inertia_": 0.0, "log_likelihood_": 0.0}
    return {
        **without_rows,
        "n_features_in_": d,
        "variance_": variance,
        "notes_": [],
        **state,
        "cluster_centers_": centers,
        "mixture_": _create_mixture(weights, centers, variance),
    }


def _create_mixture(cluster_weights: Array, centers: Array, variance: float) -> Mixture:
    k, d = centers.shape
    covariance_model = SphericalCovariance(np.full(k, variance), np.ones(d))
    weights = cluster_weights / cluster_weights.sum()
    return Mixture.from_trusted_parameters(weights, centers.copy(), covariance_model)


def _compute_block_labels(centers: Array, block: Block) -> Array:
    return assign_block(centers, block)[0].labels


def _compute_block_distances(centers: Array, block: Block) -> Array:
    X = block.X
    if X.dtype == np.float32:  # Far from the origin, rounding to float32 would move the centers.
        origin = centers.mean(axis=0).astype(X.dtype)
        X, centers = X - origin, (centers - origin).astype(X.dtype)
    compute = compute_sparse_distances if is_sparse(X) else compute_squared_distances
    squared_distances = compute(X, np.ascontiguousarray(centers))
    return np.sqrt(squared_distances, out=squared_distances)
