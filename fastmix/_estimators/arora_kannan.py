"""The estimator for the peeling algorithms of Arora and Kannan's paper."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastmix._clustering import peeling
from fastmix._clustering.peeling import PeelingParameters, PeelingRound
from fastmix._data.inputs import as_source, concatenate_block_results, materialize_rows
from fastmix._data.validation import validate_source
from fastmix._estimators.base import Estimator
from fastmix._estimators.exceptions import emit_warning
from fastmix._estimators.fitted_attributes import (
    FitDimensions,
    declare_attribute,
    require_array,
    require_list,
)
from fastmix._utils.errors import DATA, EstimatorName, InputError, Message
from fastmix._utils.random_state import Seed, create_generator
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_choice, validate_finite_array, validate_number
lazy from fastmix._reporting.report import ComponentTable, FitReport

PEELING_METHODS = {
    "general": peeling.peel_general_component,
    "spherical": peeling.peel_spherical_component,
}


def _are_valid_rounds(rounds: Any, dimensions: FitDimensions) -> bool:
    # The spherical method leaves NaN in the fields that it does not compute.
    return require_list(PeelingRound, "k")(rounds, dimensions) and all(
        all(isinstance(value, int | float) for value in each)
        and each.radius >= 0
        and each.size >= 0
        for each in rounds
    )


class AroraKannan(Estimator):
    """Clustering of well-separated Gaussians by peeling, which removes one component per round.

    The number of components, k, is an output. The fit warns if it finds only one cluster, leaves
    rows unassigned, or finds a cluster that is too small for `min_weight`.

    Parameters
    ----------
    min_weight : float in (0, 1]
        A lower bound on the mixing weight of every component.
    delta : float in (0, 1], default=0.05
        The failure probability from which the constants are derived.
    method : {"general", "spherical"}, default="general"
        The algorithm of section 3.5 or of section 3.4 of the paper.
    centers : {"sampled", "all"}, default="sampled"
        The rows that step 1 tries as ball centers. "sampled" makes the time linear in the number
        of rows; "all" is step 1 as published.
    margin : float, optional
        Replaces the multiple of √β′ in step 5.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The source of randomness. By default, NumPy's global state.
    n_threads : int, optional
        The maximum number of threads. By default, all that the process may use. The result does
        not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The round that removed each row, or -1.
    rounds_ : list of k named tuples
        The quantities of each round: `center` (a row index), `alpha`, `beta`, `nu`, `s`,
        `beta_prime`, `radius` and `size`.
    ball_centers_ : ndarray of shape (k, n_features)
        The center of each round's ball.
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

    References
    ----------
    S. Arora and R. Kannan, "Learning mixtures of separated nonspherical Gaussians", 2005.

    Examples
    --------
    >>> X, _ = fastmix.datasets.make_mixture(300, separation=200, random_state=0)
    >>> fastmix.AroraKannan(0.1, random_state=0).fit(X).n_components_
    3
    """

    labels_: Array = declare_attribute("labels_", require_array(np.int64, "n"), optional=True)
    rounds_: list[PeelingRound] = declare_attribute("rounds_", _are_valid_rounds)
    ball_centers_: Array = declare_attribute("ball_centers_", require_array(np.float64, "k", "d"))

    def __init__(
        self,
        min_weight: float,
        *,
        delta: float = 0.05,
        method: str = "general",
        centers: str = "sampled",
        margin: float | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.min_weight, self.delta, self.method = min_weight, delta, method
        self.centers, self.margin = centers, margin
        self.random_state, self.n_threads = random_state, n_threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Peel components until too few rows remain. All rows are loaded into memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.

        Returns
        -------
        self

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, separation=200, random_state=0)
        >>> model = fastmix.AroraKannan(0.1, random_state=0).fit(X)
        >>> sum(peeling_round.size for peeling_round in model.rounds_)
        300
        """
        min_weight = validate_number("min_weight", self.min_weight, 0, 1, exclusive_minimum=True)
        delta = validate_number("delta", self.delta, 0, 1, exclusive_minimum=True)
        margin = None if self.margin is None else validate_number("margin", self.margin)
        validate_choice("method", self.method, PEELING_METHODS)
        validate_choice("centers", self.centers, ("sampled", "all"))
        source, rng = as_source(X), create_generator(self.random_state)
        if source.weighted:
            raise InputError(
                t"Peeling takes no weights. Use {EstimatorName('GaussianMixture')} "
                t"or {EstimatorName('KMeans')}."
            )
        if source.n_rows < 2:
            raise InputError(t"Peeling needs at least two rows, but {DATA} has 1 sample.")
        with self._enter_fit_context():
            rows = materialize_rows(self._validate_training_data(source, 1, "k").source)[0]
            n, d = rows.shape
            parameters = peeling.compute_peeling_parameters(
                n, d, min_weight, delta, margin, self.centers == "sampled"
            )
            peel_component = PEELING_METHODS[self.method]
            labels, rounds = peeling.peel_components(rows, parameters, peel_component, rng)
            centers = rows[[peeling_round.center for peeling_round in rounds]].astype(np.float64)
            mixture = peeling.estimate_mixture(rows, labels, centers, self.method == "spherical")
        notes = _list_failure_notes(labels, rounds, parameters)
        if notes:
            message = Message(
                t"{'. '.join(notes)}. The components may not be separated enough for peeling; "
                t"try {EstimatorName('GaussianMixture')}."
            )
            emit_warning(message, UserWarning)
        state = {"labels_": labels, "rounds_": rounds, "ball_centers_": centers, "notes_": notes}
        return self._set_fitted_state(
            {**self._describe_input(X, source), **state, "mixture_": mixture}
        )

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit the model and return `labels_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.
        y : ignored
            Present for compatibility with scikit-learn.

        Returns
        -------
        ndarray of shape (n_samples,)
            The round that removed each row, or -1.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, separation=200, random_state=0)
        >>> np.unique(fastmix.AroraKannan(0.1, random_state=0).fit_predict(X)).tolist()
        [0, 1, 2]
        """
        return self.fit(X).labels_

    def predict(self, X: Any) -> Array:
        """Return the first round whose ball contains each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a data frame, a Dask collection or the result of `fastmix.read`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into `rounds_`, or -1 for a row outside all balls.

        Examples
        --------
        >>> X, _ = fastmix.datasets.make_mixture(300, separation=200, random_state=0)
        >>> model = fastmix.AroraKannan(0.1, random_state=0).fit(X)
        >>> model.predict([model.ball_centers_[0], [1e6, 1e6]]).tolist()
        [0, -1]
        """
        source = as_source(self._validate_features(X))
        radii = [peeling_round.radius for peeling_round in self.rounds_]
        shape = None, source.n_columns
        centers = validate_finite_array("ball_centers_", self.ball_centers_, shape)
        with self._limit_threads():
            source = validate_source(source, allow_missing=False).source
            label_block = partial(peeling.label_by_first_ball, centers, radii)
            return concatenate_block_results(source, label_block)

    def _build_report(self) -> FitReport:
        report = super()._build_report()
        rounds = [peeling_round._asdict() for peeling_round in self.rounds_]
        columns = {"rows": [fields["size"] for fields in rounds]}
        for name in "alpha", "beta", "beta_prime", "radius":
            columns[name] = [fields[name] for fields in rounds]
        return replace(
            report,
            component_tables=[ComponentTable("Peeling rounds", columns)],
            includes_separation=True,
            json_fields={"method": "peel", "rounds": rounds},
        )


def _list_failure_notes(
    labels: Array, rounds: list[PeelingRound], parameters: PeelingParameters
) -> list[str]:
    """Return a note for each sign that the data violates the paper's assumptions."""
    notes = ["Peeling found only one set"] if len(rounds) == 1 else []
    if unassigned_count := np.count_nonzero(labels < 0):
        notes.append(f"{unassigned_count:,} rows were left over and have the label -1")
    sizes = [peeling_round.size for peeling_round in rounds]
    if undersized_count := sum(size < parameters.ball_row_count for size in sizes):
        notes.append(f"{undersized_count:,} sets are smaller than the minimum weight allows")
    return notes
