"""The best split of each component: a screening test of each proposal, then EM on its own rows."""

from dataclasses import dataclass

import numpy as np

from fastmix._compute.search_blocks import RowGroups
from fastmix._compute.search_em import EMBatch, EMBatchResult
from fastmix._compute.search_partitions import (
    SPLIT_MAIN_AXIS,
    SPLIT_PURSUIT,
    SPLIT_PURSUIT_PEAK,
    propose_splits,
)
from fastmix._compute.sufficient_statistics import SufficientStatistics, get_diagonals
from fastmix._em.tuning import EM_TUNING
from fastmix._search.sample import SearchSample
from fastmix._search.tuning import TUNING, Effort
from fastmix._utils.types import Array


@dataclass(eq=False)
class Split:
    gain: float = -np.inf  # In the objective, with the other components held fixed
    halves: SufficientStatistics | None = None
    is_tested: bool = False  # If not, the screening test found the component Gaussian.
    is_tried: bool = False  # Whether a move has used it

    @property
    def is_concentric(self) -> bool:
        """Whether the halves' means are within one deviation, as those of a core and its tail."""
        assert self.halves is not None
        variances = (get_diagonals(self.halves.scatter) / self.halves.counts[:, None]).max(axis=0)
        return np.square(np.diff(self.halves.means, axis=0) / np.sqrt(variances + 1e-300)).sum() < 1


def find_splits(sample: SearchSample, rows: RowGroups, is_forced: bool) -> list[Split]:
    """Return the best split of each group of `rows`.

    Unless `is_forced`, EM runs only on the proposals with significant evidence.
    """
    splits = [Split(is_tested=is_forced) for _ in rows.spans]
    indices = np.flatnonzero(rows.spans[:, 1] - rows.spans[:, 0] > 1)
    if len(indices) == 0:
        return splits
    begins, ends = rows.spans[indices].T
    weights = np.array(
        [sample.weights.take(rows.indices[begin:end]).sum() for begin, end in rows.spans[indices]]
    )
    low, high = TUNING.split_row_range
    max_rows = min(max(3 * sample.column_count**2, low), high)
    rows = rows._replace(spans=np.column_stack([begins, np.minimum(ends, begins + max_rows)]))

    effort = TUNING.comparison if sample.has_missing_values else Effort(1, 0)
    zero_labels = np.zeros((1, sample.row_count), np.int64)
    parents = sample.run_from_labels(rows, np.ones_like(indices), zero_labels, 0 * indices, effort)
    labels, groups, proposals = _select_proposals(sample, rows, parents.statistics, is_forced)
    if len(groups) == 0:
        return splits
    groups, runs, result = _fit_halves(sample, rows, labels, groups, proposals)

    # The log-likelihood grows with the rows that were left out, but the penalty does not.
    scales = (weights / parents.statistics.counts)[groups]
    penalties = result.penalties.reshape(-1, 2).sum(axis=1)[runs] - parents.penalties[groups]
    gains = (result.objectives[runs] - parents.objectives[groups] + penalties) * scales - penalties
    is_valid = _has_two_halves(result)
    for index, run, gain in zip(
        indices[groups].tolist(), runs.tolist(), gains.tolist(), strict=True
    ):
        splits[index] = Split(is_tested=True)
        if is_valid[run]:
            splits[index] = Split(gain, result.statistics[2 * run : 2 * run + 2], is_tested=True)
    return splits


def _select_proposals(
    sample: SearchSample, rows: RowGroups, statistics: SufficientStatistics, is_forced: bool
) -> tuple[Array, Array, Array]:
    """Return the labels of all proposals, and the group and proposal index of those to try."""
    d = sample.column_count
    directions = sample.rng.standard_normal((min(d // 4 * 4 + 4, TUNING.max_pursuit_starts), d))
    labels, evidence, work = propose_splits(
        sample.packed, sample.prior, rows, statistics, directions
    )
    sample.work += work
    evidence[:, [SPLIT_PURSUIT, SPLIT_PURSUIT_PEAK]] -= d  # Pursuit fits d parameters.
    is_tried = is_forced | (evidence.max(axis=1) > TUNING.min_split_evidence)
    # Components that overlap heavily show no other sign than a long axis.
    evidence[is_tried & np.isfinite(evidence[:, SPLIT_MAIN_AXIS]), SPLIT_MAIN_AXIS] = np.inf
    ranks = (-evidence).argsort(kind="stable").argsort()
    groups, proposals = np.nonzero(
        (ranks < TUNING.splits_tried) & (evidence > TUNING.min_split_evidence)
    )
    return labels, groups, proposals


def _fit_halves(
    sample: SearchSample, rows: RowGroups, labels: Array, groups: Array, proposals: Array
) -> tuple[Array, Array, EMBatchResult]:
    """Screen the proposals, and continue each group's best.

    Return those groups, the index of each one's run, and the results of the runs.
    """
    counts, screened_rows = np.full(len(groups), 2), rows._replace(spans=rows.spans[groups])
    is_tiny = sample.is_tiny(TUNING.splits_tried)
    effort = TUNING.comparison if is_tiny else TUNING.screening
    screened = sample.run_from_labels(screened_rows, counts, labels, proposals, effort)
    order = np.lexsort((-screened.objectives, ~_has_two_halves(screened), groups))
    best = order[np.diff(groups[order], prepend=-1) > 0]
    if is_tiny:
        return groups[best], best, screened
    halves = (2 * best[:, None] + (0, 1)).ravel()
    best_rows = rows._replace(spans=screened_rows.spans[best])
    batch = EMBatch(counts[best], screened.statistics[halves], screened.choices[halves], best_rows)
    return groups[best], np.arange(len(best)), sample.run_batch(batch, TUNING.comparison)


def _has_two_halves(result: EMBatchResult) -> Array:
    return result.statistics.counts.reshape(-1, 2).min(axis=1) >= EM_TUNING.min_nonempty_count
