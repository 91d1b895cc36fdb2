"""Arora and Kannan's peeling algorithms (sections 3.4 and 3.5), in the paper's notation."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastmix._clustering.tuning import PEELING_TUNING
from fastmix._compute.distances import (
    compute_squared_distances,
    count_rows_in_annuli,
    find_smallest_ball,
)
from fastmix._compute.em_pass import compute_cluster_statistics
from fastmix._compute.variance import compute_max_variance
from fastmix._data.base import Block
from fastmix._data.column_statistics import compute_column_statistics
from fastmix._data.distinct_rows import sum_equal_row_weights
from fastmix._distributions.mixture import Mixture
from fastmix._em.m_step import MStep, choose_scatter_type
from fastmix._em.prior import create_initial_prior, estimate_prior
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array


class PeelingRound(NamedTuple):
    """The quantities of one round of peeling: an entry of `AroraKannan.rounds_`.

    Section 3.4 (`method="spherical"`) has no β, ν, s or β′. It sets `s` to 0 and the rest to NaN.

    Attributes
    ----------
    center : int
        The index of the row x at the center of the ball.
    alpha : float
        The radius α of the smallest ball (step 1).
    beta : float
        The largest variance β of the rows in that ball (step 2).
    nu : float
        The width ν of an annulus (step 3).
    s : int
        The 1-based index of the first empty annulus (step 3).
    beta_prime : float
        The largest variance β′ of the rows within α + sν (step 4).
    radius : float
        The radius of the removed ball (step 5).
    size : int
        The number of removed rows.
    """

    center: int
    alpha: float
    beta: float
    nu: float
    s: int
    beta_prime: float
    radius: float
    size: int


class PeelingParameters(NamedTuple):
    """The constants of a run. They depend on the original row count N, not the remaining one."""

    min_weight: float
    ball_row_count: int  # m = ⌈3·w_min·N/4⌉
    margin: float  # Step 5's multiple of √β′
    spherical_radius_factor: float  # Section 3.4's multiple of the minimum distance
    candidate_count: int | None  # Rows tried as the center x; None tries all.


def compute_peeling_parameters(
    n: int, d: int, min_weight: float, delta: float, margin: float | None, sample_centers: bool
) -> PeelingParameters:
    """Return the constants for n rows in d columns, with failure probability `delta`."""
    t = math.log(30 * n**2 / delta)  # Sufficient for the union bound
    # This many random rows include one from every component, with probability 1 - δ/10.
    candidate_count = math.ceil(math.log(10 / (delta * min_weight)) / (0.9 * min_weight))
    return PeelingParameters(
        min_weight,
        ball_row_count=max(2, math.ceil(3 * min_weight * n / 4 - 1e-9)),
        margin=3 * (math.log(n / delta) + 1) if margin is None else margin,
        spherical_radius_factor=1 + 4.5 * t / math.sqrt(d),
        candidate_count=candidate_count if sample_centers else None,
    )


class RadialDistances:
    """The distances of the rows `X[row_indices]` from the row `X[center_index]`."""

    def __init__(self, X: Array, row_indices: Array, center_index: int) -> None:
        self.X, self.row_indices, self.center_index = X, row_indices, center_index
        squared_distances = compute_squared_distances(X, X, np.array([center_index]), row_indices)
        self.values = np.sqrt(squared_distances[0], dtype=np.float64)

    def find_ball_radius(self, row_count: int) -> float:
        """Return the radius of the smallest closed ball that contains `row_count` rows."""
        return float(np.partition(self.values, row_count - 1)[row_count - 1])

    def select_within(self, radius: float) -> Array:
        """Return the indices of the rows in the closed ball of `radius`."""
        return self.row_indices[self.values <= radius]

    def find_empty_annulus(self, start: float, width: float) -> int:
        """Return the smallest s with no distance in (start + (s - 1)·width, start + s·width]."""
        annulus_count = PEELING_TUNING.initial_annulus_count
        while True:
            counts = count_rows_in_annuli(
                self.values[:, None], np.zeros(1), start, width, annulus_count
            )
            assert counts is not None
            if counts.min() == 0:
                return int(counts.argmin()) + 1
            annulus_count *= 4

    def drop_center_duplicates(self) -> Self:
        """Return the distances without the other rows that equal the center."""
        is_kept = (self.values > 0) | (self.row_indices == self.center_index)
        return type(self)(self.X, self.row_indices[is_kept], self.center_index)


def peel_general_component(
    X: Array, row_indices: Array, candidate_indices: Array, parameters: PeelingParameters
) -> tuple[PeelingRound, Array]:
    """Find the remaining component of least radius (section 3.5, steps 1 to 5).

    Return the round's quantities and the indices of the rows to remove.
    """
    # Step 1: the smallest ball that contains most of a component of the minimum weight.
    center_index, _ = find_smallest_ball(
        X, parameters.ball_row_count, row_indices, candidate_indices
    )
    distances = all_distances = RadialDistances(X, row_indices, center_index)
    alpha = distances.find_ball_radius(parameters.ball_row_count)
    if alpha == 0:  # Duplicates of x would give β = 0 and exclude the rest of its component.
        distances = distances.drop_center_duplicates()
        alpha = _find_deduplicated_radius(distances, parameters.ball_row_count)
    # Step 2: β underestimates σ_max², because the ball contains only part of the component.
    beta, _ = compute_max_variance(X, distances.select_within(alpha))
    # Step 3: grow the ball up to an empty annulus. ν is too small to skip to another component.
    nu = math.sqrt(parameters.min_weight * beta / 8)
    s = distances.find_empty_annulus(start=alpha, width=nu) if nu > 0 else 1
    inner_radius = alpha + s * nu
    # Step 4: this ball contains most of the component, so β′ is a better estimate.
    beta_prime, _ = compute_max_variance(X, distances.select_within(inner_radius))
    # Step 5: enlarge the ball to contain the whole component.
    radius = inner_radius + parameters.margin * math.sqrt(beta_prime)
    removed_indices = all_distances.select_within(radius)
    size = len(removed_indices)
    return PeelingRound(center_index, alpha, beta, nu, s, beta_prime, radius, size), removed_indices


def peel_spherical_component(
    X: Array, row_indices: Array, candidate_indices: Array, parameters: PeelingParameters
) -> tuple[PeelingRound, Array]:
    """Find the remaining spherical component of least radius (section 3.4).

    Distances within a spherical Gaussian concentrate, so their minimum determines its radius.
    """
    center_index, squared_distance = find_smallest_ball(X, 2, row_indices, candidate_indices)
    if squared_distance == 0:  # Equal rows are a point mass, or else not a pair of draws.
        counts = sum_equal_row_weights(X[row_indices], np.ones(len(row_indices)))
        if counts.max() >= parameters.ball_row_count:
            center_index = int(row_indices[counts.argmax()])
        else:
            center_index, _ = find_smallest_ball(X, 2, row_indices[counts > 0], candidate_indices)
    distances = RadialDistances(X, row_indices, center_index)
    nonzero_distances = distances.values[distances.values > 0]
    is_point_mass = len(row_indices) - len(nonzero_distances) >= parameters.ball_row_count
    alpha = 0.0 if is_point_mass else float(nonzero_distances.min())
    radius = alpha * parameters.spherical_radius_factor
    removed_indices = distances.select_within(radius)
    peeling_round = PeelingRound(
        center_index, alpha, math.nan, math.nan, 0, math.nan, radius, len(removed_indices)
    )
    return peeling_round, removed_indices


def _find_deduplicated_radius(distances: RadialDistances, ball_row_count: int) -> float:
    """Return step 1's α when the component may have fewer than `ball_row_count` rows, or only x."""
    row_count = min(ball_row_count, len(distances.row_indices))
    alpha = distances.find_ball_radius(row_count)
    boundary_index = distances.row_indices[distances.values == alpha][0]
    boundary_distances = RadialDistances(distances.X, distances.row_indices, boundary_index)
    boundary_radius = boundary_distances.find_ball_radius(max(row_count - 1, 1))
    if boundary_radius * PEELING_TUNING.min_separation_ratio < alpha:
        # The row on the ball's boundary belongs to another component.
        return float(distances.values[distances.values < alpha / 2].max())
    return alpha


