"""Tail probabilities: the probability mass of a mixture at densities below that of a row."""

from functools import cache, lru_cache, partial

import numpy as np

from fastmix._compute.interpolation import interpolate_tables
from fastmix._compute.marginals import compute_marginal_log_densities, is_well_conditioned
from fastmix._compute.scorer import Scorer
from fastmix._data.base import Block, Source
from fastmix._data.inputs import concatenate_block_results, describe_columns, split_into_blocks
from fastmix._distributions.covariance import CovarianceModel
from fastmix._distributions.patterns import group_rows_by_pattern
from fastmix._distributions.sampling import transform_standard_normals
from fastmix._distributions.scoring import compute_block_log_density
from fastmix._distributions.student import compute_student_squared_radii
from fastmix._runtime import threads
from fastmix._utils.types import Array

# Draws per table. Missing-value patterns get fewer than complete rows, because they are many.
COMPLETE_DRAW_COUNT, PATTERN_DRAW_COUNT = 1 << 15, 1 << 11
MIN_DRAW_COUNT, MAX_DRAW_VALUES = 1 << 10, 1 << 22
PATTERN_BATCH_SIZE = 512
MIN_LOG_TAIL = -700.0
# The log-probability of a radius this far from √d is below MIN_LOG_TAIL.
MAX_RADIUS_DEVIATION = 39.0
RADIUS_GRID_SIZE = 1 << 15


