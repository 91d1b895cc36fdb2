"""The objects that the stages of a fit share."""

from bisect import bisect_right
from functools import cached_property

import numpy as np

from fastmix._compute.covariance_prior import CovariancePrior
from fastmix._compute.em_pass import DEFAULT_LOG_CUTOFF, ROUNDING_LOG_CUTOFF
from fastmix._compute.sufficient_statistics import SCATTER_FULL, SufficientStatistics
from fastmix._data.column_statistics import (
    ColumnStatistics,
    compute_source_statistics,
    list_column_notes,
)
from fastmix._data.inputs import describe_columns
from fastmix._data.sampling import (
    WeightedSample,
    compute_sample_size,
    count_weighted_rows,
    draw_search_sample,
)
from fastmix._data.validation import DataSummary, normalize_weights
from fastmix._distributions.mixture import Mixture
from fastmix._em.background import BackgroundModel
from fastmix._em.e_step import EStep
from fastmix._em.m_step import MStep, choose_scatter_type
from fastmix._em.prior import adapt_to_sparse_columns, create_initial_prior, estimate_prior
from fastmix._fitting.settings import FitSettings
from fastmix._fitting.tuning import PIPELINE_TUNING
from fastmix._search.sample import SearchSample
from fastmix._search.search import choose_initial_count
from fastmix._search.tuning import TUNING
from fastmix._utils.errors import Message, Parameter
from fastmix._utils.limits import check_memory