def peel_components(
    X: Array,
    parameters: PeelingParameters,
    peel_component: Callable[[Array, Array, Array, PeelingParameters], tuple[PeelingRound, Array]],
    rng: np.random.Generator,
) -> tuple[Array, list[PeelingRound]]:
    """Remove components while enough rows remain for step 1 (step 6).

    Return each row's round index, or -1 if it was never removed, and the rounds.
    """
    labels, row_indices, rounds = np.full(len(X), -1), np.arange(len(X)), list[PeelingRound]()
    candidate_count = parameters.candidate_count
    while len(row_indices) >= parameters.ball_row_count:
        report_progress(ProgressEvent("peel", len(rounds)))
        candidate_indices = row_indices
        if candidate_count is not None and candidate_count < len(row_indices):
            candidate_indices = np.sort(rng.choice(row_indices, candidate_count, replace=False))
        peeling_round, removed_indices = peel_component(
            X, row_indices, candidate_indices, parameters
        )
        labels[removed_indices] = len(rounds)
        rounds.append(peeling_round)
        row_indices = np.flatnonzero(labels < 0)
    return labels, rounds


def label_by_first_ball(centers: Array, radii: list[float], block: Block) -> Array:
    """Return the index of the first ball that contains each row, or -1."""
    labels, row_indices = np.full(len(block.X), -1), np.arange(len(block.X))
    for label, radius in enumerate(radii):
        if len(row_indices):
            center = centers[[label]].astype(block.X.dtype)
            squared_distances = compute_squared_distances(center, block.X, None, row_indices)[0]
            is_inside = np.sqrt(squared_distances, dtype=np.float64) <= radius
            labels[row_indices[is_inside]] = label
            row_indices = row_indices[~is_inside]
    return labels


def estimate_mixture(X: Array, labels: Array, centers: Array, spherical: bool) -> Mixture:
    """Return the mixture with the weight, mean and covariance of each peeled cluster."""
    sample = X[:: len(X) // PEELING_TUNING.column_sample_rows + 1].astype(np.float64)
    covariance_type, rows_per_cluster = "spherical" if spherical else "auto", len(X) / len(centers)
    scatter_type = choose_scatter_type(covariance_type, X.shape[1], rows_per_cluster)
    statistics = compute_cluster_statistics(X, labels, centers, scatter_type)
    columns = compute_column_statistics(sample)
    prior = create_initial_prior(covariance_type, statistics.is_dense, columns, len(X))
    m_step = MStep(covariance_type, estimate_prior(prior, statistics))
    return m_step.estimate_mixture(statistics, None).mixture
