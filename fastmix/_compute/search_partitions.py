"""The wrappers of the kernels that partition rows for the search: starts and split proposals."""

from statistics import NormalDist

import numpy as np

from fastmix._compute.covariance_prior import CovariancePrior
from fastmix._compute.rows import make_kernel_rows
from fastmix._compute.search_blocks import RowGroups
from fastmix._compute.search_em import PackedSample
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._kernels import search_splits, search_starts
from fastmix._kernels.search_splits import BIN_COUNT, SPLIT_COUNT, SplitJob, compute_split_layout
from fastmix._kernels.search_splits import SPLIT_MAIN_AXIS as SPLIT_MAIN_AXIS
from fastmix._kernels.search_splits import SPLIT_PURSUIT as SPLIT_PURSUIT
from fastmix._kernels.search_splits import SPLIT_PURSUIT_PEAK as SPLIT_PURSUIT_PEAK
from fastmix._kernels.search_starts import StartJob, compute_start_layout
from fastmix._runtime.launch import Workload, run_kernel
from fastmix._utils.types import Array

_INNER_BIN_EDGES = np.linspace(-4, 4, BIN_COUNT + 1)[1:-1]
_NORMAL_MASSES = np.diff([0, *map(NormalDist().cdf, _INNER_BIN_EDGES), 1])


def create_partitions(
    sample: PackedSample,
    row_count: int,
    peeling_row_count: int,
    k: int,
    kmeans_count: int,
    lloyd_steps: int,
    column_factors: Array,
    rng: np.random.Generator,
) -> Array:
    """Return labels (n_starts, n) for the first `row_count` rows, and -1 for the others.

    Start i multiplies the columns by `column_factors[i]`. The first `kmeans_count` starts run
    k-means++ and at most `lloyd_steps` Lloyd steps, and the others peel.
    """
    X, start_count = sample.complete_rows, len(column_factors)
    d = X.shape[1]
    labels = np.full((start_count, len(X)), -1)
    rows = make_kernel_rows(X, np.zeros(d, X.dtype))._replace(n=row_count)
    uniforms = rng.random((start_count, k, 4))
    job = StartJob(
        rows,
        sample.weights,
        k,
        peeling_row_count,
        kmeans_count,
        lloyd_steps,
        column_factors,
        uniforms,
        labels,
    )
    layout = compute_start_layout(row_count, d, k)
    cost = 20 * row_count * (k + 20) * (d + 4)
    workload = Workload(
        start_count, cost, n_reals=layout.n_reals, n_ints=layout.n_ints, n_doubles=layout.n_doubles
    )
    run_kernel(search_starts.create_partitions, job, X.dtype, workload)
    return labels


def propose_splits(
    sample: PackedSample,
    prior: CovariancePrior,
    rows: RowGroups,
    statistics: SufficientStatistics,
    directions: Array,
) -> tuple[Array, Array, float]:
    """Propose bipartitions of each group of `rows`, whose `statistics` are given.

    `directions` (a multiple of 4, d) start projection pursuit. Return the labels (SPLIT_COUNT, n),
    the evidence (n_groups, SPLIT_COUNT), which is -inf for an absent proposal, and the work.
    """
    X, sizes = sample.complete_rows, rows.spans[:, 1] - rows.spans[:, 0]
    d, max_rows = X.shape[1], int(sizes.max())
    labels = np.empty((SPLIT_COUNT, len(X)), np.int64)  # Set for the rows of each proposal
    evidence = np.full((len(sizes), SPLIT_COUNT), -np.inf)
    job = SplitJob(
        rows=make_kernel_rows(X, np.zeros(d, X.dtype), rows.indices),
        weights=sample.weights,
        row_spans=rows.spans,
        max_rows=max_rows,
        prior=prior.packed,
        component_weights=statistics.counts,
        means=statistics.means,
        scatters=statistics.scatter,
        normal_masses=_NORMAL_MASSES,
        directions=directions,
        n_directions=len(directions),
        labels=labels,
        evidence=evidence,
    )
    layout = compute_split_layout(max_rows, d, prior.is_dense)
    cost = sizes.mean() * (d + 10) * (400 + 20 * len(directions))
    workload = Workload(
        len(sizes),
        2 * cost,
        n_reals=layout.n_reals,
        n_ints=layout.n_ints,
        n_doubles=layout.n_doubles,
    )
    run_kernel(search_splits.propose_splits, job, X.dtype, workload)
    return labels, evidence, cost * len(sizes)
