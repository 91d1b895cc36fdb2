"""Calibration of tail probabilities on leave-one-out log-densities of the training rows.

A row's density under a fit that includes it is too high, most of all where a small component
adapts to it. Removing the row from its most probable component has a closed form, so one scoring
pass replaces refitting.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import MODEL_DIAGONAL, MODEL_FULL
from fastmix._data.base import Block
from fastmix._data.distinct_rows import drop_uninformative_rows
from fastmix._data.sampling import MAX_SAMPLE_VALUES, WeightedSample, draw_sample
from fastmix._data.validation import DataSummary
from fastmix._distributions.covariance import TiedCovariance
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.tail_calibration import (
    CalibrationTables,
    QuantileTable,
    RowScores,
    TailCalibration,
    combine_scores,
    create_scorers,
    score_as_complete,
    score_block,
)
from fastmix._utils.types import Array

QUANTILE_LEVELS = np.concatenate([np.geomspace(1e-6, 0.1, 60)[:-1], np.linspace(0.1, 1, 37)])
# A large source is calibrated on this fraction of its rows, if that exceeds the search sample.
SOURCE_FRACTION, MAX_CALIBRATION_ROWS = 0.02, 100_000
# A smaller sample is kept until the tables are needed, since they would slow a small fit.
MAX_DEFERRED_VALUES = 1 << 18
# A row also moves the other rows' responsibilities and the search, which the closed form omits.
OPTIMISM_FACTOR = 1.5
# Added to each rank. The lowest few scores are noisy, and false positives are the worse error.
RANK_OFFSET = 2.0
MIN_REMAINING_VARIANCE = 0.01  # The fraction left in a direction that one row determines
MIN_LOG_RATIO = -700.0  # Its exponential does not underflow.
TAIL_ORIGIN_LEVEL = 0.25  # The power law is in the distance from this quantile.
TAIL_SHAPE_RANGE = 0.25, 2.0  # Even a Gaussian sample does not prove a lighter tail.
LOG_DENSITY_TOLERANCE = 1e-3  # So that rounding in float32 does not put a tied row below its ties


class CovarianceComplexity(NamedTuple):
    """How freely each covariance adapts to a row. Arrays of shape (k,), or scalars."""

    parameter_counts: Array | float
    extra_row_counts: Array | float = 0.0  # Pseudo-rows of the prior, and rows that share it


def calibrate_tails(
    mixture: Mixture,
    summary: DataSummary,
    sample: WeightedSample,
    rng: np.random.Generator,
    choices: Array | None = None,
) -> TailCalibration:
    """Return the calibration of `mixture`, which was fitted to the source that `sample` represents.

    `choices` are the M-step's covariance choices, in the order of the components. Without them,
    the covariances are taken to have no prior and equally many parameters.
    """
    d = mixture.means.shape[1]
    X, weights = sample.X, sample.weights
    size = min(
        int(SOURCE_FRACTION * sample.row_count), MAX_CALIBRATION_ROWS, MAX_SAMPLE_VALUES // d
    )
    if size > 2 * len(X) and not sample.is_complete:
        X, weights = drop_uninformative_rows(draw_sample(summary, size, rng)[1], None).X, None
    compute_tables = partial(_compute_tables, mixture, X, weights, sample.row_count, choices)
    return TailCalibration(compute_tables if X.size <= MAX_DEFERRED_VALUES else compute_tables())


def _compute_tables(
    mixture: Mixture, X: Array, weights: Array | None, row_count: float, choices: Array | None
) -> CalibrationTables:
    local_scorer, global_scorer = create_scorers(mixture)
    counts = mixture.weights * row_count
    freedom = _compute_covariance_complexity(mixture, counts, choices)
    local_scores = compute_held_out_log_densities(
        score_as_complete(local_scorer, X), counts, freedom, X.shape[1]
    )
    global_scores = score_block(global_scorer, None, Block(X, None, 0))  # It hardly overfits.
    local_table = tabulate_quantiles(local_scores, weights)
    global_table = tabulate_quantiles(global_scores, weights)
    scores = combine_scores(local_table, local_scores, global_table, global_scores)
    # Beyond the sample, the probability is proportional to the harmonic mean.
    combined_table = tabulate_quantiles(scores, weights)._replace(tail_scale=1.0, tail_shape=0.0)
    return CalibrationTables(local_table, global_table, combined_table)


def _compute_covariance_complexity(
    mixture: Mixture, counts: Array, choices: Array | None
) -> CovarianceComplexity:
    (k, d), model = mixture.means.shape, mixture.covariance_model
    strengths = 0.0 if choices is None else choices[:, 1]
    if isinstance(model, TiedCovariance):
        return CovarianceComplexity(model.count_parameters(), strengths + counts.sum() - counts)
    if choices is None:
        return CovarianceComplexity(model.count_parameters() / k)
    codes, spike_counts = choices[:, 0], choices[:, 2:].sum(axis=1)
    parameter_counts = np.where(codes == MODEL_DIAGONAL, d, 1 + d * spike_counts)
    parameter_counts[codes == MODEL_FULL] = d * (d + 1) / 2
    return CovarianceComplexity(parameter_counts, strengths)


def compute_held_out_log_densities(
    scores: RowScores, counts: Array, freedom: CovarianceComplexity, d: int
) -> Array:
    """Return each row's log-density after its removal from its most probable component.

    The change is exact for a full covariance (by the Sherman-Morrison formula) and for a spherical
    one. Other models are interpolated by their number of parameters.
    """
    log_densities, labels, confidences, deviances = scores
    is_gaussian = labels < len(counts)  # The background does not adapt to single rows.
    labels, removed = np.where(is_gaussian, labels, 0), confidences * is_gaussian
    leverage_factors = (2 * freedom.parameter_counts + d) / (d * (d + 2)) * np.ones(len(counts))
    count_fractions = np.maximum(1 - removed / counts[labels], MIN_REMAINING_VARIANCE)
    scatter_fractions = removed / np.maximum(counts + freedom.extra_row_counts, 1)[labels]
    variance_factors = 1 / np.maximum(1 - scatter_fractions, MIN_REMAINING_VARIANCE)
    leverage_factors = leverage_factors[labels]
    leverages = scatter_fractions / count_fractions * leverage_factors * deviances
    remaining = np.maximum(1 - leverages, MIN_REMAINING_VARIANCE)
    held_out_deviances = deviances / (count_fractions**2 * variance_factors * remaining)
    log_determinant_changes = d * np.log(variance_factors) + np.log(remaining) / leverage_factors
    weight_ratios = count_fractions / max(1 - 1 / counts.sum(), MIN_REMAINING_VARIANCE)
    deviance_changes = held_out_deviances - deviances
    log_ratios = np.log(weight_ratios) - (deviance_changes + log_determinant_changes) / 2
    log_ratios = OPTIMISM_FACTOR * np.minimum(log_ratios, 0)
    own_terms = confidences * np.exp(np.maximum(log_ratios, MIN_LOG_RATIO))
    return log_densities + np.log(np.maximum(1 - confidences, 0) + own_terms)


def tabulate_quantiles(log_densities: Array, weights: Array | None) -> QuantileTable:
    """Return the distribution function of `log_densities`. `weights` count observations."""
    if weights is None:
        values, weights = np.sort(log_densities), np.ones(len(log_densities))
    else:
        order = log_densities.argsort()
        values, weights = log_densities[order], weights[order]
    ranks = weights.cumsum()
    total = ranks[-1]
    indices = ranks.searchsorted(QUANTILE_LEVELS * total)
    indices = indices[np.append(indices[:-1] < indices[1:], True)]
    levels = (ranks[indices] + RANK_OFFSET) / (total + RANK_OFFSET)
    quantiles = values[indices] - LOG_DENSITY_TOLERANCE

    # Hill's estimator of the shape, on about the square root of the number of observations
    origin_index, threshold_index = ranks.searchsorted(
        [TAIL_ORIGIN_LEVEL * total, min(math.sqrt(total), TAIL_ORIGIN_LEVEL * total / 2)]
    )
    origin = max(values[origin_index], values[threshold_index] + 0.5)
    tail = slice(threshold_index + 1)
    log_excesses = np.log((origin - values[tail]) / (origin - values[threshold_index]))
    shape = (weights[tail] * log_excesses).sum() / ranks[threshold_index]
    shape = float(min(max(shape, TAIL_SHAPE_RANGE[0]), TAIL_SHAPE_RANGE[1]))
    return QuantileTable(
        np.append(quantiles, values[-1]),
        np.log(np.append(levels, 1)),
        shape * float(origin - values[0]),
        shape,
    )
