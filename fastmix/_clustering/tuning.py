"""The tuned constants of k-means and of peeling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KMeansTuning:
    # The row sample on which the swap search runs
    min_sample_rows: int = 4096
    sample_rows_per_center: int = 100
    # The uniform sample on which an out-of-core source is seeded
    min_stream_sample_rows: int = 100_000

    # A round of k-means++ computes the pairwise distances of about this many draws at most.
    max_seeding_draws: int = 256
    # LocalSearch++ steps per center: the ε in the guarantee of Choo et al.
    local_search_steps_per_center: float = 1 / 32

    # Steps of nearly twice the way to the means converge sooner, and to lower minima.
    relaxation: float = 1.9
    # Relaxed runs end when an iteration removes less than this fraction of the inertia.
    coarse_tol: float = 3e-3  # Sufficient to rank the centers
    fine_tol: float = 1e-4  # Sufficient to compare solutions
    # A run ends if this many more iterations at its current rate would not reach the best inertia.
    forecast_iterations: int = 8

    # A move replaces up to this many centers, or this fraction of them if that is more.
    swap_count: int = 7
    swap_fraction: float = 0.1
    # The distance from an existing center to an added one, in standard deviations
    split_distance: float = 2.0
    # Random factors between this and 1 vary the choice of clusters to split between moves.
    min_jitter: float = 0.5

    # Moves continue while they remove this fraction of the inertia per iteration.
    min_gain_per_iteration: float = 2e-3
    # They also continue within these multiply-adds (a few milliseconds).
    min_operation_budget: float = 5e7


@dataclass(frozen=True)
class PeelingTuning:
    # Annuli counted in the first attempt to find an empty one
    initial_annulus_count: int = 4096
    # Rows whose distance exceeds their own radius by this factor belong to another component.
    min_separation_ratio: int = 3
    # Sufficient to estimate each column's scale and resolution
    column_sample_rows: int = 4096


KMEANS_TUNING = KMeansTuning()
PEELING_TUNING = PeelingTuning()
