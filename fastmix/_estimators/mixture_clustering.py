"""The estimator whose clusters are unions of mixture components."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._clustering.cluster_scoring import score_clusters
from fastmix._clustering.dendrogram import cut_linkage, is_valid_linkage, renumber_leaves
from fastmix._clustering.merging import build_merge_tree, choose_sample_size
from fastmix._data.base import Source
from fastmix._data.inputs import as_source
from fastmix._data.sampling import MAX_COMPLETE_SAMPLE_RATIO, draw_search_sample
from fastmix._distributions.scoring import Evaluation, OutputNames
from fastmix._estimators.base import MAX_MATERIALIZED_VALUES, FittedState
from fastmix._estimators.fitted_attributes import FitDimensions, declare_attribute, require_array
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.mixture_estimator import MixtureEstimator
from fastmix._estimators.mixture_settings import (
    MAX_AUTO_COMPONENTS,
    apply_warm_start,
    build_fit_settings,
)
from fastmix._fitting.cluster_density import fit_cluster_density
from fastmix._fitting.pipeline import FitResult
from fastmix._utils.errors import InputError, Parameter
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_integer
lazy from fastmix._reporting.report import FitReport

VERBOSE_INTERVAL = 10  # EM iterations between progress lines


def _is_cluster_count(value: Any, dimensions: FitDimensions) -> bool:
    return isinstance(value, int) and 1 <= value <= dimensions.k


class MixtureClustering(MixtureEstimator):
    """Clustering by merging the components of a Gaussian mixture.

    A mixture describes a skewed, curved or heavy-tailed group with several components. This
    estimator fits the mixture, and then merges the components that no gap in the data separates.
    NaN in the input marks a missing value. Below, k is the number of components.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" selects it.
    covariance_type : {"auto", "full", "tied", "diag", "spherical"}, default="auto"
        The covariance model of the components, as in `GaussianMixture`.
    noise : bool, default=False
        Whether to fit a broad background density too. Its rows get the label -1.
    tol : float or "auto", default="auto"
        The convergence threshold of EM, as in `GaussianMixture`.
    max_iter : int, default=1000
        The maximum number of EM iterations on all rows.
    n_init : int, default=1
        The number of searches for the mixture, of which the best is kept.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    verbose : int, default=0
        If nonzero, print the progress.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row. Absent after a fit of files or Dask collections with more than
        2**23 values; use `predict`.
    n_clusters_ : int
        The number of clusters. They are numbered by decreasing weight.
    cluster_weights_ : ndarray of shape (n_clusters_,)
        The total weight of each cluster's components.
    component_clusters_ : ndarray of shape (k,)
        The cluster of each component.
    linkage_ : ndarray of shape (k - 1, 4)
        The merge tree over the components, in the format of `scipy.cluster.hierarchy.linkage`.
    mixture_ : Mixture
        The fitted density, with its components in order of decreasing weight.
    n_components_ : int
        The number of components, k.

    The other attributes of `GaussianMixture`, such as `means_` and `converged_`, describe
    `mixture_`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = np.r_[rng.gamma(2, size=(2000, 2)), rng.normal(20, 1, (500, 2))]
    >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
    >>> model.n_clusters_, model.n_components_ > 2, np.bincount(model.labels_).tolist()
    (2, True, [2000, 500])
    """

    _sklearn_estimator_type = "clusterer"

    n_clusters_: int = declare_attribute("n_clusters_", _is_cluster_count)
    linkage_: Array = declare_attribute(
        "linkage_", lambda value, dimensions: is_valid_linkage(value, dimensions.k)
    )
    component_clusters_: Array = declare_attribute(
        "component_clusters_", require_array(np.int64, "k")
    )

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        covariance_type: str = "auto",
        noise: bool = False,
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters, self.covariance_type, self.noise = n_clusters, covariance_type, noise
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.random_state, self.verbose, self.n_threads = random_state, verbose, n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture and merge its components. If the fit fails, the estimator is unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> model.cluster_weights_.round(2)
        array([0.67, 0.33])
        """
        is_auto = isinstance(self.n_clusters, str) and self.n_clusters == "auto"
        min_count = (
            1 if is_auto else validate_integer("n_clusters, if not 'auto',", self.n_clusters)
        )
        source, rng = as_source(X, sample_weight), create_generator(self.random_state)
        merge_rng = copy.deepcopy(rng)  # A resumed fit skips the search, and must merge alike.
        with self._enter_fit_context(self.verbose, VERBOSE_INTERVAL):
            data_summary = self._validate_training_data(source, min_count, "n_clusters")
            sample = draw_search_sample(data_summary, choose_sample_size(1), merge_rng)
            counts = range(min_count, max(MAX_AUTO_COMPONENTS, min_count) + 1)
            fit_function = partial(
                fit_cluster_density, allowed_counts=counts, sample=sample, refit_rng=merge_rng
            )
            state = self._fit_density(source, counts, rng, fit_function)
            mixture = state["mixture_"]
            mixture = mixture.select_components(np.argsort(-mixture.weights, kind="stable"))
            size = choose_sample_size(len(mixture.weights))
            if not sample.is_complete and size > MAX_COMPLETE_SAMPLE_RATIO * len(sample.X):
                sample = draw_search_sample(data_summary, size, merge_rng)
            tree = build_merge_tree(mixture, sample, merge_rng)
            cluster_count = tree.cluster_count if is_auto else min_count
            clusters = cut_linkage(tree.linkage, mixture.weights, cluster_count)
            state |= self._describe_input(X, source) | {
                "mixture_": mixture,
                "linkage_": tree.linkage,
                "n_clusters_": cluster_count,
                "component_clusters_": clusters,
            }
            if source.in_memory or source.n_rows * source.n_columns <= MAX_MATERIALIZED_VALUES:
                (state["labels_"],) = score_clusters(mixture, clusters, source, ("labels",))
        return self._set_fitted_state(state)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit the model and return the cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Nonnegative frequency weights: a weight of w counts as w copies of its row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The result of `predict`.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, random_state=0)
        >>> np.unique(fastmix.MixtureClustering(2, random_state=0).fit_predict(X)).tolist()
        [0, 1]
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def predict(self, X: Any) -> Array:
        """Return the most probable cluster of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Cluster indices, or -1 for the background.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> model.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        return self._score_clusters(X, ("labels",))[0]

    def predict_components(self, X: Any) -> Array:
        """Return the most probable component of each row, among those of its predicted cluster.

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
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> model.component_clusters_[model.predict_components([[1.0], [8.0]])].tolist()
        [0, 1]
        """
        return self._score_clusters(X, ("components",))[0]

    def predict_proba(self, X: Any) -> Array:
        """Compute the posterior probability of each cluster: the sum over its components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters_)
            Each row sums to 1 minus the posterior probability of the background.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> model.predict_proba([[1.0], [8.0]]).round(2)
        array([[1., 0.],
               [0., 1.]])
        """
        return self._score_clusters(X, ("posterior",))[0]

    def evaluate(self, X: Any) -> Evaluation:
        """Compute each row's cluster, its posterior probability and the log-density.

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
            The log-density under the whole mixture.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> labels, confidence, log_density = model.evaluate([[1.0], [8.0]])
        >>> labels.tolist(), confidence.round(2).tolist()
        ([0, 1], [1.0, 1.0])
        """
        return Evaluation(*self._score_clusters(X, Evaluation._fields))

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
            The cluster of each row, or -1 for the background.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> rows, labels = model.sample(5)
        >>> rows.shape, labels.shape
        ((5, 1), (5,))
        """
        rows, components = super().sample(n_samples)
        return rows, np.where(components < 0, -1, self.component_clusters_[components])

    def cut_tree(self, n_clusters: int) -> Array:
        """Return the cluster of each component for another number of clusters, without a refit.

        Parameters
        ----------
        n_clusters : int
            The number of clusters, from 1 to `n_components_`.

        Returns
        -------
        ndarray of shape (n_components_,)
            Cluster indices, by decreasing weight. Index it with the result of `predict_components`
            to label rows.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal([0, 0, 9], 1, (100, 3)).reshape(-1, 1)
        >>> model = fastmix.MixtureClustering(random_state=0).fit(X)
        >>> model.cut_tree(1).tolist()
        [0, 0]
        """
        if validate_integer("n_clusters", n_clusters) > self.n_components_:
            raise InputError(
                t"{Parameter('n_clusters', n_clusters)} exceeds n_components_="
                t"{self.n_components_}. Fit again with that number of clusters."
            )
        return cut_linkage(self.linkage_, self.mixture_.weights, n_clusters)

    @property
    def cluster_weights_(self) -> Array:
        """The total weight of each cluster's components, shape (n_clusters_,)."""
        return np.bincount(self.component_clusters_, self.mixture_.weights)

    def _resume_from(self, density: GaussianMixture) -> None:
        """Make the next `fit` continue the EM of `density`, the snapshot of a progress event."""
        self._interrupted_density = density

    def _fit_density(
        self,
        source: Source,
        component_counts: range,
        rng: np.random.Generator,
        fit_function: Callable[..., FitResult],
    ) -> FittedState:
        """Return the fitted state of a `GaussianMixture`, which the progress events also carry."""
        names = "covariance_type", "noise", "tol", "max_iter", "n_init", "n_threads"
        density = GaussianMixture(component_counts, **{name: getattr(self, name) for name in names})
        settings = build_fit_settings(density.get_params(), source.n_columns)
        state = density._describe_input(source, source)
        if interrupted := vars(self).pop("_interrupted_density", None):
            state["selection_"] = interrupted.selection_
            settings = replace(
                apply_warm_start(settings, interrupted.mixture_, source.n_columns),
                previous_log_likelihood=interrupted.lower_bound_,
                calibrates_tails=not settings.is_plain_em,
            )
        return density._fit_source(source, settings, state, rng, fit_function)

    def _renumber_state(self, state: FittedState, order: Array | None) -> FittedState:
        if order is None:
            raise ValueError(
                "The parameters of a MixtureClustering can be reordered but not changed, because "
                "its merge tree depends on them. Use a GaussianMixture for other values."
            )
        return state | {
            "linkage_": renumber_leaves(state["linkage_"], order),
            "component_clusters_": state["component_clusters_"][order],
        }

    def _score_clusters(self, X: Any, requested_outputs: OutputNames) -> list[Array]:
        source = as_source(self._validate_features(X))
        with self._limit_threads():
            return score_clusters(
                self.mixture_, self.component_clusters_, source, requested_outputs
            )

    def _import_state(self, stored_state: dict[str, Any]) -> Self:
        super()._import_state(stored_state)
        if not np.array_equal(np.unique(self.component_clusters_), np.arange(self.n_clusters_)):
            raise ValueError("component_clusters_ does not agree with n_clusters_")
        return self

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        json_fields = {
            "n_clusters": self.n_clusters_,
            "component_clusters": self.component_clusters_.tolist(),
        }
        return replace(
            report,
            component_clusters=self.component_clusters_,
            linkage=self.linkage_,
            label_noun="cluster",
            json_fields={**report.json_fields, **json_fields},
        )
