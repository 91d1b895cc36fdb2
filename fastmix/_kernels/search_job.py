"""The arguments of a batch of independent EM runs on the search sample."""

from typing import NamedTuple

from fastmix._kernels.covariance import PackedPrior
from fastmix._kernels.dialect import Doubles, Ints, Reals
from fastmix._kernels.em_job import EMJob

# What an item of the kernel is
PHASE_RUN = 0  # A whole run, from its first step to its last
PHASE_PASS = 1  # The E-step on a block of rows
PHASE_CHECK = 2  # The convergence check of a run
PHASE_UPDATE = 3  # The M-step of a component

# The state of a run, stored as doubles
RUN_STATUS = 0
RUN_STEP_COUNT = 1
RUN_MOMENTUM_STEPS = 2  # Since the last restart; -1 if the last step is rejected
RUN_MONITORED = 3  # The log-likelihood less the prior terms, which EM increases
RUN_GAIN = 4  # Of the last accepted step
RUN_LOG_LIKELIHOOD = 5
RUN_OBJECTIVE = 6
RUN_ENTROPY = 7
RUN_STATE_SIZE = 8

STATUS_RUNNING = 0
STATUS_LAST_STEP = 1  # It has no momentum, and writes the outputs for each row.
STATUS_FINISHED = 2

# The results for a component, stored as doubles
RESULT_WEIGHT = 0  # With which the last pass ran
RESULT_LOG_CONSTANT = 1
RESULT_PRIOR_TERM = 2
RESULT_PENALTY = 3
RESULT_COST = 4  # At the final statistics, for the best choice
RESULT_SELECTION_GAIN = 5  # Of that choice over the one in use
RESULT_ERROR_GROWTH = 6  # Of rounding errors in the pass
RESULT_SIZE = 7


class RunTable(NamedTuple):
    component_starts: Ints  # (n_runs + 1,)
    block_starts: Ints  # (n_runs + 1,)
    label_offsets: Ints  # (n_runs,) into `labels`
    labels: Ints  # By sample row. If not null, the runs start from these and not from statistics.
    states: Doubles  # (n_runs, RUN_STATE_SIZE)
    max_steps: int
    tolerance: float  # The gain per step and unit of weight at which a run stops


class BlockTable(NamedTuple):
    """Each block is some rows of one run, and the candidate components that may claim them."""

    run_indices: Ints  # (n_blocks,)
    row_spans: Ints  # (n_blocks, 2) into the row indices
    entry_starts: Ints  # (n_blocks + 1,) into `candidates`
    candidates: Ints  # (n_entries,) component indices
    entry_blocks: Ints  # (n_entries,)
    component_entries: Ints  # (n_entries,) the entries in the order of their components
    component_entry_starts: Ints  # (n_components + 1,)
    sums: Doubles  # For each block, what `run_em_pass` sums
    entry_size: int  # The sums for one candidate
    max_candidates: int


class ComponentTable(NamedTuple):
    """The components of all runs. The statistics and choices are updated in place."""

    run_indices: Ints
    weights: Doubles
    means: Doubles
    scatters: Doubles
    choices: Doubles
    results: Doubles  # (n_components, RESULT_SIZE)
    packed_means: Reals  # The parameters of the next pass
    packed_scales: Reals
    packed_factors: Reals
    factor_indices: Ints
    precisions: Doubles  # With the shape of `scatters`; null unless values are missing


class RowRanking(NamedTuple):
    """The two most probable components of each sample row. Null if they are not requested."""

    first: Ints
    second: Ints
    odds: Doubles  # The second's responsibility over the first's


class SearchJob(NamedTuple):
    phase: int
    template: EMJob  # The rows and options of a pass, with no components
    complete_rows: Reals  # The sample with its missing values filled, for a start from labels
    prior: PackedPrior
    is_tied: int
    background_variances: Doubles  # (n_layers, d); the background's mean is zero.
    n_layers: int  # The last components of each run
    runs: RunTable
    blocks: BlockTable
    components: ComponentTable
    ranking: RowRanking


class SearchLayout(NamedTuple):
    """Offsets into a worker's scratch reals; the pass's own scratch follows."""

    scales: int
    intercepts: int
    constants: int
    size: int


def pad_candidate_count(count: int) -> int:
    return (count + 31) // 32 * 32  # A multiple of every float64 vector width


def compute_search_layout(max_candidates: int, d: int) -> SearchLayout:
    count = 2 * pad_candidate_count(max_candidates)  # Keeps each part aligned
    size = count * d
    return SearchLayout(size, 2 * size, 3 * size, 3 * size + count)