class FitContext:
    """The E-step on all rows, and the sample and its statistics, which are built on demand."""

    def __init__(
        self, data_summary: DataSummary, settings: FitSettings, rng: np.random.Generator
    ) -> None:
        self.data_summary, self.settings, self.rng = normalize_weights(data_summary), settings, rng
        self.column_count = d = data_summary.source.n_columns
        counts, max_count = settings.component_counts, count_weighted_rows(data_summary)
        self.component_counts = counts[: max(bisect_right(counts, max_count), 1)]
        k = choose_initial_count(self.component_counts)
        self.sample_size = _choose_sample_size(settings, k, d, max_count)
        self.scatter_type = choose_scatter_type(settings.covariance_type, d, max_count / k)
        # The search factorizes far more often, so it needs more rows to amortize dense matrices.
        rows_per_component = min(self.sample_size, max_count) / k
        rows_per_component *= min(PIPELINE_TUNING.dense_search_column_threshold / d, 1)
        self.search_scatter_type = choose_scatter_type(
            settings.covariance_type, d, rows_per_component
        )
        if isinstance(counts, range) and counts.start == 1:  # The row count bounds k.
            k = max(k, min(self.component_counts[-1], self.sample_size // (2 * d + 2)))
        else:
            k = self.component_counts[-1]
        _check_covariance_memory(k, d, self.scatter_type)
        self._unit_weight = settings.unit_weight
        if self._unit_weight is not None:
            self._unit_weight *= self.data_summary.total_weight / data_summary.total_weight

    @cached_property
    def e_step(self) -> EStep:
        """Its counts are numbers of observations, where the prior needs that."""
        settings, unit_weight = self.settings, self._unit_weight
        if unit_weight is None:
            is_sampled = settings.is_penalized or "sample" in vars(self)
            unit_weight = self.sample.unit_weight if is_sampled else 1.0
        cutoff = ROUNDING_LOG_CUTOFF if settings.is_plain_em else DEFAULT_LOG_CUTOFF
        return EStep(self.data_summary.source, 1 / unit_weight, cutoff)

    @cached_property
    def sample(self) -> WeightedSample:
        sample = draw_search_sample(self.data_summary, self.sample_size, self.rng)
        if self._unit_weight is None:
            return sample
        factor = sample.unit_weight / self._unit_weight
        weights = np.ones(len(sample.X)) if sample.weights is None else sample.weights
        weights = weights * (factor if sample.is_complete else min(factor, 1))
        row_count = sample.row_count * factor
        return sample._replace(weights=weights, row_count=row_count, unit_weight=self._unit_weight)

    @cached_property
    def column_statistics(self) -> ColumnStatistics:
        columns = compute_source_statistics(self.data_summary, self.sample)
        min_floor = np.maximum(self.settings.min_variance_floor, self.settings.reg_covar or 0)
        return columns._replace(variance_floor=np.maximum(columns.variance_floor, min_floor))

    @cached_property
    def background(self) -> BackgroundModel:
        if not self.settings.noise:
            return BackgroundModel()
        return BackgroundModel.from_column_statistics(self.column_statistics)

    @cached_property
    def search_sample(self) -> SearchSample:
        columns, prior = self.column_statistics, self.create_initial_prior(self.search_scatter_type)
        return SearchSample(
            self.sample.X, self.sample.weights, columns, prior, self.background, self.rng
        )

    @property
    def sampled_fraction(self) -> float:
        return min(self.search_sample.total_weight / self.sample.row_count, 1)

    @property
    def has_searched_most_rows(self) -> bool:
        return not self.settings.initial_parameters and self.sampled_fraction > 0.5

    def create_initial_prior(self, scatter_type: int) -> CovariancePrior:
        columns, is_dense = self.column_statistics, scatter_type == SCATTER_FULL
        prior = create_initial_prior(
            self.settings.covariance_type, is_dense, columns, self.sample.row_count
        )
        return adapt_to_sparse_columns(prior, self.sample.X, columns)

    def estimate_prior(self, statistics: SufficientStatistics) -> CovariancePrior:
        """Return the prior for the `statistics` of all rows."""
        initial_prior = self.create_initial_prior(self.scatter_type)
        return estimate_prior(initial_prior, self.background.drop_layers(statistics))

    def create_m_step(self, prior: CovariancePrior | None) -> MStep:
        """Return the M-step on all rows. It ignores `prior` if the settings specify plain EM."""
        settings = self.settings
        return MStep(
            settings.covariance_type,
            prior if settings.is_penalized else None,
            settings.reg_covar or 0.0,
            self.background,
            {name: settings.initial_parameters[name] for name in settings.fixed_names},
        )

    def list_notes(self, mixture: Mixture) -> list[str]:
        """Return notes on constant, redundant and rounded columns, if the fit drew a sample."""
        if "column_statistics" not in vars(self):
            return []
        return list_column_notes(
            self.sample.X,
            self.column_statistics,
            describe_columns(self.data_summary.source),
            mixture.covariance_model.get_variances().min(axis=0),
        )


def _choose_sample_size(settings: FitSettings, k: int, column_count: int, row_count: int) -> int:
    tuning = PIPELINE_TUNING
    low, high = tuning.min_sample_row_range
    # A small d allows more rows, and projection pursuit needs 3 d² rows.
    pursuit_rows = min(3 * column_count**2, TUNING.split_row_range[1])
    min_rows = min(max(tuning.min_sample_values // column_count, pursuit_rows, low), high)
    if settings.selects_component_count:
        min_rows = tuning.min_selection_sample_rows
    per_component = max(
        tuning.sample_rows_per_component, tuning.sample_rows_per_column * column_count
    )
    # Where EM on all rows dominates the cost, a larger sample gives it a better start.
    low_fraction, max_growth = tuning.min_sample_fraction, tuning.max_sample_growth
    per_component = int(
        np.clip(low_fraction * row_count / k, per_component, max_growth * per_component)
    )
    size = compute_sample_size(min_rows, per_component, k, column_count)
    return max(size, tuning.absolute_min_sample_rows)


def _check_covariance_memory(k: int, d: int, scatter_type: int) -> None:
    value_count = k * d * (d if scatter_type == SCATTER_FULL else 1)
    byte_count = 8 * PIPELINE_TUNING.covariance_copy_count * value_count
    hint = Message(t"Use fewer components or columns, or {Parameter('covariance_type', 'diag')}.")
    check_memory(byte_count, f"Fitting {k:,} components in {d:,} columns", hint)
