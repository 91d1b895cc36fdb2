"""Tuned constants of EM and of variance-reduced EM."""

from dataclasses import dataclass

MIN_COUNT = 1e-12  # Replaces a component count of zero in divisions and logarithms.


@dataclass(frozen=True)
class EMTuning:
    """Tuned constants of the M-step and of SQUAREM. Counts are weighted numbers of rows."""

    # A component with a smaller count is empty.
    min_nonempty_count: float = 0.5

    # In mean log-likelihood; float32 rounding loses less in a step.
    max_rounding_loss: float = 1e-4

    # SQUAREM. In EM steps; a shorter extrapolation gains less than its verification pass costs.
    min_step_length: float = 1.5
    # Multiplies the maximum step length after each accepted extrapolation of that length.
    step_length_growth: float = 4.0
    # Added to the convergence rate per nat of label entropy: where components overlap, a fast
    # mode of convergence can mask a slow one.
    entropy_rate_margin: float = 10.0

    # An extrapolation that multiplies the penalty by more has collapsed a component.
    max_penalty_growth: float = 1.1

    # "auto" considers full covariances up to the first column count, and never above the second.
    # In between, it requires so many rows per component and column.
    dense_column_range: tuple[int, int] = (32, 1024)
    dense_rows_per_column: float = 1.5
    # So many columns that hold one value in most rows, and such a fraction of all, are sparse data.
    min_sparse_columns: int = 16
    min_sparse_fraction: float = 1 / 3

    # Of the two background layers: one for moderate outliers, one for extreme outliers.
    initial_background_weights: tuple[float, float] = (0.02, 0.001)


@dataclass(frozen=True)
class VarianceReductionTuning:
    """Tuned constants of variance-reduced EM."""

    # This many iterations on this fraction of the rows cost less than one pass over all rows.
    max_subsample_iterations: int = 24
    max_subsample_fraction: float = 1 / 32
    # Bounds the memory of the subsample.
    max_subsample_values: int = 1 << 20
    # With fewer values, or fewer rows per row of the search sample, a pass over all rows costs
    # little more than an iteration on the subsample.
    min_value_count: int = 1 << 20
    min_row_ratio: int = 12
    # Relative to the predicted gain; the sampling error of the subsample is larger.
    relative_tolerance: float = 1e-2
    # If a pass realizes less of the predicted gain, the subsample is too small for this mixture.
    min_realized_gain_fraction: float = 0.25


EM_TUNING = EMTuning()
VARIANCE_REDUCTION_TUNING = VarianceReductionTuning()
