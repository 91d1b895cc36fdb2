"""Short EM runs on the search sample, with Nesterov's momentum and adaptive restarts.

A run alternates the phases UPDATE, PASS and CHECK. Small runs are one task each. For large runs
the caller launches each phase, so that all threads share the blocks and components of one run.
"""

from fastmix._kernels.dialect import compute_scalar_log, kernel
from fastmix._kernels.em_job import ENTROPY_INDEX, LOG_LIKELIHOOD_INDEX, SCALAR_SUM_COUNT
from fastmix._kernels.search_job import (
    PHASE_CHECK,
    PHASE_PASS,
    PHASE_RUN,
    PHASE_UPDATE,
    RESULT_PENALTY,
    RESULT_PRIOR_TERM,
    RESULT_SIZE,
    RESULT_WEIGHT,
    RUN_ENTROPY,
    RUN_GAIN,
    RUN_LOG_LIKELIHOOD,
    RUN_MOMENTUM_STEPS,
    RUN_MONITORED,
    RUN_OBJECTIVE,
    RUN_STATE_SIZE,
    RUN_STATUS,
    RUN_STEP_COUNT,
    STATUS_FINISHED,
    STATUS_LAST_STEP,
    STATUS_RUNNING,
    SearchJob,
)
from fastmix._kernels.search_pass import get_block_sums, get_log_shift, run_block_pass
from fastmix._kernels.search_update import update_component
from fastmix._kernels.tasks import Task


def check_convergence(job: SearchJob, run: int) -> None:
    """Add up the objective of the last pass, accept or reject that step, and set the status."""
    runs = job.runs
    state = runs.states + run * RUN_STATE_SIZE
    state[RUN_STEP_COUNT] += 1.0
    is_last = state[RUN_STATUS] == STATUS_LAST_STEP
    if state[RUN_STEP_COUNT] > 0.0:
        log_likelihood = entropy = row_weight = 0.0
        for block in range(runs.block_starts[run], runs.block_starts[run + 1]):
            sums = get_block_sums(job, block)
            log_likelihood += sums[LOG_LIKELIHOOD_INDEX]
            entropy += sums[ENTROPY_INDEX]
            for i in range(job.blocks.entry_starts[block + 1] - job.blocks.entry_starts[block]):
                row_weight += sums[SCALAR_SUM_COUNT + i]
        weight = prior_term = penalty = 0.0
        for j in range(runs.component_starts[run], runs.component_starts[run + 1]):
            results = job.components.results + j * RESULT_SIZE
            weight += results[RESULT_WEIGHT]
            prior_term += results[RESULT_PRIOR_TERM]
            penalty += results[RESULT_PENALTY]
        log_likelihood += row_weight * (get_log_shift(job, run) - compute_scalar_log(weight))
        gain = log_likelihood - prior_term - state[RUN_MONITORED]
        if not gain >= 0.0 and state[RUN_MOMENTUM_STEPS] > 1.0 and not is_last:
            state[RUN_MOMENTUM_STEPS] = -1.0
        else:
            # Momentum hides slow progress for a step after a restart, so two gains must be small.
            if max(gain, state[RUN_GAIN] / 4) < runs.tolerance * row_weight:
                state[RUN_STATUS] = STATUS_LAST_STEP
            state[RUN_MOMENTUM_STEPS] = max(state[RUN_MOMENTUM_STEPS], 0.0) + 1.0
            state[RUN_GAIN] = gain
            state[RUN_MONITORED] = log_likelihood - prior_term
            state[RUN_LOG_LIKELIHOOD] = log_likelihood
            state[RUN_OBJECTIVE] = log_likelihood - penalty
            state[RUN_ENTROPY] = entropy
    if is_last:
        state[RUN_STATUS] = STATUS_FINISHED
    elif state[RUN_STEP_COUNT] + 1.0 >= runs.max_steps and state[RUN_STATUS] == STATUS_RUNNING:
        state[RUN_STATUS] = STATUS_LAST_STEP


def run_phase(job: SearchJob, phase: int, begin: int, end: int, task: Task) -> None:
    states = job.runs.states
    for item in range(begin, end):
        if phase == PHASE_UPDATE:
            if (
                states[job.components.run_indices[item] * RUN_STATE_SIZE + RUN_STATUS]
                <= STATUS_FINISHED
            ):
                update_component(job, item, task.scratch_doubles)
        elif phase == PHASE_PASS:
            if states[job.blocks.run_indices[item] * RUN_STATE_SIZE + RUN_STATUS] < STATUS_FINISHED:
                run_block_pass(job, item, task)
        elif states[item * RUN_STATE_SIZE + RUN_STATUS] < STATUS_FINISHED:
            check_convergence(job, item)
        else:
            states[item * RUN_STATE_SIZE + RUN_STATUS] = STATUS_FINISHED + 1


@kernel
def run_search_em(job: SearchJob, task: Task) -> None:
    if job.phase != PHASE_RUN:
        run_phase(job, job.phase, task.begin, task.end, task)
        return
    runs = job.runs
    for run in range(task.begin, task.end):
        state = runs.states + run * RUN_STATE_SIZE
        run_phase(
            job, PHASE_UPDATE, runs.component_starts[run], runs.component_starts[run + 1], task
        )
        while state[RUN_STATUS] < STATUS_FINISHED:
            run_phase(job, PHASE_PASS, runs.block_starts[run], runs.block_starts[run + 1], task)
            run_phase(job, PHASE_CHECK, run, run + 1, task)
            run_phase(
                job, PHASE_UPDATE, runs.component_starts[run], runs.component_starts[run + 1], task
            )
