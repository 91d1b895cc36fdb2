"""Tuned constants of the stages of a fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PipelineTuning:
    """Tuned constants of the search sample and of the final EM run."""

    min_sample_values: int = 1 << 15
    min_sample_row_range: tuple[int, int] = (2048, 8192)
    # Replaces that range where the component count is selected.
    min_selection_sample_rows: int = 20_000
    # The larger of these two gives each component enough rows for a full covariance.
    sample_rows_per_component: int = 200
    sample_rows_per_column: int = 20
    # Those rows grow, up to this factor, until the sample is this fraction of all rows.
    max_sample_growth: int = 2
    min_sample_fraction: float = 1 / 6
    # Takes precedence over the memory limit of the sample.
    absolute_min_sample_rows: int = 100
    # With more columns, the rows that the search needs for full covariances grow with d squared.
    dense_search_column_threshold: int = 96
    # tol="auto", in nats per parameter and row. A fit overfits by half a nat per parameter.
    tolerance_per_parameter: float = 0.1
    # With fewer parameters, it falls with their square: passes are cheap, and slow modes matter.
    tolerance_parameter_count: int = 400
    min_auto_tolerance: float = 1e-6
    # From a start that has seen few of the rows, EM crosses plateaus that a larger value stops on.
    max_auto_tolerance: float = 1e-3
    # How often the final EM run may replace empty components.
    max_reseed_count: int = 3
    # Copies of all the covariances that EM and its worker threads hold at once.
    covariance_copy_count: int = 16


@dataclass(frozen=True)
class RareComponentTuning:
    """Tuned constants of the search for rare components."""

    # With fewer rows in the search sample, the search cannot distinguish one cluster from two.
    rare_sample_rows: int = 50
    max_move_count: int = 32  # Additions or exchanges
    # The search may miss a cluster with up to so many rows in its sample.
    max_undetectable_sample_rows: int = 30
    # A set of outliers with more than this times the pooled variance is a tail, not a cluster.
    max_relative_variance: float = 4.0
    # The number of clusters that peeling looks for among the outliers.
    outlier_cluster_count: int = 4
    # Rows of lowest density to collect; also the approximate limit per rare component.
    collected_row_count: int = 1000


@dataclass(frozen=True)
class ImportanceSamplingTuning:
    """Tuned constants of the sample of low-confidence rows for variance-reduced EM."""

    # Computing the importance of more rows per sampled row costs more time than it saves.
    max_candidates_per_row: int = 6
    # A complete row with at least this confidence contributes almost the same to every E-step.
    confidence_threshold: float = 0.999
    # Multiplies the confidence of a row that has a missing value.
    missing_value_confidence: float = 0.9
    # Below the median log-density. The cap keeps a few outliers from dominating the sample.
    max_log_density_deficit: float = 30.0


@dataclass(frozen=True)
class CoresetTuning:
    """Tuned constants of the coreset of `partial_fit`."""

    min_rows: int = 10_000
    # The larger of these two gives each component enough rows to be split later.
    rows_per_component: int = 400
    rows_per_column: int = 20
    # Of the capacity, reserved for the rows of lowest density, which may start a new cluster.
    outlier_fraction: float = 0.1
    # The search is repeated whenever the total weight has grown by this factor.
    search_growth_factor: float = 1.5
    # The search is also repeated if many new rows lie below this quantile of the log-density.
    outlier_quantile: float = 0.01
    # With fewer rows per column, moment matching restores variances but not correlations.
    min_matching_rows_per_column: int = 4


PIPELINE_TUNING = PipelineTuning()
RARE_COMPONENT_TUNING = RareComponentTuning()
IMPORTANCE_SAMPLING_TUNING = ImportanceSamplingTuning()
CORESET_TUNING = CoresetTuning()
