"""The rows on which the search works, and runs of EM on them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import (
    CovariancePrior,
    create_unselected_choices,
    estimate_covariances,
)
from fastmix._compute.rows import compute_median
from fastmix._compute.search_blocks import RowGroups
from fastmix._compute.search_em import (
    EMBatch,
    EMBatchResult,
    PackedSample,
    RowRanking,
    estimate_evaluation_cost,
    run_em_batch,
)
from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SufficientStatistics,
)
from fastmix._data.column_statistics import ColumnStatistics
from fastmix._distributions.mixture import Mixture
from fastmix._em.background import BackgroundModel
from fastmix._em.tuning import EM_TUNING
from fastmix._search.candidates import count_candidates, list_candidates
from fastmix._search.tuning import TUNING, Effort
from fastmix._utils.types import Array

MAX_FLOAT32_SCALE = 1e8  # Squares and their inverses then stay far inside the range of float32.


class SampleFit(NamedTuple):
    """A mixture as its sufficient statistics, in centered coordinates."""

    statistics: SufficientStatistics  # Of the components, followed by any background layers
    choices: Array
    component_count: int
    objective: float = -math.inf  # The fields from here on are results of EM.
    costs: Array | None = None
    entropy: float = 0.0
    ranking: RowRanking | None = None
    log_densities: Array | None = None
    is_converged: bool = False  # Whether it has had the effort of `TUNING.convergence`

    @property
    def information(self) -> float:
        """The mutual information between the rows and their labels, summed over the rows."""
        counts = np.maximum(self.statistics.counts, 1e-300)
        return float(counts @ np.log(counts.sum() / counts)) - self.entropy


class SearchSample:
    """Weighted rows in random order, and the objective. It counts the work spent on them."""

    def __init__(
        self,
        X: Array,
        weights: Array | None,
        columns: ColumnStatistics,
        prior: CovariancePrior,
        background: BackgroundModel,
        rng: np.random.Generator,
    ) -> None:
        self.columns, self.prior, self.rng, self.work = columns, prior, rng, 0.0
        self.row_count, self.column_count = X.shape
        if weights is not None:  # The starts and splits read only the first rows.
            is_light = weights < TUNING.point_mass_ratio * compute_median(weights)
            order = is_light.argsort(kind="stable")
            X, weights = X[order], weights[order]
        self.weights = np.ones(len(X)) if weights is None else weights
        self.total_weight = float(self.weights.sum())
        self.background = background.translate(-columns.centers)
        self.scatter_type = SCATTER_FULL if prior.is_dense else SCATTER_DIAGONAL
        X = X - columns.centers
        max_value, self._mean_missing_count = abs(X).max(), 0.0
        if math.isnan(max_value):
            is_missing = np.isnan(X)
            self._mean_missing_count = is_missing.sum() / len(X)
            missing_count = int(is_missing.sum(axis=1).max())
            # The noise gives a rarely observed column its variance, and is small in the others.
            noise = rng.standard_normal(X.shape) * (columns.scales * is_missing.mean(axis=0))
            self._float64 = PackedSample(X, np.where(is_missing, noise, X), weights, missing_count)
        else:
            self._float64 = PackedSample(X, X, weights, 0)
        self.packed = self._float64
        if max_value < MAX_FLOAT32_SCALE and columns.scales.min() > 1 / MAX_FLOAT32_SCALE:
            X = X.astype(np.float32)
            self.packed = PackedSample(X, X, weights, 0)

    @property
    def has_missing_values(self) -> bool:
        return self.packed.max_missing_count > 0

    def fill_missing_values(self, means: Array, deviations: Array, labels: Array) -> None:
        """Draw each missing value for the split proposals from the component of its row."""
        rows, columns = np.nonzero(np.isnan(self.packed.X))
        indices = np.minimum(labels[rows], len(means) - 1), columns
        noise = self.rng.standard_normal(len(rows))
        self.packed.complete_rows[rows, columns] = means[indices] + deviations[indices] * noise

    def get_statistics(self, fit: SampleFit) -> SufficientStatistics:
        """Return the statistics of `fit` in the coordinates of the data."""
        return replace(fit.statistics, means=fit.statistics.means + self.columns.centers)

    def create_start(self, mixture: Mixture) -> SampleFit:
        """Return the statistics of the sample under `mixture`."""
        X, k = self._float64.X + self.columns.centers, len(mixture.weights)
        statistics = mixture.scorer.run_pass(X, self.packed.weights, self.scatter_type)
        statistics = replace(statistics, means=statistics.means - self.columns.centers)
        if len(statistics.counts) != k + self.background.layer_count:
            statistics = self.background.append_layers(statistics[:k])
        return SampleFit(statistics, create_unselected_choices(len(statistics.counts)), k)

    def rank_rows(self, mixture: Mixture) -> RowRanking:
        """Return each row's two most probable components, apart from any background."""
        posterior = mixture.posterior(self._float64.X + self.columns.centers)
        rows, first = np.arange(self.row_count), posterior.argmax(axis=1)
        top, posterior[rows, first] = posterior[rows, first], 0
        return RowRanking(first, posterior.argmax(axis=1), posterior.max(axis=1) / (top + 1e-300))

    def create_fit(self, statistics: SufficientStatistics, ranking: RowRanking | None) -> SampleFit:
        """Return a fit with the `statistics` of all rows, which are in the data's coordinates."""
        statistics = replace(statistics, means=statistics.means - self.columns.centers)
        choices, _, costs, _, _ = estimate_covariances(self.prior, statistics)
        k = len(choices) - self.background.layer_count
        return SampleFit(statistics, choices, k, costs=costs, ranking=ranking)

    def count_parameters(self, component_count: int) -> float:
        """Return about the number of parameters with the richest covariance model."""
        return component_count * (1.5 * self.column_count + self.prior.scale.size / 2)

    def estimate_pass_work(self, component_count: int) -> float:
        cost = estimate_evaluation_cost(self.prior, self._mean_missing_count)
        return self.row_count * count_candidates(component_count) * cost

    def is_tiny(self, component_count: int) -> bool:
        """Return whether EM to convergence costs less than the overhead of another batch."""
        work = self.estimate_pass_work(component_count) * TUNING.convergence.max_steps
        return work < TUNING.start_work

    def run_batch(
        self, batch: EMBatch, effort: Effort, layers: Array | None = None, rank_rows: bool = False
    ) -> EMBatchResult:
        """Run EM, with the background variances `layers`. Switch to float64 once that is needed."""
        layers = np.empty((0, self.column_count)) if layers is None else layers
        spans = batch.rows.spans.tolist()
        weight = sum(end - begin for begin, end in spans) * self.total_weight / self.row_count
        tolerance = effort.tolerance * self.count_parameters(len(batch.choices)) / weight
        result = run_em_batch(
            self.packed, self.prior, layers, batch, effort.max_steps, tolerance, rank_rows=rank_rows
        )
        if result.has_lost_precision:
            self.packed = self._float64
            return self.run_batch(batch, effort, layers, rank_rows)
        self.work += result.work
        return result

    def run_from_labels(
        self, rows: RowGroups, counts: Array, labels: Array, label_indices: Array, effort: Effort
    ) -> EMBatchResult:
        """Start run i, with `counts[i]` components, from `labels[label_indices[i]]`."""
        k, shape = counts.sum(), self.prior.scale.shape
        zeros = np.zeros(k), np.zeros((k, self.column_count)), np.zeros((k, *shape))
        statistics, choices = (
            SufficientStatistics(*zeros, self.scatter_type),
            create_unselected_choices(k),
        )
        return self.run_batch(
            EMBatch(counts, statistics, choices, rows, labels, label_indices), effort
        )

    def fit_partitions(self, labels: Array, row_count: int) -> list[SampleFit]:
        """Return the statistics of each row of `labels` (n_starts, n), on the first rows."""
        counts = labels.max(axis=1) + 1
        rows = _select_first_rows(row_count, len(labels))
        result = self.run_from_labels(rows, counts, labels, np.arange(len(labels)), Effort(0, 0))
        fits = []
        for fit in self._unpack_fits(result, counts, 0):
            # Peeling leaves rows out, so the statistics may stand for fewer rows.
            statistics = fit.statistics.scale_weights(
                self.total_weight / fit.statistics.counts.sum()
            )
            statistics = self.background.append_layers(statistics)
            choices = create_unselected_choices(len(statistics.counts))
            fits.append(SampleFit(statistics, choices, fit.component_count))
        return fits

    def run_em(self, fit: SampleFit, effort: Effort) -> SampleFit:
        """Continue `fit` on all rows, and rank their components. Empty components drop out."""
        if fit.is_converged:
            return fit
        (fit,) = self.run_parallel_em([fit], effort, self.row_count, rank_rows=True)
        return fit._replace(is_converged=effort is TUNING.convergence)

    def run_parallel_em(
        self, fits: Sequence[SampleFit], effort: Effort, row_count: int, rank_rows: bool = False
    ) -> list[SampleFit]:
        """Continue each of `fits` on the first `row_count` rows."""
        counts = np.array([len(fit.choices) for fit in fits])
        if max(fit.component_count for fit in fits) <= TUNING.max_exact_count:
            rows = _select_first_rows(row_count, len(fits))
        elif len(fits) == 1:
            X, units = self.packed.complete_rows[:row_count], self.prior.scale_variances
            rows = list_candidates(X, fits[0].statistics, fits[0].component_count, units)
        else:
            return [self.run_parallel_em([fit], effort, row_count)[0] for fit in fits]
        total_weight = self.weights[:row_count].sum()
        statistics = SufficientStatistics.concatenate(
            *(
                fit.statistics.scale_weights(total_weight / fit.statistics.counts.sum())
                for fit in fits
            )
        )
        choices = np.concatenate([fit.choices for fit in fits])
        background = self.background.estimate_layers(fits[0].statistics, fits[0].statistics.counts)
        layers = None if background is None else background.variances
        result = self.run_batch(
            EMBatch(counts, statistics, choices, rows), effort, layers, rank_rows
        )
        fits = self._unpack_fits(result, counts, self.background.layer_count)
        if rank_rows and len(fits[0].choices) < counts[0]:  # The ranking has the old indices.
            return self.run_parallel_em(fits, effort, row_count, rank_rows)
        return fits

    def _unpack_fits(
        self, result: EMBatchResult, counts: Array, layer_count: int
    ) -> list[SampleFit]:
        weights, fits, end = result.statistics.counts.tolist(), [], 0
        for run, count in enumerate(counts.tolist()):
            begin, end = end, end + count
            kept: slice | Array = slice(begin, end)
            objective = result.objectives[run]
            component_weights = weights[begin : end - layer_count]
            min_weight = min(EM_TUNING.min_nonempty_count, max(component_weights))
            if min(component_weights) < min_weight:
                is_kept = np.array(
                    [w >= min_weight for w in component_weights] + [True] * layer_count
                )
                objective += result.penalties[begin:end][~is_kept].sum()
                kept = begin + np.flatnonzero(is_kept)
            choices = result.choices[kept]
            fits.append(
                SampleFit(
                    result.statistics[kept],
                    choices,
                    len(choices) - layer_count,
                    float(objective),
                    result.costs[kept],
                    result.entropies[run],
                    result.ranking,
                    result.log_densities,
                )
            )
        return fits


def _select_first_rows(row_count: int, run_count: int) -> RowGroups:
    return RowGroups(np.arange(row_count), np.array([[0, row_count]] * run_count))
