"""An EM iteration on all rows whose E-step also collects rows for the later stages."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastmix._compute.em_pass import make_row_outputs
from fastmix._compute.rows import compute_median
from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.base import Block
from fastmix._data.inputs import split_into_blocks
from fastmix._em.e_step import EStep
from fastmix._em.iteration import EMState
from fastmix._em.m_step import MStep
from fastmix._fitting.tuning import IMPORTANCE_SAMPLING_TUNING, RARE_COMPONENT_TUNING
from fastmix._utils.types import Array

NO_INDICES = np.arange(0)


class RowSubset(NamedTuple):
    """Rows with their sample weights and their E-step outputs."""

    X: Array
    weights: Array
    log_densities: Array
    labels: Array

    def take_rows(self, indices: Array) -> RowSubset:
        return RowSubset(self.X.take(indices, axis=0), *(values[indices] for values in self[1:]))

    def shuffle_rows(self, rng: np.random.Generator) -> RowSubset:
        return self.take_rows(rng.permutation(len(self.X)))

    def append_rows(self, other: RowSubset) -> RowSubset:
        return RowSubset(*map(np.concatenate, zip(self, other, strict=True)))

    def select_outliers(self, count: int = RARE_COMPONENT_TUNING.collected_row_count) -> RowSubset:
        """Return the `count` rows of lowest density, in their original order."""
        log_densities, count = self.log_densities, min(count, len(self.X))
        if count == 0:
            return self
        # A threshold from a strided subsample excludes most rows before the partition.
        subsample = log_densities[:: len(log_densities) // (32 * count) + 1]
        candidates = np.flatnonzero(log_densities <= np.partition(subsample, count - 1)[count - 1])
        lowest = log_densities[candidates].argpartition(count - 1)[:count]
        return self.take_rows(candidates[np.sort(lowest)])


class CollectedRows(NamedTuple):
    outliers: RowSubset  # The rows of lowest density
    rare_members: RowSubset  # A strided subsample of each rare component
    low_confidence: RowSubset  # An importance sample of rows whose responsibilities may change

    def append_rows(self, other: CollectedRows) -> CollectedRows:
        outliers, rare_members, low_confidence = map(
            RowSubset.append_rows, self, other, strict=True
        )
        return CollectedRows(outliers.select_outliers(), rare_members, low_confidence)


type BlockResult = tuple[SufficientStatistics, CollectedRows]


def collect_rows(
    e_step: EStep,
    m_step: MStep,
    scatter_type: int,
    rare_weight: float,
    subsample_fraction: float,
    statistics: SufficientStatistics,
    choices: Array | None,
) -> tuple[EMState, CollectedRows]:
    """Run an M-step on `statistics`, and then an E-step that collects rows.

    A component is rare if its weight is below `rare_weight`. The low-confidence rows are at most
    about `subsample_fraction` of all rows.
    """
    mixture, prior_term, penalty = m_step.estimate_mixture(statistics, choices)
    weights, row_count = mixture.weights, e_step.source.n_rows
    stride_by_component = {
        j: int(weights[j] * row_count // RARE_COMPONENT_TUNING.collected_row_count) + 1
        for j in np.flatnonzero(weights < rare_weight).tolist()
    }
    process_block = partial(
        _collect_block_rows,
        mixture.scorer,
        scatter_type,
        e_step.log_responsibility_cutoff,
        stride_by_component,
        subsample_fraction,
    )
    block_results = split_into_blocks(e_step.source).map_blocks(process_block)
    totals, rows = reduce(_merge_block_results, block_results)
    outliers = rows.outliers._replace(weights=rows.outliers.weights * e_step.weight_scale)
    state = EMState(mixture, e_step.apply_weight_scale(totals), choices, prior_term, penalty)
    return state, rows._replace(outliers=outliers)


def _merge_block_results(left: BlockResult, right: BlockResult) -> BlockResult:
    return left[0] + right[0], left[1].append_rows(right[1])


def _collect_block_rows(
    scorer: Scorer,
    scatter_type: int,
    log_responsibility_cutoff: float,
    stride_by_component: dict[int, int],
    subsample_fraction: float,
    block: Block,
) -> BlockResult:
    n = len(block.X)
    (log_densities, confidence), labels = np.empty((2, n), block.X.dtype), np.empty(n, int)
    outputs = make_row_outputs(
        len(scorer.weights), log_density=log_densities, labels=labels, confidence=confidence
    )
    statistics = scorer.run_pass(
        block.X, block.weights, scatter_type, outputs, log_responsibility_cutoff
    )
    weights = np.broadcast_to(1.0, n) if block.weights is None else block.weights
    if block.weights is not None:
        log_densities[weights == 0], labels[weights == 0] = np.inf, -1
        # The kernel multiplies the confidence by the sample weight.
        confidence = np.divide(confidence, weights, out=np.full(n, np.inf), where=weights > 0)
    rows = RowSubset(block.X, weights, log_densities, labels)
    outliers = rows.select_outliers()
    member_indices = [
        np.flatnonzero(labels == j)[::stride] for j, stride in stride_by_component.items()
    ]
    subsets = (
        outliers.take_rows(np.flatnonzero(outliers.weights)),
        rows.take_rows(np.concatenate([NO_INDICES, *member_indices])),
        _sample_low_confidence_rows(rows, confidence, subsample_fraction * n, block.start),
    )
    return statistics, CollectedRows(
        *(subset._replace(X=subset.X.astype(float, copy=False)) for subset in subsets)
    )


def _sample_low_confidence_rows(
    rows: RowSubset, confidence: Array, target_size: float, seed: int
) -> RowSubset:
    """Draw up to about `target_size` rows by their influence on the fit, with inverse weights."""
    if target_size == 0:
        return rows.take_rows(NO_INDICES)
    tuning, (X, weights, log_densities, _) = IMPORTANCE_SAMPLING_TUNING, rows
    probe_rows = slice(None, None, len(X) // 1024 + 1)
    if np.isnan(X[probe_rows].max()):
        confidence[np.isnan(X).any(axis=1)] *= tuning.missing_value_confidence
    candidates = np.flatnonzero(confidence < tuning.confidence_threshold)
    stride = int(len(candidates) / (tuning.max_candidates_per_row * target_size + 1)) + 1
    candidates = candidates[::stride]
    counts = stride * weights[candidates]
    deficits = compute_median(log_densities[probe_rows]) - log_densities[candidates]
    outlier_scores = deficits.clip(0, tuning.max_log_density_deficit) / np.sqrt(X.shape[1] / 2)
    importances = counts * np.sqrt(1 - confidence[candidates]) * (1 + outlier_scores)
    # The second bound makes the sample smaller if most candidates have high confidence.
    rate = min(
        target_size / (importances.sum() + 1e-300), 2 * len(counts) / (counts.sum() + 1e-300)
    )
    probabilities = np.minimum(importances * rate, 1)
    rng = np.random.default_rng([seed, 1])  # A plain seed may also have generated the rows.
    drawn = np.flatnonzero(rng.random(len(candidates)) < probabilities)
    # An extra row of weight 0 keeps the sample nonempty.
    sample = rows.take_rows(np.append(candidates[drawn], 0))
    return sample._replace(weights=np.append(counts[drawn] / probabilities[drawn], 0))
