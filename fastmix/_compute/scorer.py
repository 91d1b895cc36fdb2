"""Packing a mixture for the fused EM pass, and choosing the precision and code path per block."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastmix._compute.em_pass import (
    DEFAULT_LOG_CUTOFF,
    FLOAT32,
    FLOAT64,
    GAUSSIAN_FAMILY,
    NO_MISSING_VALUES,
    NO_OUTPUTS,
    UNDERFLOW_LOG_CUTOFF,
    PackedMixture,
    choose_block_row_count,
    estimate_workload,
    run_em_job,
)
from fastmix._compute.linalg import apply_in_batches, invert_lower_triangular
from fastmix._compute.missing_patterns import compute_pattern_keys
from fastmix._compute.rows import make_kernel_rows
from fastmix._compute.sufficient_statistics import (
    SCATTER_FULL,
    SCATTER_NONE,
    SCATTER_POOLED,
    SufficientStatistics,
    get_diagonals,
)
from fastmix._kernels.density import LOG_2PI, PackedComponents
from fastmix._kernels.em import run_em_pass
from fastmix._kernels.em_job import FINITE_CHECK_INDEX, EMJob, RowOutputs
from fastmix._kernels.missing_values import (
    MissingValueModel,
)
from fastmix._kernels.student import FAMILY_STUDENT, STUDENT_SUM_COUNT, ComponentFamily
from fastmix._runtime.launch import prepare_serial_call
from fastmix._utils.types import Array

# Rounding errors grow by a component's condition number times its offset in standard deviations.
# Above this factor, float32 retains fewer than three digits, so the pass runs in float64.
MAX_FLOAT32_ERROR_GROWTH = 1e4
# In standard deviations. A mean that is farther from the origin is subtracted before scaling.
MAX_STANDARDIZED_OFFSET = 1e5
MAX_CONVERTED_VALUES = 1 << 21  # Converted to float64 at a time
# The rounding error of a Student log-density is proportional to the degrees of freedom.
MAX_FLOAT32_DEGREES_PER_COLUMN = 1e3
MAX_STUDENT_DEGREES = 1e8  # From here on, the Gaussian log-density is the more accurate.


class Whitening(NamedTuple):
    """For each component, the linear map from x - mean to a standard normal variable."""

    factor_indices: Array  # (k,) the index in `factors`, or -1 if the map is diagonal
    factors: Array  # (n_factors, d, d) inverse Cholesky factors, lower triangular
    scales: Array  # (k, d) the diagonal of the map


class Scorer:
    """A Gaussian or Student mixture in the form that the kernels evaluate.

    Parameters
    ----------
    weights : ndarray of shape (k,)
        The mixing weights, including those of any background components.
    means : ndarray of shape (k, d)
    whitening : Whitening
    degrees_of_freedom : ndarray of shape (k,), optional
        For Student components. Infinity marks a Gaussian among them.
    """

    def __init__(
        self,
        weights: Array,
        means: Array,
        whitening: Whitening,
        degrees_of_freedom: Array | None = None,
    ) -> None:
        self.weights, self.means, self.whitening = weights, means, whitening
        self.degrees_of_freedom = degrees_of_freedom
        self._packed_mixtures: dict[tuple[np.dtype, bool], PackedMixture] = {}

    @cached_property
    def weighted_log_normalizers(self) -> Array:
        """Each component's log(weight * density) at its mean, if it were Gaussian."""
        log_weights = np.log(np.maximum(self.weights, 1e-300))
        log_determinants = np.log(self.whitening.scales).sum(1)
        return log_weights + log_determinants - self.means.shape[1] / 2 * LOG_2PI

    @cached_property
    def inverse_degrees(self) -> Array:
        """The inverse degrees of freedom, with zero for the components that count as Gaussian."""
        degrees = self.degrees_of_freedom
        if degrees is None:
            return np.zeros(len(self.weights))
        return np.where(degrees < MAX_STUDENT_DEGREES, 1 / degrees, 0)

    def compute_student_log_normalizers(self, observed_count: int) -> Array:
        """Return `weighted_log_normalizers` for Student rows with so many observed values."""
        log_ratios = [
            math.lgamma((1 / inverse + observed_count) / 2)
            - math.lgamma(0.5 / inverse)
            + observed_count / 2 * math.log(2 * inverse)
            if inverse
            else 0.0
            for inverse in self.inverse_degrees.tolist()
        ]
        return self.weighted_log_normalizers + log_ratios

    @cached_property
    def cholesky_factors(self) -> Array:
        """The Cholesky factors of the covariances: the inverses of `whitening.factors`."""
        return apply_in_batches(invert_lower_triangular, self.whitening.factors.copy())

    @cached_property
    def supports_float32(self) -> bool:
        """Whether the range and the conditioning of the parameters allow a pass in float32."""
        _, factors, scales = self.whitening
        max_offset = abs((self.means - self.means[self.weights.argmax()]) * scales).max()
        condition = 1.0
        if len(factors):  # A column's precision given all others, over that given the earlier ones
            pivots = np.einsum("kaa->ka", factors) ** 2
            condition = (np.einsum("kab,kab->kb", factors, factors) / pivots).max()
        is_in_range = scales.min() > 1e-12 and scales.max() < 1e12 and abs(self.means).max() < 1e30
        if self.degrees_of_freedom is not None:
            min_inverse = self.inverse_degrees.min(initial=1, where=self.inverse_degrees > 0)
            is_in_range &= min_inverse * MAX_FLOAT32_DEGREES_PER_COLUMN * scales.shape[1] >= 1
        return bool(is_in_range and condition * max(max_offset, 1) < MAX_FLOAT32_ERROR_GROWTH)

    @cached_property
    def factor_precisions(self) -> Array | None:
        """The precision matrix of each of `whitening.factors`, or None if there is no factor."""
        factors = self.whitening.factors
        return np.ascontiguousarray(factors.mT @ factors) if len(factors) else None

    def compute_precisions(self) -> Array:
        """Return the precision matrices, or their diagonals if every component is diagonal."""
        factor_indices, _, scales = self.whitening
        if self.factor_precisions is None:
            return scales**2
        precisions = scales[:, :, None] ** 2 * np.eye(scales.shape[1])
        is_dense = factor_indices >= 0
        precisions[is_dense] = self.factor_precisions[factor_indices[is_dense]]
        return precisions

    def compute_expected_log_likelihood(self, statistics: SufficientStatistics) -> float:
        """Return the expected complete-data log-likelihood (EM's Q function) of `statistics`."""
        factor_indices, factors, scales = self.whitening
        counts, scatter = statistics.counts, statistics.scatter
        shifts = statistics.means - self.means
        diagonal, dense = np.flatnonzero(factor_indices < 0), np.flatnonzero(factor_indices >= 0)
        squares = get_diagonals(scatter)[diagonal] + counts[diagonal, None] * shifts[diagonal] ** 2
        mahalanobis_sum = np.vdot(scales[diagonal] ** 2, squares)
        if len(dense):
            factors = factors[factor_indices[dense]] if len(factors) > 1 else factors
            scatter = scatter[dense] if len(scatter) > 1 else scatter
            mahalanobis_sum += ((factors @ scatter) * factors).sum()
            whitened_shifts = factors @ shifts[dense, :, None]
            mahalanobis_sum += counts[dense] @ (whitened_shifts**2).sum(axis=(1, 2))
        return float(counts @ self.weighted_log_normalizers - mahalanobis_sum / 2)

    def run_pass(
        self,
        X: Array,
        weights: Array | None = None,
        scatter_type: int = SCATTER_NONE,
        outputs: RowOutputs = NO_OUTPUTS,
        log_responsibility_cutoff: float = DEFAULT_LOG_CUTOFF,
    ) -> SufficientStatistics:
        """Run the E-step on `X`, fill `outputs`, and return the statistics of the rows.

        The floating-point arrays in `outputs` must have the dtype of `X`. NaN in `X` is a missing
        value, and an infinite value raises `InfiniteValueError`.
        """
        arguments = weights, scatter_type, outputs, log_responsibility_cutoff
        # Checking a strided sample of rows for NaN usually avoids a failed pass.
        has_missing = math.isnan(X[:: max(1, len(X) // 64)].max())
        if not has_missing and (X.dtype == FLOAT64 or self.supports_float32):
            statistics, is_finite = run_em_job(*self._build_job(X, None, *arguments))
            if is_finite:
                return statistics
        if X.dtype == FLOAT64:
            return self._run_with_missing_values(X, *arguments)
        return self._run_in_float64(X, *arguments)

    def prepare_scoring_call(
        self, X: Array, outputs: RowOutputs
    ) -> tuple[Callable[[], None], Array]:
        """Return a call that scores the current contents of `X`, and a view of its finite check.

        After a call, element 0 of the view is NaN if `X` had a non-finite value, else zero.
        """
        job, mixture = self._build_job(X, None, None, SCATTER_NONE, outputs, UNDERFLOW_LOG_CUTOFF)
        call, sums = prepare_serial_call(run_em_pass, job, X.dtype, estimate_workload(job, mixture))
        return call, sums[FINITE_CHECK_INDEX:]

    def _run_with_missing_values(
        self, X: Array, weights: Array | None, scatter_type: int, outputs: RowOutputs, cutoff: float
    ) -> SufficientStatistics:
        """Run separate passes on groups of rows, sorted by their missing count and pattern."""
        hashes, missing_counts = compute_pattern_keys(X)
        # Imputed values differ between components, so their scatter is pooled afterwards.
        unpooled_type = SCATTER_FULL if scatter_type == SCATTER_POOLED else scatter_type
        d, incomplete = X.shape[1], np.flatnonzero(missing_counts)
        keys = [missing_counts] if self.factor_precisions is None else [hashes, missing_counts]
        incomplete = incomplete[np.lexsort([key[incomplete] for key in keys])]
        order = np.concatenate([np.flatnonzero(missing_counts == 0), incomplete])
        sorted_counts = missing_counts[order]
        # The parameters of a Student pass depend on the missing count.
        min_counts = [0, 1, d] if self.degrees_of_freedom is None else range(d + 1)
        starts = sorted_counts.searchsorted(np.array(min_counts, sorted_counts.dtype)).tolist()
        arguments, parts = (weights, unpooled_type, outputs), []
        for begin, end in pairwise(starts):
            if begin < end:
                job, mixture = self._build_job(
                    X, order[begin:end], *arguments, cutoff, int(sorted_counts[end - 1])
                )
                mixture = mixture._replace(
                    typical_missing_count=int(sorted_counts[(begin + end) // 2])
                )
                parts.append(run_em_job(job, mixture)[0])
        if starts[-1] < len(X):
            parts.append(self._score_empty_rows(order[starts[-1] :], *arguments))
        statistics = reduce(add, parts)
        if scatter_type == SCATTER_POOLED and len(statistics.counts) > 1:
            pooled_scatter = statistics.scatter.sum(0, keepdims=True)
            return replace(statistics, scatter=pooled_scatter, scatter_type=SCATTER_POOLED)
        return statistics

    def _score_empty_rows(
        self, row_indices: Array, weights: Array | None, scatter_type: int, outputs: RowOutputs
    ) -> SufficientStatistics:
        """Do the work of a pass for rows with no observed value, whose posterior is the prior."""
        k, d = self.means.shape
        log_determinants = np.log(self.whitening.scales).sum(axis=1)
        terms = self.weighted_log_normalizers - log_determinants + d / 2 * LOG_2PI
        log_density = np.logaddexp.reduce(terms)
        posterior = np.exp(terms - log_density)
        # The background has the index 0 here, and so the label -1.
        scores = np.r_[posterior[outputs.n_components :].sum(), posterior[: outputs.n_components]]
        values = log_density, scores.argmax() - 1, scores.max(), scores[1:], posterior @ self.means
        for output, value in zip(outputs[:-1], values, strict=True):
            if output is not None:
                np.asarray(output)[row_indices] = value
        total_weight = len(row_indices) if weights is None else weights[row_indices].sum()
        counts, means, student_sums = total_weight * posterior, self.means.copy(), None
        log_likelihood, entropy = total_weight * log_density, counts @ (log_density - terms)
        if scatter_type == SCATTER_NONE:
            counts, means, scatter = np.empty(0), np.empty((0, 0)), np.empty((0, 0))
        else:
            scatter = (self._compute_covariances(scatter_type == SCATTER_FULL).T * counts).T
            if self.degrees_of_freedom is not None:
                student_sums = np.zeros((STUDENT_SUM_COUNT, k, d + 1))
                student_sums[0, :, 0] = counts
        return SufficientStatistics(
            counts, means, scatter, scatter_type, log_likelihood, entropy, student_sums
        )

    def _compute_covariances(self, is_dense: bool) -> Array:
        """Return the matrices (k, d, d) if `is_dense`, and else their diagonals."""
        factor_indices, factors, scales = self.whitening
        covariances = scales[:, :, None] ** -2 * np.eye(scales.shape[1]) if is_dense else scales**-2
        if len(factors):
            lower, has_factor = self.cholesky_factors, factor_indices >= 0
            products = lower @ lower.mT if is_dense else np.vecdot(lower, lower)
            covariances[has_factor] = products[factor_indices[has_factor]]
        return covariances

    def _run_in_float64(
        self, X: Array, weights: Array | None, scatter_type: int, outputs: RowOutputs, cutoff: float
    ) -> SufficientStatistics:
        """Convert float32 `X` to float64 in chunks, and convert each chunk's outputs back."""
        parts = []
        chunk_size = max(1, MAX_CONVERTED_VALUES // (X.shape[1] + outputs.n_components))
        for start in range(0, len(X), chunk_size):
            span = slice(start, start + chunk_size)
            targets: list[Any] = [
                None if output is None else np.asarray(output)[span] for output in outputs[:-1]
            ]
            buffers = [_allocate_float64_buffer(target) for target in targets]
            if outputs.imputed is not None:  # The kernel writes only the missing values.
                buffers[-1][...] = X[span]
            chunk = X[span].astype(FLOAT64)
            chunk_weights = None if weights is None else weights[span]
            chunk_outputs = RowOutputs._make([*buffers, outputs.n_components])
            parts.append(self.run_pass(chunk, chunk_weights, scatter_type, chunk_outputs, cutoff))
            del chunk  # Free it before the next one is allocated, which would double the peak.
            for target, buffer in zip(targets, buffers, strict=True):
                if target is not buffer:
                    np.maximum(buffer, -np.finfo(FLOAT32).max, out=target)
        return reduce(add, parts)

    def _build_job(
        self,
        X: Array,
        row_indices: Array | None,
        weights: Array | None,
        scatter_type: int,
        outputs: RowOutputs,
        cutoff: float,
        max_missing_count: int = 0,
    ) -> tuple[EMJob, PackedMixture]:
        has_missing = max_missing_count > 0
        key = X.dtype, has_missing
        mixture = self._packed_mixtures.get(key)
        if mixture is None:
            mixture = self._packed_mixtures.setdefault(key, self._pack_mixture(*key))
        missing_model = NO_MISSING_VALUES
        if has_missing:
            missing_model = MissingValueModel(self.factor_precisions, max_missing_count)
        components, family = mixture.components, GAUSSIAN_FAMILY
        if self.degrees_of_freedom is not None:
            observed_count = X.shape[1] - max_missing_count
            log_normalizers = self.compute_student_log_normalizers(observed_count)
            log_normalizers = (log_normalizers - mixture.log_density_offset).astype(X.dtype)
            components = components._replace(log_normalizers=np.zeros_like(log_normalizers))
            family = ComponentFamily(
                FAMILY_STUDENT, self.inverse_degrees, log_normalizers, observed_count
            )
        if X.dtype != FLOAT64:  # Keep responsibilities, and products with them, normal in float32.
            cutoff = max(cutoff, -80.0 if scatter_type == SCATTER_NONE else -40.0)
        rows = make_kernel_rows(X, mixture.origin, row_indices)
        job = EMJob(
            rows,
            weights,
            components,
            family,
            None,
            missing_model,
            outputs,
            cutoff,
            mixture.log_density_offset,
            scatter_type,
            choose_block_row_count(rows.n, X, len(self.weights), scatter_type),
        )
        return job, mixture

    def _pack_mixture(self, dtype: np.dtype, has_missing: bool) -> PackedMixture:
        """Convert the parameters to `dtype`, relative to the component of maximum weight."""
        factor_indices, factors, scales = self.whitening
        k, reference_index = len(factor_indices), self.weights.argmax()
        origin = self.means[reference_index].astype(dtype)
        means = np.ascontiguousarray(self.means - origin, dtype)
        log_density_offset = float(self.weighted_log_normalizers[reference_index])
        centers, n_dense = self.means - origin, int(np.count_nonzero(factor_indices >= 0))
        is_near_origin = abs(centers * scales).max() < MAX_STANDARDIZED_OFFSET
        is_tied = is_near_origin and len(factors) == 1 < n_dense == k and not has_missing
        if is_tied:  # The kernel whitens each row once, and the components become spherical.
            centers = (centers - means[0]) @ factors[0].T
            factor_indices, scales, n_dense = np.full(k, -1), np.ones(scales.shape), 1
        to_reals = partial(np.ascontiguousarray, dtype=dtype)
        components = PackedComponents(
            k=k,
            means=means,
            log_normalizers=to_reals(self.weighted_log_normalizers - log_density_offset),
            factor_indices=factor_indices,
            factors=to_reals(factors),
            scales=to_reals(scales),
            centers=to_reals(centers),
            intercepts=to_reals(-centers * scales) if is_near_origin else None,
            is_tied=int(is_tied),
        )
        return PackedMixture(origin, components, log_density_offset, n_dense)


def _allocate_float64_buffer(output: Array | None) -> Any:
    """Return a float64 buffer for a float32 `output`, and any other `output` unchanged."""
    return output if output is None or output.dtype != FLOAT32 else np.empty(output.shape)
