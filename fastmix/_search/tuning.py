"""Tuned constants of the search."""

from dataclasses import dataclass
from typing import NamedTuple


class Effort(NamedTuple):
    """When a run of EM stops."""

    max_steps: int
    tolerance: float  # The gain in the objective per parameter and step; overfitting is 0.5.


@dataclass(frozen=True)
class SearchTuning:
    # Enough to discard a poor start or split, to compare fits, and to hand one to the final EM
    screening: Effort = Effort(3, 0.02)
    comparison: Effort = Effort(8, 0.01)
    convergence: Effort = Effort(24, 0.002)

    # A row with so many times the median weight is a point mass, which every stage must see.
    point_mass_ratio: float = 16.0

    # The starts read the larger of these, which is enough for k-means.
    min_start_rows: int = 1024
    start_rows_per_component: int = 50
    lloyd_steps: int = 10
    # Small inputs get more k-means starts, until these cost so many multiply-adds per EM step.
    start_work: float = 3e6
    max_start_count: int = 8
    # In nats per row. A start that gains less over one Gaussian has found no clusters.
    min_start_gain: float = 0.1
    # The first component count, where it is selected
    initial_component_count: int = 8
    min_restart_rows: int = 20  # Per component, for a start with more components
    # In nats per component, where k is selected: any sample holds some spurious cluster.
    selection_penalty: float = 3.0
    # The least multiple of BIC's penalty for a sample of many rows; less would admit its noise.
    min_penalty_fraction: float = 0.4

    # For covariance_type="auto" and a given k: the weight of a nat of information in the labels,
    # in nats of the objective. For a move it is at most so many times the misfit per row.
    information_weight: float = 0.2
    information_weight_per_misfit: float = 10.0
    standard_error_count: float = 1.5  # The margin that a move's gain must exceed

    # Components are separate clusters if their shared entropy is below this fraction of the cost
    # of a removal.
    max_separated_overlap: float = 0.1

    # Above this component count, each row is scored against a candidate list.
    max_exact_count: int = 32

    # A split is tested on at most 3 d² rows, as projection pursuit needs, within this range.
    split_row_range: tuple[int, int] = (600, 4096)
    # In nats; the projections of Gaussian rows seldom gain more.
    min_split_evidence: float = 10.0
    max_pursuit_starts: int = 20
    splits_tried: int = 3  # For each component, by falling evidence
    # A component whose weight or mean (in deviations) changes by more is tested again.
    max_cached_change: float = 0.15

    # The neighbors of a removed component adapt, so that at least this fraction of its cost stays.
    min_cost_fraction: float = 0.2
    max_failed_rounds: int = 3
    # The starts and moves stop after the larger of `min_work` multiply-adds and `max_passes`.
    min_work: float = 1.5e8
    max_passes: float = 40


TUNING = SearchTuning()
