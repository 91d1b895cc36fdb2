"""The wrapper of the kernel that runs a batch of short EM runs on the search sample."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import CovariancePrior, estimate_update_cost
from fastmix._compute.em_pass import (
    DEFAULT_LOG_CUTOFF,
    FLOAT32,
    GAUSSIAN_FAMILY,
    NO_OUTPUTS,
    choose_block_row_count,
    estimate_imputation_cost,
    get_max_layout,
)
from fastmix._compute.missing_patterns import compute_pattern_keys
from fastmix._compute.rows import make_kernel_rows, round_up
from fastmix._compute.scorer import MAX_FLOAT32_ERROR_GROWTH
from fastmix._compute.search_blocks import RowGroups, compute_starts, divide_into_blocks
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._kernels import search_job as fields
from fastmix._kernels.covariance import MIN_POINT_MASS_ROWS
from fastmix._kernels.density import PackedComponents
from fastmix._kernels.em_job import EMJob
from fastmix._kernels.missing_values import MissingValueModel
from fastmix._kernels.search_em import run_search_em
from fastmix._kernels.search_job import (
    ComponentTable,
    RunTable,
    SearchJob,
    compute_search_layout,
    pad_candidate_count,
)
from fastmix._kernels.search_update import count_update_scratch
from fastmix._runtime import threads
from fastmix._runtime.launch import MAX_BATCH_COST, MIN_TASK_COST, Workload, create_launcher
from fastmix._utils.types import Array

# Narrow rows reach a fraction of the peak rate, so a second thread gains from this cost on.
MIN_PARALLEL_COST = MIN_TASK_COST / 2
NO_COMPONENTS = PackedComponents(0, None, None, None, None, None, None, None, 0)


class PackedSample(NamedTuple):
    """Centered rows in the precision of the search."""

    X: Array  # (n, d)
    complete_rows: Array  # With the missing values filled
    weights: Array | None
    max_missing_count: int  # In one row


class EMBatch(NamedTuple):
    """Independent EM runs, with their components concatenated. Each ends with its background."""

    component_counts: Array  # (n_runs,)
    statistics: SufficientStatistics
    choices: Array
    rows: RowGroups
    labels: Array | None = None  # (any, n); the runs start from these, if given.
    label_indices: Array | None = None  # (n_runs,) each run's row of `labels`


class RowRanking(NamedTuple):
    """The two most probable components of each sample row."""

    first: Array
    second: Array
    odds: Array  # The second's responsibility over the first's


class EMBatchResult(NamedTuple):
    statistics: SufficientStatistics
    choices: Array
    costs: Array  # By component, as in `CovarianceEstimates`
    penalties: Array  # By component
    objectives: Array  # By run
    entropies: Array  # By run
    ranking: RowRanking | None
    log_densities: Array | None  # With the ranking; of each row, up to a constant
    work: float  # Multiply-adds
    has_lost_precision: bool  # If so, the result is invalid, and float64 is required.


def estimate_evaluation_cost(prior: CovariancePrior, missing_count: float = 0) -> float:
    """Return the multiply-adds of the E-step and M-step for one row and one component."""
    d, m = len(prior.scale), missing_count
    imputation_cost = estimate_imputation_cost(1, prior.is_dense, d, m) if m else 0
    return 30 + 4 * d + prior.is_dense * 0.75 * d * d + imputation_cost


def run_em_batch(
    sample: PackedSample,
    prior: CovariancePrior,
    background_variances: Array,
    batch: EMBatch,
    max_steps: int,
    tolerance: float,
    *,
    rank_rows: bool = False,
) -> EMBatchResult:
    """Run each EM run until it gains less than `tolerance` per row and step, or for `max_steps`.

    The result does not depend on the thread count. `rank_rows` requires a single run.
    """
    (n, d), dtype, run_count = sample.X.shape, sample.X.dtype, len(batch.component_counts)
    component_starts = compute_starts(batch.component_counts.tolist())
    row_indices, missing_count = batch.rows.indices, 0.0
    if sample.max_missing_count:
        row_indices, missing_count = _sort_by_missing_pattern(sample.X, batch.rows)
    evaluation_cost = estimate_evaluation_cost(prior, missing_count)
    entry_size = 1 + d + (round_up(d, 4) ** 2 if prior.is_dense else d)
    blocks, block_starts, max_rows, density_count = divide_into_blocks(
        batch.rows, component_starts.tolist(), evaluation_cost, entry_size
    )
    states = np.zeros((run_count, fields.RUN_STATE_SIZE))
    states[:, fields.RUN_MONITORED] = -1e300
    is_labeled = batch.labels is not None
    states[:, fields.RUN_STEP_COUNT if is_labeled else fields.RUN_MOMENTUM_STEPS] = -1
    if max_steps + is_labeled <= 1:
        states[:, fields.RUN_STATUS] = fields.STATUS_LAST_STEP
    label_offsets = None if batch.label_indices is None else batch.label_indices * n
    components = _create_components(batch, sample, prior)
    ranking = RowRanking(np.zeros(n, int), np.zeros(n, int), np.zeros(n)) if rank_rows else None
    log_densities = np.zeros(n, dtype) if rank_rows else None
    template = EMJob(
        rows=make_kernel_rows(sample.X, np.zeros(d, dtype), row_indices),
        weights=sample.weights,
        model=NO_COMPONENTS,
        family=GAUSSIAN_FAMILY,
        labels=None,
        missing_model=MissingValueModel(
            components.precisions if prior.is_dense else None, sample.max_missing_count
        ),
        outputs=NO_OUTPUTS._replace(log_density=log_densities),
        log_responsibility_cutoff=DEFAULT_LOG_CUTOFF,
        log_density_offset=0.0,
        scatter_type=batch.statistics.scatter_type,
        block_row_count=choose_block_row_count(
            max_rows, sample.X, blocks.max_candidates, batch.statistics.scatter_type
        ),
    )
    job = SearchJob(
        phase=fields.PHASE_RUN,
        template=template,
        complete_rows=sample.complete_rows,
        prior=prior.packed,
        is_tied=int(prior.covariance_type == "tied"),
        background_variances=background_variances,
        n_layers=len(background_variances),
        runs=RunTable(
            component_starts,
            block_starts,
            label_offsets,
            batch.labels,
            states,
            max_steps,
            tolerance,
        ),
        blocks=blocks,
        components=components,
        ranking=fields.RowRanking(*(ranking or (None, None, None))),
    )
    pass_cost = evaluation_cost * density_count
    update_cost = estimate_update_cost(prior) * len(batch.choices)
    _launch_job(job, pass_cost * dtype.itemsize / 8, update_cost)

    results, starts = np.asarray(components.results), component_starts[:-1]
    objectives = states[:, fields.RUN_OBJECTIVE]
    objectives = objectives + np.add.reduceat(results[:, fields.RESULT_SELECTION_GAIN], starts)
    # Rounding errors in a component of a few rows do not affect the search.
    weights = np.asarray(components.weights).tolist()
    min_weight = min(MIN_POINT_MASS_ROWS, sum(weights) / len(weights) / 4)
    is_precise = math.isfinite(sum(objectives.tolist())) and all(
        growth < MAX_FLOAT32_ERROR_GROWTH or weight < min_weight
        for growth, weight in zip(
            results[:, fields.RESULT_ERROR_GROWTH].tolist(), weights, strict=True
        )
    )
    step_count = sum(states[:, fields.RUN_STEP_COUNT].tolist()) / run_count + is_labeled
    return EMBatchResult(
        SufficientStatistics(
            components.weights, components.means, components.scatters, template.scatter_type
        ),
        components.choices,
        results[:, fields.RESULT_COST],
        results[:, fields.RESULT_PENALTY],
        objectives,
        states[:, fields.RUN_ENTROPY],
        ranking,
        log_densities,
        (pass_cost + update_cost) * step_count,
        dtype == FLOAT32 and not is_precise,
    )


def _sort_by_missing_pattern(X: Array, rows: RowGroups) -> tuple[Array, float]:
    """Return `rows.indices` sorted within each span, and the mean missing count of a row."""
    hashes, missing_counts = compute_pattern_keys(X)
    segments = np.unique(rows.spans).searchsorted(np.arange(len(rows.indices)), side="right")
    order = np.lexsort([hashes[rows.indices], missing_counts[rows.indices], segments])
    return rows.indices[order], float(missing_counts.mean())


def _create_components(
    batch: EMBatch, sample: PackedSample, prior: CovariancePrior
) -> ComponentTable:
    statistics, dtype = batch.statistics, sample.X.dtype
    k, d = statistics.means.shape
    return ComponentTable(
        run_indices=np.arange(len(batch.component_counts)).repeat(batch.component_counts),
        weights=np.maximum(statistics.counts, 1e-12),
        means=statistics.means.copy(),
        scatters=statistics.scatter.copy(),
        choices=batch.choices.copy(),
        results=np.zeros((k, fields.RESULT_SIZE)),
        packed_means=np.zeros((k, d), dtype),
        packed_scales=np.zeros((k, d), dtype),
        packed_factors=np.empty((k, d * d * prior.is_dense), dtype),
        factor_indices=np.zeros(k, np.int64),
        precisions=np.empty(statistics.scatter.shape) if sample.max_missing_count else None,
    )


def _launch_job(job: SearchJob, pass_cost: float, update_cost: float) -> None:
    """Run each EM run as one task, or else each phase of all runs as one launch."""
    dtype, states = np.asarray(job.complete_rows).dtype, np.asarray(job.runs.states)
    run_count, step_cost = len(states), pass_cost + update_cost
    scratch = _size_scratch(job)

    def create_phase(phase: int, item_count: int, cost: float) -> Callable[[], Array]:
        # Items differ in cost, so each is a task of its own if the launch is parallel at all.
        item_cost = cost / item_count
        if cost > MIN_PARALLEL_COST:
            item_cost = max(item_cost, MIN_TASK_COST * min(2, 128 / item_count))
        workload = scratch._replace(n_items=item_count, item_cost=item_cost)
        return create_launcher(run_search_em, job._replace(phase=phase), dtype, workload)

    total_cost = step_cost * job.runs.max_steps + 5 * update_cost
    occupies_threads = run_count >= threads.get_thread_count() or step_cost < MIN_PARALLEL_COST
    if occupies_threads and total_cost / run_count < MAX_BATCH_COST / 4:
        create_phase(fields.PHASE_RUN, run_count, total_cost)()
        return
    run_passes = create_phase(fields.PHASE_PASS, len(job.blocks.run_indices), pass_cost)
    check_runs = create_phase(fields.PHASE_CHECK, run_count, 1)
    update_components = create_phase(
        fields.PHASE_UPDATE, len(job.components.weights), 4 * update_cost
    )
    statuses = states[:, fields.RUN_STATUS]
    update_components()
    while min(statuses.tolist()) < fields.STATUS_FINISHED:
        run_passes()
        check_runs()
        update_components()


def _size_scratch(job: SearchJob) -> Workload:
    template, prior, k = job.template, job.prior, job.blocks.max_candidates
    pass_layout = get_max_layout(template._replace(model=NO_COMPONENTS._replace(k=k)))
    layout = compute_search_layout(k, prior.d)
    return Workload(
        n_items=0,
        item_cost=0,
        n_reals=layout.size + pass_layout.n_reals,
        n_ints=pad_candidate_count(k) + pass_layout.n_ints,
        n_doubles=count_update_scratch(prior.d, prior.is_dense),
    )
