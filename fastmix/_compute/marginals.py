"""Log-densities of draws from a mixture under many patterns of missing values."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fastmix._compute.em_pass import FLOAT64, ROUNDING_LOG_CUTOFF
from fastmix._compute.rows import make_kernel_rows, round_up
from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import get_diagonals
from fastmix._kernels import marginals
from fastmix._kernels.dialect import MAX_VECTOR_WIDTH
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

MAX_BATCH_VALUES = 1 << 18  # Precision-weighted directions stay in cache between patterns.
MIN_BATCH_DRAWS = 16  # Amortizes the matrix inversion of each pattern.
MAX_SQUARED_MAHALANOBIS = 1e10  # The kernel subtracts squared distances of up to this size.


def is_well_conditioned(scorer: Scorer, variances: Array) -> bool:
    """Return whether the kernel's subtraction avoids catastrophic cancellation.

    It does not if a component is very narrow relative to the extent of the mixture.
    """
    extents = np.ptp(scorer.means, axis=0) + np.sqrt(variances.max(axis=0))
    precision_diagonals = get_diagonals(scorer.compute_precisions())
    return bool((precision_diagonals * extents**2).max() < MAX_SQUARED_MAHALANOBIS)


def compute_marginal_log_densities(
    scorer: Scorer,
    missing_masks: Array,
    labels: Array,
    directions: Array,
    get_squared_radii: Callable[[int], Array],
) -> Array:
    """Return the (patterns, draws) log-densities of the draws' observed values.

    Draw i lies along `directions[i]` from the mean of component `labels[i]`. With c observed
    columns, its squared Mahalanobis distance in them is `get_squared_radii(c)[i]`. Consecutive
    rows of `missing_masks` with equal c share a kernel call.
    """
    patterns = np.where(missing_masks, np.nan, 0)
    log_densities = np.empty((len(missing_masks), len(labels)))
    observed_counts = np.count_nonzero(~missing_masks, axis=1)
    precisions = scorer.compute_precisions()
    model = _transpose_components(scorer, precisions)
    run_boundaries = [0, *np.flatnonzero(np.diff(observed_counts)) + 1, len(observed_counts)]
    batch_size = max(MIN_BATCH_DRAWS, MAX_BATCH_VALUES // scorer.means.size)
    for component in range(len(scorer.means)):
        component_draws = np.flatnonzero(labels == component)
        for start in range(0, len(component_draws), batch_size):
            draw_indices = component_draws[start : start + batch_size]
            batch = _DrawBatch(scorer, model, precisions, component, directions[draw_indices])
            for begin, end in pairwise(run_boundaries):
                squared_radii = get_squared_radii(observed_counts[begin])[draw_indices]
                log_densities[begin:end, draw_indices] = batch.compute_log_densities(
                    patterns[begin:end], squared_radii
                )
    return log_densities


def _transpose_components(scorer: Scorer, precisions: Array) -> marginals.TransposedComponents:
    k = len(precisions)
    # Padding lanes repeat real components. A float64 Vector has at most half the maximum width.
    components = np.arange(round_up(k, MAX_VECTOR_WIDTH // 2)) % k
    transposed = np.ascontiguousarray(precisions.T.take(components, -1))
    return marginals.TransposedComponents(transposed, len(components), precisions.ndim == 3, 0)


class _DrawBatch:
    """The pattern-independent terms for a batch of directions from one component's mean."""

    def __init__(
        self,
        scorer: Scorer,
        model: marginals.TransposedComponents,
        precisions: Array,
        component: int,
        directions: Array,
    ) -> None:
        mean_offsets = (scorer.means[component] - scorer.means)[:, None]
        weighted_offsets, weighted_directions = (
            vectors @ precisions if precisions.ndim == 3 else vectors * precisions[:, None]
            for vectors in (mean_offsets, directions)
        )
        quadratic_forms = np.empty((len(directions), 3, len(mean_offsets)))
        quadratic_forms[:, 0] = np.vecdot(weighted_offsets, mean_offsets).T
        quadratic_forms[:, 1] = 2 * np.vecdot(weighted_directions, mean_offsets).T
        quadratic_forms[:, 2] = np.vecdot(weighted_directions, directions).T
        self._scorer, self._model, self._component = scorer, model, component
        self._weighted_offsets = _flatten_with_padding(weighted_offsets[:, 0].T)
        self._weighted_directions = _flatten_with_padding(weighted_directions.transpose(1, 2, 0))
        self._quadratic_forms = _flatten_with_padding(quadratic_forms)

    def compute_log_densities(self, patterns: Array, squared_radii: Array) -> Array:
        """Return (patterns, draws) log-densities. All `patterns` must have equally many NaN."""
        k, d = self._scorer.means.shape
        n_draws, missing_count = len(squared_radii), int(np.isnan(patterns[0]).sum())
        scorer, model = self._scorer, self._model._replace(max_missing_count=missing_count)
        log_normalizers, inverse_degrees, exponents = scorer.weighted_log_normalizers, None, None
        if scorer.degrees_of_freedom is not None:
            log_normalizers = scorer.compute_student_log_normalizers(d - missing_count)
            inverse_degrees = _flatten_with_padding(scorer.inverse_degrees)
            exponents = _flatten_with_padding((missing_count - d - scorer.degrees_of_freedom) / 2)
        out = np.empty((len(patterns), n_draws))
        job = marginals.MarginalJob(
            patterns=make_kernel_rows(patterns, None),
            model=model,
            k=k,
            source_component=self._component,
            n_draws=n_draws,
            weighted_log_normalizers=_flatten_with_padding(log_normalizers),
            inverse_degrees=inverse_degrees,
            exponents=exponents,
            weighted_offsets=self._weighted_offsets,
            weighted_directions=self._weighted_directions,
            quadratic_forms=self._quadratic_forms,
            squared_radii=squared_radii,
            log_responsibility_cutoff=ROUNDING_LOG_CUTOFF,
            out=out,
        )
        covariance_width = missing_count if model.is_dense else 1
        draw_cost = missing_count * (covariance_width + 8) + 60
        inversion_cost = missing_count * covariance_width**2
        pattern_cost = (k + 16) * (n_draws * draw_cost + inversion_cost)
        layout = marginals.compute_marginal_layout(
            d, k, n_draws, missing_count, model.is_dense, MAX_VECTOR_WIDTH
        )
        workload = Workload(
            len(patterns), pattern_cost, n_reals=layout.n_reals, n_ints=layout.n_ints
        )
        run_kernel(marginals.write_marginal_densities, job, FLOAT64, workload)
        return out


def _flatten_with_padding(values: Array) -> Array:
    """Return a flat copy followed by zeros, so that a vector load at any element is in bounds."""
    padded = np.zeros(values.size + MAX_VECTOR_WIDTH)
    padded[: values.size].reshape(values.shape)[...] = values
    return padded
