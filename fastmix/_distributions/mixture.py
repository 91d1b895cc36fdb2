"""A mixture of Gaussian or Student-t components as an immutable distribution."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._compute.scorer import Scorer
from fastmix._data.base import Source, compute_block_spans
from fastmix._data.inputs import as_source
from fastmix._distributions.conditioning import (
    combine_moments,
    compute_regressions,
    scale_covariances,
)
from fastmix._distributions.covariance import (
    CovarianceModel,
    DiagonalCovariance,
    MixedCovariance,
    decode_covariance_model,
)
from fastmix._distributions.patterns import group_rows_by_pattern
from fastmix._distributions.quantiles import UnivariateMixture
from fastmix._distributions.sampling import draw_rows
from fastmix._distributions.scoring import Evaluation, OutputNames, SmallBatchScorer, score_source
from fastmix._distributions.separation import (
    Separation,
    compute_separation,
    estimate_student_separation,
)
from fastmix._distributions.student import compute_conditional_inflation, compute_variance_ratios
from fastmix._distributions.tail_probability import TailTables
from fastmix._distributions.validation import (
    resolve_columns,
    validate_background,
    validate_covariances,
    validate_degrees_of_freedom,
    validate_feature_names,
    validate_given_rows,
    validate_weights,
)
from fastmix._runtime import threads
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import (
    convert_to_float_array,
    validate_finite_array,
    validate_integer,
    validate_thread_count,
)

# Keeps the Gaussians' weights positive where the background's posterior rounds to 1.
MIN_CONDITIONAL_WEIGHT = 1e-300
REGRESSION_COPY_COUNT = 16  # Shortens the blocks of a regression, so that they stay in cache.

_FIELD_NAMES = (
    "weights",
    "means",
    "covariance_model",
    "background",
    "degrees_of_freedom",
    "feature_names",
)


class Background(NamedTuple):
    """The noise part of a mixture: broad axis-aligned Gaussians (layers) with a common center.

    Attributes
    ----------
    weights : ndarray of shape (n_layers,)
        The weight of each layer. These and the weights of the mixture sum to 1.
    center : ndarray of shape (d,)
        The mean of every layer.
    variances : ndarray of shape (n_layers, d)
        The variance of each layer in each column.

    Examples
    --------
    >>> background = fastmix.Background([0.1], [0.0], [[100.0]])
    >>> fastmix.Mixture([0.9], [[0.0]], [1.0], background).predict([[0.5], [20.0]])
    array([ 0, -1])
    """

    weights: Array
    center: Array
    variances: Array


class Mixture:
    """An immutable mixture of k Gaussian or Student-t components, with an optional background.

    The methods accept arrays, data frames, Dask collections and the result of `fastmix.read`.
    If both the mixture and the input have column names, the names must agree; otherwise columns
    are matched by position. NaN marks a missing value, which is marginalized out.

    Parameters
    ----------
    weights : array-like of shape (k,)
        Non-negative component weights. These and the background's weights sum to 1.
    means : array-like of shape (k, d)
        The component means.
    covariances : array-like of shape (k, d, d), (k, d) or (k,)
        Full matrices, diagonal variances or spherical variances. Repeat a shared matrix k times.
        For Student-t components, these are the scale matrices.
    background : Background, optional
        The distribution of the rows that belong to no component.
    degrees_of_freedom : float or array-like of shape (k,), optional
        If given, the components are Student-t distributions. At least 0.1.
    feature_names : sequence of str, optional
        The name of each column. A fitted estimator's `mixture_` has its `feature_names_in_`.

    Attributes
    ----------
    weights : ndarray of shape (k,)
    means : ndarray of shape (k, d)
    covariances : ndarray of shape (k, d, d)
    background : Background or None
    degrees_of_freedom : ndarray of shape (k,) or None
    feature_names : tuple of str or None

    Examples
    --------
    >>> mixture = fastmix.Mixture([0.5, 0.5], [[0, 0], [6, 6]], [1, 1])
    >>> mixture
    <Mixture of 2 Gaussians in 2 dimensions>
    >>> mixture.predict([[1, 0], [5, np.nan]])
    array([0, 1])
    """

    weights: Array
    means: Array
    covariance_model: CovarianceModel
    background: Background | None
    degrees_of_freedom: Array | None
    feature_names: tuple[str, ...] | None

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike | CovarianceModel,
        background: Background | None = None,
        *,
        degrees_of_freedom: ArrayLike | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        means = validate_finite_array("means", means, (None, None))
        k, d = means.shape
        if background is not None:
            background = Background(*validate_background(background, d))
        background_weight = 0.0 if background is None else background.weights.sum()
        weights = validate_weights("weights", weights, k, 1 - background_weight)
        covariance_model = validate_covariances(covariances, k, d)
        names = validate_feature_names(feature_names, d)
        degrees = None
        if degrees_of_freedom is not None:
            degrees = validate_degrees_of_freedom("degrees_of_freedom", degrees_of_freedom, k)
        self._set_parameters(weights, means, covariance_model, background, degrees, names)

    @classmethod
    def from_trusted_parameters(
        cls,
        weights: Array,
        means: Array,
        covariance_model: CovarianceModel,
        background: Background | None = None,
        degrees_of_freedom: Array | None = None,
    ) -> Self:
        """Build a mixture without validating or copying its parameters. For internal use.

        Parameters
        ----------
        weights : ndarray of shape (k,)
        means : ndarray of shape (k, d)
        covariance_model : CovarianceModel
        background : Background, optional
        degrees_of_freedom : ndarray of shape (k,), optional
            All must be valid, and must not be modified afterwards.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> original = fastmix.Mixture([1], [[0]], [1])
        >>> fastmix.Mixture.from_trusted_parameters(
        ...     original.weights, original.means + 2, original.covariance_model
        ... ).means
        array([[2.]])
        """
        mixture = cls.__new__(cls)
        mixture._set_parameters(weights, means, covariance_model, background, degrees_of_freedom)
        return mixture

    def _set_parameters(
        self,
        weights: Array,
        means: Array,
        covariance_model: CovarianceModel,
        background: Background | None,
        degrees_of_freedom: Array | None,
        feature_names: tuple[str, ...] | None = None,
    ) -> None:
        for array in weights, means, degrees_of_freedom, *(background or ()):
            if array is not None:
                array.setflags(write=False)
        values = weights, means, covariance_model, background, degrees_of_freedom, feature_names
        vars(self).update(zip(_FIELD_NAMES, values, strict=True))

    def replace_fields(self, **fields: Any) -> Self:
        """Return a mixture with these attributes replaced, without validation. Internal.

        Examples
        --------
        >>> fastmix.Mixture([1], [[0]], [1]).replace_fields(means=np.array([[2.0]])).means
        array([[2.]])
        """
        mixture = type(self).__new__(type(self))
        mixture._set_parameters(**{name: getattr(self, name) for name in _FIELD_NAMES} | fields)
        return mixture

    def with_feature_names(self, feature_names: Sequence[str] | Array | None) -> Self:
        """Return the same distribution with other column names.

        Parameters
        ----------
        feature_names : sequence of str or None
            The name of each column. With None, columns are matched by position.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> fastmix.Mixture([1], [[1, 2]], [1]).with_feature_names(["x", "y"]).marginal(["y"]).means
        array([[2.]])
        """
        names = validate_feature_names(feature_names, self.means.shape[1])
        return self if names == self.feature_names else self.replace_fields(feature_names=names)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name!r}: a Mixture is immutable. Construct a new one.")

    def __getstate__(self) -> dict[str, Any]:
        # Only built-in containers and arrays, so that a pickle names no private class.
        return {
            "weights": self.weights,
            "means": self.means,
            "covariances": self.covariance_model.encode_fields(),
            "background": None if self.background is None else tuple(self.background),
            "degrees_of_freedom": self.degrees_of_freedom,
            "feature_names": self.feature_names,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        covariance_model = decode_covariance_model(state["covariances"], state["means"].shape[1])
        background = None if state["background"] is None else Background(*state["background"])
        self._set_parameters(
            state["weights"],
            state["means"],
            covariance_model,
            background,
            state["degrees_of_freedom"],
            state["feature_names"],
        )

    def __repr__(self) -> str:
        k, d = self.means.shape
        suffix = " with a background" if self.background else ""
        family = "Gaussians" if self.degrees_of_freedom is None else "Student-t components"
        return f"<Mixture of {k} {family} in {d} dimensions{suffix}>"

    @property
    def covariances(self) -> Array:
        """The covariance or scale matrices, shape (k, d, d). Each access builds a new array."""
        return np.array(self.covariance_model.to_dense())

    def logpdf(self, X: Any) -> Array:
        """Compute the log-density of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> fastmix.Mixture([1], [[0]], [1]).logpdf([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        return self.score_rows(X, ("log_density",))[0]

    def posterior(self, X: Any) -> Array:
        """Compute the posterior probability of each component for each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, k)

        Examples
        --------
        >>> fastmix.Mixture([0.5, 0.5], [[0], [2]], [1, 1]).posterior([[0], [1]]).round(2)
        array([[0.88, 0.12],
               [0.5 , 0.5 ]])
        """
        return self.score_rows(X, ("posterior",))[0]

    def predict(self, X: Any) -> Array:
        """Find the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
            Component indices, or -1 for the background.

        Examples
        --------
        >>> fastmix.Mixture([0.5, 0.5], [[0], [2]], [1, 1]).predict([[0], [3]])
        array([0, 1])
        """
        return self.score_rows(X, ("labels",))[0]

    def evaluate(self, X: Any) -> Evaluation:
        """Compute the label, confidence and log-density of each row in one pass.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        Evaluation
            A named tuple of `labels`, `confidence` (the label's posterior probability) and
            `log_density`, each of shape (n,).

        Examples
        --------
        >>> evaluation = fastmix.Mixture([0.5, 0.5], [[0], [2]], [1, 1]).evaluate([[0]])
        >>> evaluation.labels, evaluation.confidence.round(2)
        (array([0]), array([0.88]))
        """
        return Evaluation(*self.score_rows(X, Evaluation._fields))

    def impute(self, X: Any) -> Array:
        """Replace each missing value by its conditional mean, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n, d)
            A completed copy of `X`.

        Examples
        --------
        >>> fastmix.Mixture([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]]).impute([[1, np.nan]])
        array([[1. , 0.8]])
        """
        return self.score_rows(X, ("imputed",))[0]

    def tail_probability(self, X: Any) -> Array:
        """Estimate the probability that a draw from the components has a lower density than a row.

        The result is uniformly distributed for rows that are drawn from the components, so small
        values identify outliers. It is interpolated in a table of fixed draws, and is accurate to
        a few percent for complete rows.

        Parameters
        ----------
        X : array-like of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> fastmix.Mixture([1], [[0]], [1]).tail_probability([[1.0], [1.96]]).round(2)
        array([0.32, 0.05])
        """
        source = self._validate_input(X)
        return self._tail_tables.compute_probabilities(source)

    def cdf(self, x: ArrayLike) -> Array:
        """Compute the cumulative distribution function of a mixture of one column.

        Parameters
        ----------
        x : array-like
            The values. NaN gives NaN.

        Returns
        -------
        ndarray
            The probability of a draw of at most each value, in the shape of `x`.

        Examples
        --------
        >>> fastmix.Mixture([0.5, 0.5], [[0], [10]], [1, 1]).cdf([0, 5, 10]).round(3)
        array([0.25, 0.5 , 0.75])
        """
        return self._to_univariate("cdf").compute_cdf(convert_to_float_array("x", x))[()]

    def ppf(self, q: ArrayLike) -> Array:
        """Compute the quantiles of a mixture of one column. This is the inverse of `cdf`.

        Parameters
        ----------
        q : array-like
            Probabilities from 0 to 1. NaN gives NaN.

        Returns
        -------
        ndarray
            The quantiles, in the shape of `q`.

        Examples
        --------
        >>> fastmix.Mixture([0.5, 0.5], [[1], [11]], [1, 1]).ppf([0.25, 0.75, 1]).round(3)
        array([ 1., 11., inf])
        """
        probabilities = convert_to_float_array("q", q)
        for value in probabilities[(probabilities < 0) | (probabilities > 1)][:1]:
            raise ValueError(f"q must hold probabilities from 0 to 1, not {value:g}.")
        return self._to_univariate("ppf").compute_quantiles(probabilities)[()]

    def separation(self) -> Separation:
        """Measure how well the components are separated, assuming that this model is true.

        Returns
        -------
        Separation
            A named tuple of `median_radii` (k,), `sigma_max` (k,), the paper's separation
            parameter `t`, the Bhattacharyya coefficients `overlap` (k, k), and `error_bound`,
            an upper bound on the expected fraction of wrong labels.

        Examples
        --------
        >>> round(fastmix.Mixture([0.5, 0.5], [[0], [4]], [1, 1]).separation().error_bound, 3)
        0.068
        """
        if self.degrees_of_freedom is None:
            return compute_separation(self.weights, self.means, self.covariance_model)
        with threads.limit_threads(None):
            components = self.replace_fields(background=None).scorer
            return estimate_student_separation(components, self.covariance_model)

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Draw independent rows.

        Parameters
        ----------
        n : int, default=1
            The number of rows.
        random_state : int, Generator or RandomState, optional
            The seed or source of random numbers.

        Returns
        -------
        X : ndarray of shape (n, d)
        labels : ndarray of shape (n,)
            The component of each row, or -1 for the background.

        Examples
        --------
        >>> X, labels = fastmix.Mixture([1], [[0, 0]], [1]).sample(5, random_state=0)
        >>> X.shape, labels.shape
        ((5, 2), (5,))
        """
        validate_integer("The number of rows to draw", n)
        rng, scorer = create_generator(random_state), self.scorer
        labels = rng.choice(len(scorer.weights), n, p=scorer.weights / scorer.weights.sum())
        X = np.empty((n, self.means.shape[1]))
        for span in compute_block_spans(*X.shape):
            draw_rows(scorer, labels[span], rng, X[span])
        return X, np.where(labels < len(self.weights), labels, -1)

    def marginal(self, columns: Sequence[int | str] | Array) -> Mixture:
        """Return the marginal distribution of some columns.

        Parameters
        ----------
        columns : sequence of int or str
            Distinct column indices or names, in the order of the result's columns.

        Returns
        -------
        Mixture

        Examples
        --------
        >>> fastmix.Mixture([1], [[1, 2, 3]], [1]).marginal([2, 0]).means
        array([[3., 1.]])
        """
        indices = resolve_columns(columns, self.means.shape[1], self.feature_names)
        background, names = self.background, self.feature_names
        if background is not None:
            weights, center, variances = background
            background = Background(weights, center[indices], variances[:, indices])
        return self.replace_fields(
            means=self.means[:, indices],
            covariance_model=self.covariance_model.select_columns(indices),
            background=background,
            feature_names=names and tuple(names[index] for index in indices),
        )

    def conditional(self, given: Mapping[Any, float]) -> Mixture:
        """Return the distribution of the other columns, given the values of some.

        Parameters
        ----------
        given : mapping of int or str to float
            The observed values, by column index or name.

        Returns
        -------
        Mixture
            Its columns are the remaining ones, in their original order.

        Examples
        --------
        >>> joint = fastmix.Mixture([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]])
        >>> conditional = joint.conditional({0: 1.0})
        >>> conditional.means, conditional.covariances
        (array([[0.8]]), array([[[0.36]]]))
        """
        if not isinstance(given, Mapping):
            raise ValueError(f"given must be a mapping {{column: value}}, not {given!r}.")
        observed, remaining = self._partition_columns(list(given))
        values = validate_finite_array("The given values", list(given.values()), (len(observed),))
        marginal = self.marginal(observed)._flatten_background()
        posterior = marginal.posterior(values[None])[0]
        k, weights = len(self.weights), posterior.clip(MIN_CONDITIONAL_WEIGHT)
        regressions = compute_regressions(self.means, self.covariance_model, observed, remaining)
        prior, residuals = self.marginal(remaining), regressions.residual_covariances
        if (degrees := self.degrees_of_freedom) is not None:
            factors = compute_conditional_inflation(marginal.scorer, values[None])[:k, 0]
            residuals, degrees = scale_covariances(residuals, factors), degrees + len(observed)
        return prior.replace_fields(
            weights=weights[:k],
            means=regressions.predict_means(values[None])[:, 0],
            covariance_model=residuals,
            degrees_of_freedom=degrees,
            background=prior.background and prior.background._replace(weights=weights[k:]),
        )

    def predict_moments(self, given: Any) -> tuple[Array, Array]:
        """Compute the conditional means and variances of the other columns for many rows.

        This is Gaussian mixture regression.

        Parameters
        ----------
        given : data frame, or mapping of int or str to array-like of shape (n,)
            The values of some columns, by column index or name. NaN is marginalized out.

        Returns
        -------
        means, variances : ndarray of shape (n, n_remaining)
            The moments of the columns that are not in `given`, in their original order.

        Examples
        --------
        >>> joint = fastmix.Mixture([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]], feature_names=["x", "y"])
        >>> means, variances = joint.predict_moments({"x": [1.0, 2.0]})
        >>> means.ravel(), variances.ravel()
        (array([0.8, 1.6]), array([0.36, 0.36]))
        """
        labels, rows = validate_given_rows(given)
        columns, remaining = self._partition_columns(labels)
        flattened, is_missing = self._flatten_background(), np.isnan(rows)
        means, variances = np.empty((2, len(rows), len(remaining)))
        order, boundaries = group_rows_by_pattern(is_missing)
        for begin, end in pairwise(boundaries):
            indices = order[begin:end]
            is_observed = ~is_missing[indices[0]]
            means[indices], variances[indices] = flattened._predict_complete_moments(
                rows[indices][:, is_observed], columns[is_observed], remaining
            )
        return means, variances

    def _predict_complete_moments(self, rows: Array, observed: Array, remaining: Array) -> Array:
        """Return the means and variances (2, n, n_remaining). There must be no background."""
        regressions = compute_regressions(self.means, self.covariance_model, observed, remaining)
        variances = regressions.residual_covariances.get_variances()[:, None]
        if (degrees := self.degrees_of_freedom) is not None:
            variances = variances * compute_variance_ratios(degrees + len(observed))[:, None, None]
        marginal = self.marginal(observed) if len(observed) else None
        moments = np.empty((2, len(rows), len(remaining)))
        for span in compute_block_spans(len(rows), REGRESSION_COPY_COUNT * self.means.size):
            values = rows[span]
            posterior = marginal.posterior(values) if marginal else self.weights[None]
            factors: Any = 1.0
            if marginal and degrees is not None:
                factors = compute_conditional_inflation(marginal.scorer, values)[:, :, None]
            means = regressions.predict_means(values)
            moments[:, span] = combine_moments(posterior, means, variances * factors)
        return moments

    def _partition_columns(self, given: list[Any]) -> tuple[Array, Array]:
        """Return the indices of the `given` columns, and those of the others."""
        d = self.means.shape[1]
        observed = resolve_columns(given, d, self.feature_names)
        if len(observed) == d:
            raise ValueError("Every column is given; at least one must remain unobserved.")
        return observed, np.setdiff1d(np.arange(d), observed)

    def _to_univariate(self, method_name: str) -> UnivariateMixture:
        if (d := self.means.shape[1]) != 1:
            raise ValueError(
                f"{method_name} needs a mixture of 1 column, not {d}. Use marginal([column]) first."
            )
        scorer = self.scorer
        weights = scorer.weights / scorer.weights.sum()
        degrees = scorer.degrees_of_freedom
        degrees = np.full(len(weights), np.inf) if degrees is None else degrees
        return UnivariateMixture(
            weights, scorer.means[:, 0], 1 / scorer.whitening.scales[:, 0], degrees
        )

    def select_components(self, indices: Array) -> Self:
        """Return the components at `indices`, in that order, and the background. Internal.

        The weights are not rescaled, so they sum to 1 only if `indices` is a permutation.

        Examples
        --------
        >>> fastmix.Mixture([0.2, 0.8], [[0], [5]], [1, 1]).select_components([1, 0]).weights
        array([0.8, 0.2])
        """
        degrees = self.degrees_of_freedom
        return self.replace_fields(
            degrees_of_freedom=None if degrees is None else degrees[indices],
            weights=self.weights[indices],
            means=self.means[indices],
            covariance_model=self.covariance_model.select_components(indices),
        )

    def score_rows(
        self, X: Any, requested_outputs: OutputNames, n_threads: int | None = None
    ) -> list[Array]:
        """Compute several per-row outputs in one pass. For internal use.

        Parameters
        ----------
        X : array-like of shape (n, d)
        requested_outputs : tuple of str
            Any of "log_density", "labels", "confidence", "posterior" and "imputed".
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        list of ndarray
            One array of n rows for each requested output.

        Examples
        --------
        >>> fastmix.Mixture([1], [[0]], [1]).score_rows([[0]], ("labels", "confidence"))
        [array([0]), array([1.])]
        """
        if type(X) is np.ndarray:
            outputs = self._small_batch_scorer.score_rows(X, requested_outputs)
            if outputs is not None:
                return outputs
        with threads.limit_threads(validate_thread_count(n_threads)):
            k = len(self.weights)
            return score_source(self.scorer, k, self._validate_input(X), requested_outputs)

    @cached_property
    def scorer(self) -> Scorer:
        """The kernels' view of the components, followed by the background layers. Internal."""
        flattened = self._flatten_background()
        return Scorer(
            flattened.weights,
            flattened.means,
            flattened.covariance_model.whitening,
            flattened.degrees_of_freedom,
        )

    def _flatten_background(self) -> Mixture:
        """Return the same density, with the background layers as ordinary components."""
        if self.background is None:
            return self
        layer_weights, center, variances = self.background
        weights = np.concatenate([self.weights, layer_weights])
        means = np.concatenate([self.means, np.broadcast_to(center, variances.shape)])
        submodels = self.covariance_model, DiagonalCovariance(variances)
        covariance_model = MixedCovariance(submodels, np.arange(len(means)))
        if (degrees := self.degrees_of_freedom) is not None:
            degrees = np.concatenate([degrees, np.full(len(layer_weights), np.inf)])
        return Mixture.from_trusted_parameters(weights, means, covariance_model, None, degrees)

    @cached_property
    def _small_batch_scorer(self) -> SmallBatchScorer:
        return SmallBatchScorer(self.scorer, len(self.weights))

    @cached_property
    def _tail_tables(self) -> TailTables:
        return TailTables(
            self.weights / self.weights.sum(),
            self.means,
            self.covariance_model,
            self.degrees_of_freedom,
        )

    def _validate_input(self, X: Any) -> Source:
        source = as_source(X)
        if self.feature_names is not None and source.names is not None:
            return source.select_columns(self.feature_names)
        if source.n_columns != (d := self.means.shape[1]):
            raise ValueError(f"X has {source.n_columns} columns, but the mixture has {d}.")
        return source