class TailTables:
    """Tables from log-density to log tail probability, one for each pattern of missing values.

    A table is a set of weighted draws, sorted by density. Each draw represents the shell of one
    Mahalanobis radius.
    """

    def __init__(
        self,
        weights: Array,
        means: Array,
        covariance_model: CovarianceModel,
        degrees_of_freedom: Array | None = None,
    ) -> None:
        self.scorer = Scorer(weights, means, covariance_model.whitening, degrees_of_freedom)
        self.covariance_model = covariance_model
        d = means.shape[1]
        draw_count = max(MIN_DRAW_COUNT, min(COMPLETE_DRAW_COUNT, MAX_DRAW_VALUES // d))
        with threads.limit_threads(None):
            self.complete_table = _build_tables(_draw_log_densities(self.scorer, draw_count))

    def compute_probabilities(self, source: Source) -> Array:
        """Return the tail probability of each row of `source`."""
        compute_block = partial(_compute_block_probabilities, self, describe_columns(source))
        with threads.limit_threads(None):
            return concatenate_block_results(split_into_blocks(source), compute_block)

    def build_pattern_tables(self, missing_masks: Array) -> tuple[Array, Array]:
        """Return a table for each row of `missing_masks`, none of which may be all True."""
        scorer = self.scorer
        if not is_well_conditioned(scorer, self.covariance_model.get_variances()):
            marginals = (self._build_marginal_scorer(~mask) for mask in missing_masks)
            log_densities = [
                _draw_log_densities(marginal, PATTERN_DRAW_COUNT) for marginal in marginals
            ]
            return _build_tables(np.array(log_densities))
        labels = _assign_draw_labels(scorer, PATTERN_DRAW_COUNT)
        normals = _draw_standard_normals(PATTERN_DRAW_COUNT, missing_masks.shape[1]).copy()
        directions = transform_standard_normals(scorer, labels, normals) - scorer.means[labels]
        get_squared_radii = cache(partial(_compute_squared_radii, scorer, labels))
        return _build_tables(
            compute_marginal_log_densities(
                scorer, missing_masks, labels, directions, get_squared_radii
            )
        )

    def _build_marginal_scorer(self, is_observed: Array) -> Scorer:
        columns = np.flatnonzero(is_observed)
        whitening = self.covariance_model.select_columns(columns).whitening
        return Scorer(
            self.scorer.weights,
            self.scorer.means[:, columns],
            whitening,
            self.scorer.degrees_of_freedom,
        )


def _compute_block_probabilities(
    tables: TailTables, column_descriptions: list[str], block: Block
) -> Array:
    log_density = compute_block_log_density(tables.scorer, column_descriptions, block)
    log_tails = interpolate_tables(*tables.complete_table, log_density)
    if np.isnan(block.X.max()):
        is_missing = np.isnan(block.X)
        is_empty = is_missing.all(axis=1)
        log_tails[is_empty] = 0
        rows = np.flatnonzero(is_missing.any(axis=1) & ~is_empty)
        order, boundaries = group_rows_by_pattern(is_missing[rows])
        rows = rows[order]
        for start in range(0, len(boundaries) - 1, PATTERN_BATCH_SIZE):
            offsets = boundaries[start : start + PATTERN_BATCH_SIZE + 1]
            batch = rows[offsets[0] : offsets[-1]]
            pattern_tables = tables.build_pattern_tables(is_missing[rows[offsets[:-1]]])
            table_indices = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
            log_tails[batch] = interpolate_tables(
                *pattern_tables, log_density[batch], table_indices
            )
    return np.exp(log_tails, out=log_tails)


def _draw_log_densities(scorer: Scorer, draw_count: int) -> Array:
    """Return the log-density of one draw from each shell, from the innermost to the outermost."""
    d = scorer.means.shape[1]
    normals = _draw_standard_normals(draw_count, d)
    labels = _assign_draw_labels(scorer, draw_count)
    factors = np.sqrt(_compute_squared_radii(scorer, labels, d) / np.vecdot(normals, normals))
    draws = transform_standard_normals(scorer, labels, normals * factors[:, None])
    return compute_block_log_density(scorer, None, Block(draws, None, 0))


def _assign_draw_labels(scorer: Scorer, draw_count: int) -> Array:
    """Assign components by a golden-ratio sequence, which matches the weights at every radius."""
    quantiles = np.arange(draw_count) * (5**0.5 - 1) / 2 % 1
    return np.searchsorted(np.cumsum(scorer.weights)[:-1], quantiles, side="right")


def _build_tables(log_densities: Array) -> tuple[Array, Array]:
    """Return the sorted log-densities of the shells, and the log tail probability at each."""
    order = log_densities.argsort()
    masses = -np.diff(np.exp(_compute_shell_log_tails(order.shape[-1])))[order]
    return np.take_along_axis(log_densities, order, -1), np.log(masses.cumsum(-1) - masses / 2)


@lru_cache(maxsize=1)
def _draw_standard_normals(draw_count: int, d: int) -> Array:
    return np.random.default_rng(0).standard_normal((draw_count, d))


def _compute_shell_log_tails(draw_count: int) -> Array:
    """Return the log tail probabilities of the shell boundaries: dense in the bulk, then sparse."""
    grid = np.linspace(0, 1, draw_count + 1)
    return -12 * grid**1.5 + (MIN_LOG_TAIL + 12) * grid**16


def _compute_shell_midpoints(draw_count: int) -> Array:
    boundaries = _compute_shell_log_tails(draw_count)
    return (boundaries[1:] + boundaries[:-1]) / 2


def _compute_squared_radii(scorer: Scorer, labels: Array, d: int) -> Array:
    """Return each shell's squared Mahalanobis radius in d columns, for the component `labels`."""
    squared_radii = _compute_gaussian_squared_radii(len(labels), d).copy()
    if (is_student := scorer.inverse_degrees[labels] > 0).any():
        log_tails, degrees = (
            _compute_shell_midpoints(len(labels))[is_student],
            1 / scorer.inverse_degrees[labels[is_student]],
        )
        squared_radii[is_student] = compute_student_squared_radii(log_tails, degrees, d)
    return squared_radii


@lru_cache(maxsize=256)
def _compute_gaussian_squared_radii(draw_count: int, d: int) -> Array:
    return compute_tail_radii(_compute_shell_midpoints(draw_count), d) ** 2


def compute_tail_radii(log_tails: Array, d: int) -> Array:
    """Return the radii outside which a d-dimensional standard normal has these log-probabilities.

    Importing SciPy for its chi-squared quantile would take longer than scoring a million rows.
    """
    min_radius = max(0, d**0.5 - MAX_RADIUS_DEVIATION)
    radii = np.linspace(d**0.5 + MAX_RADIUS_DEVIATION, min_radius, RADIUS_GRID_SIZE + 1)
    midpoints = (radii[1:] + radii[:-1]) / 2
    log_masses = np.logaddexp.accumulate((d - 1) * np.log(midpoints) - midpoints**2 / 2)
    return np.interp(log_tails, log_masses - log_masses[-1], radii[1:])
