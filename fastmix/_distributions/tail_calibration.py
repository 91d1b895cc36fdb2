"""Calibrated tail probabilities: stored quantiles of the scores of out-of-sample rows.

A row has a local score, its log-density under the mixture, and a global score, its log-density
under one Gaussian around all rows. Each becomes a p-value, and their harmonic mean combines them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmix._compute.interpolation import interpolate_tables
from fastmix._compute.scorer import Scorer, Whitening
from fastmix._data.array import ArraySource
from fastmix._data.base import Block, Source, compute_block_spans
from fastmix._data.inputs import concatenate_block_results, describe_columns, split_into_blocks
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import compute_block_log_density, score_source
from fastmix._utils.types import Array

# Stored quantiles depend on this constant, so it is part of the model-file format.
# A variance below this fraction of its column's variance hardly raises a component's local score.
PEAK_VARIANCE_FRACTION = 0.1
MIN_PROBABILITY = 1e-300


class QuantileTable(NamedTuple):
    """A distribution function: a table, and a generalized Pareto tail below it."""

    quantiles: Array  # Nondecreasing
    log_levels: Array
    tail_scale: float
    tail_shape: float

    def compute_log_probabilities(self, values: Array) -> Array:
        """Return the logarithm of the distribution function at the float64 `values`."""
        log_probabilities = interpolate_tables(self.quantiles, self.log_levels, values)
        rows = np.flatnonzero(values < self.quantiles[0])
        excesses, shape = (self.quantiles[0] - values[rows]) / self.tail_scale, self.tail_shape
        log_probabilities[rows] -= np.log1p(shape * excesses) / shape if shape else excesses
        return log_probabilities

    def is_valid(self) -> bool:
        """Return whether the fields, which were read from a file, are usable."""
        return (
            all(
                isinstance(array, np.ndarray)
                and array.dtype == np.float64
                and array.shape == (max(np.size(self.quantiles), 2),)
                and np.isfinite(array).all()
                and (np.diff(array) >= 0).all()
                for array in (self.quantiles, self.log_levels)
            )
            and bool(self.log_levels[-1] <= 0)
            and 0 < self.tail_scale < np.inf
            and 0 <= self.tail_shape < np.inf
        )


class CalibrationTables(NamedTuple):
    """The distributions of the two scores, and of their combination, on new rows."""

    local_table: QuantileTable
    global_table: QuantileTable
    combined_table: QuantileTable


class TailCalibration:
    """Calibration tables, or a function that computes them when they are first used or saved."""

    def __init__(self, tables: CalibrationTables | Callable[[], CalibrationTables]) -> None:
        self._tables = tables

    def get_tables(self) -> CalibrationTables:
        if callable(tables := self._tables):
            self._tables = tables = tables()
        return tables

    def compute_probabilities(self, mixture: Mixture, source: Source) -> Array:
        """Return the probability that a new row is at least as unusual as each row of `source`."""
        arguments = self.get_tables(), create_scorers(mixture), describe_columns(source)
        compute_block = partial(_compute_block_probabilities, *arguments)
        return concatenate_block_results(split_into_blocks(source), compute_block)


def encode_calibration(calibration: TailCalibration) -> dict[str, Any]:
    """Return the fields of a stored record."""
    return {"tables": [list(table) for table in calibration.get_tables()]}


def decode_calibration(fields: dict[str, Any], is_trusted: bool) -> TailCalibration:
    """Invert `encode_calibration`. Unless `is_trusted`, validate the tables."""
    tables = CalibrationTables(*(QuantileTable(*table) for table in fields["tables"]))
    if not is_trusted and not all(table.is_valid() for table in tables):
        raise ValueError("a table of tail probabilities is invalid")
    return TailCalibration(tables)


def create_scorers(mixture: Mixture) -> tuple[Scorer, Scorer]:
    """Return the scorers of the local and the global score.

    A component with a constant column has an arbitrarily high density, beside which all rows of
    the other components would be anomalies. So the local scorer lowers such a component's weight.
    """
    scorer, weights = mixture.scorer, mixture.weights / mixture.weights.sum()
    variances, center = mixture.covariance_model.get_variances(), weights @ mixture.means
    total_variances = weights @ (variances + (mixture.means - center) ** 2)
    if mixture.background is not None:
        variances = np.concatenate([variances, mixture.background.variances])
    log_factors = -np.log1p(PEAK_VARIANCE_FRACTION * total_variances / variances).sum(axis=1) / 2
    local_weights = scorer.weights * np.exp(log_factors - log_factors.max())
    d = len(center)
    whitening = Whitening(np.full(1, -1), np.empty((0, d, d)), total_variances[None] ** -0.5)
    local_scorer = Scorer(local_weights, scorer.means, scorer.whitening, scorer.degrees_of_freedom)
    return local_scorer, Scorer(np.ones(1), center[None], whitening)


def combine_scores(
    local_table: QuantileTable,
    local_scores: Array,
    global_table: QuantileTable,
    global_scores: Array,
) -> Array:
    """Return the log of the harmonic mean of the p-values, which follows the smaller one."""
    local_terms = local_table.compute_log_probabilities(local_scores)
    global_terms = global_table.compute_log_probabilities(global_scores)
    ratios = np.exp(-abs(local_terms - global_terms))  # np.logaddexp is several times slower.
    return np.minimum(local_terms, global_terms) + np.log(2 / (1 + ratios))


def _compute_block_probabilities(
    tables: CalibrationTables, scorers: tuple[Scorer, Scorer], descriptions: list[str], block: Block
) -> Array:
    local_scores, global_scores = (score_block(scorer, descriptions, block) for scorer in scorers)
    scores = combine_scores(tables.local_table, local_scores, tables.global_table, global_scores)
    return np.exp(tables.combined_table.compute_log_probabilities(scores))


def score_block(scorer: Scorer, column_descriptions: list[str] | None, block: Block) -> Array:
    """Return the float64 log-densities that `score_as_complete` gives the rows of `block`."""
    scores = compute_block_log_density(scorer, column_descriptions, block).astype(np.float64)
    if np.isnan(block.X.max()):
        rows = np.flatnonzero(np.isnan(block.X).any(axis=1))
        scores[rows] = score_as_complete(scorer, block.X[rows]).log_densities
    return scores


class RowScores(NamedTuple):
    """Arrays of shape (n,)."""

    log_densities: Array
    labels: Array  # The most probable component; background layers count as components.
    confidences: Array  # Its posterior probability
    # Twice the log-ratio of its density at its mean and at the row: for a Gaussian, the squared
    # Mahalanobis distance.
    deviances: Array


def score_as_complete(scorer: Scorer, X: Array) -> RowScores:
    """Score the rows of `X` on one scale, whichever of their values are missing.

    An incomplete row gets the log-density of a complete row that is equally far in the tail of its
    component. A row with no observed value gets the highest log-density.
    """
    k, d = scorer.means.shape
    X = X.astype(np.float64, copy=False)
    outputs = "log_density", "labels", "confidence"
    log_densities, labels, confidences = score_source(scorer, k, ArraySource(X), outputs)
    log_normalizers = scorer.compute_student_log_normalizers(d)
    log_terms = log_densities + np.log(confidences)
    deviances = np.maximum(2 * (log_normalizers[labels] - log_terms), 0)
    if np.isnan(X.max()):
        observed_counts = d - np.count_nonzero(np.isnan(X), axis=1)
        rows = np.flatnonzero((observed_counts > 0) & (observed_counts < d))
        marginal_log_normalizers = _compute_marginal_log_normalizers(
            scorer, labels[rows], np.isnan(X[rows])
        )
        distances = np.sqrt(np.maximum(2 * (marginal_log_normalizers - log_terms[rows]), 0))
        # The upper tails of all chi distributions are nearly shifts of one another.
        distances += np.sqrt(d) - np.sqrt(observed_counts[rows])
        deviances[rows] = distances**2
        log_densities[rows] = (
            log_normalizers[labels[rows]] - distances**2 / 2 - np.log(confidences[rows])
        )
        log_densities[observed_counts == 0] = log_normalizers.max() + np.log(k)
    return RowScores(log_densities, labels, confidences, deviances)


def _compute_marginal_log_normalizers(scorer: Scorer, labels: Array, is_missing: Array) -> Array:
    """Return log(weight * marginal density) of each row's component at that component's mean."""
    k, log_normalizers = len(scorer.weights), np.empty(len(labels))
    for span in compute_block_spans(len(labels), k) if len(labels) else []:
        means = ArraySource(np.where(is_missing[span], np.nan, scorer.means[labels[span]]))
        log_densities, posteriors = score_source(scorer, k, means, ("log_density", "posterior"))
        own_posteriors = posteriors[np.arange(len(posteriors)), labels[span]]
        log_normalizers[span] = log_densities + np.log(np.maximum(own_posteriors, MIN_PROBABILITY))
    return log_normalizers
