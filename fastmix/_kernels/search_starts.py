"""The initial partitions of the search: the paper's peeling, and k-means."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Doubles,
    Ints,
    Reals,
    Vector,
    broadcast,
    fma,
    kernel,
    load_vector,
    minimum,
    reduce_sum,
    select_where_less,
    store_vector,
)
from fastmix._kernels.linear_algebra import fill_doubles
from fastmix._kernels.micro_tile import compute_direct_distance_tile
from fastmix._kernels.panels import RowSelection
from fastmix._kernels.search_panels import (
    BALL_ROWS,
    PanelMatrix,
    PanelScratch,
    copy_row,
    count_panel_reals,
    find_balls,
    get_panel_scratch,
    get_row_values,
    grow_ball,
    pack_matrix,
    pad_row_count,
    scale_columns,
    write_distances,
)
from fastmix._kernels.tasks import Task

PEELING_MARGIN = 3.0  # Times σ_max beyond the typical radius, where Lemma 5 leaves few rows
MIN_FREE_FRACTION = 0.8  # A ball with fewer unassigned rows is the tail of an earlier set.


class StartJob(NamedTuple):
    rows: RowSelection
    weights: Doubles
    k: int
    peeling_rows: int  # Peeling reads only so many rows, and centers balls on a quarter of them.
    n_kmeans_starts: int  # The later starts peel.
    lloyd_steps: int
    column_factors: Doubles  # (n_starts, d)
    uniforms: Doubles  # (n_starts, k, 4)
    labels: Ints  # (n_starts, rows.n_matrix_rows); peeling may number more than k sets.


class StartLayout(NamedTuple):
    centers: int  # The offset into the scratch reals
    n_reals: int
    n_ints: int
    n_doubles: int


def compute_start_layout(n: int, d: int, k: int) -> StartLayout:
    centers = count_panel_reals(n, d)
    n_ints = pad_row_count(n) * (1 + BALL_ROWS)
    return StartLayout(centers, centers + (k + 4) * d, n_ints, (k + 3) * (d + 1) + BALL_ROWS + n)


def peel_sets(matrix: PanelMatrix, k: int, labels: Ints, scratch: PanelScratch) -> None:
    """Label the sets that the paper's peeling removes, with margins estimated from the data."""
    n_centers = min(matrix.n, max(matrix.n // 4, 100))
    ball_size = min(matrix.n, max(2, min(BALL_ROWS, matrix.n // (2 * k))))
    radii = scratch.radii + BALL_ROWS
    members = scratch.indices + matrix.padded_n
    find_balls(matrix, n_centers, ball_size, radii, members, scratch)
    for i in range(matrix.n):
        scratch.mask[i] = 1.0
    set_count = 0
    for _ in range(n_centers):
        smallest = 0
        for center in range(n_centers):
            smallest = center if radii[center] < radii[smallest] else smallest
        radii[smallest] = 1e300
        size = 0
        for member in range(smallest * ball_size, (smallest + 1) * ball_size):
            scratch.indices[size] = members[member]
            size += int(scratch.mask[members[member]])
        if size >= MIN_FREE_FRACTION * ball_size:
            for member in range(size):
                scratch.mask[scratch.indices[member]] = 0.0
            for member in range(grow_ball(matrix, size, PEELING_MARGIN, scratch)):
                labels[scratch.indices[member]] = set_count
            set_count += 1


def draw_row(matrix: PanelMatrix, costs: Reals, threshold: float) -> int:
    """Return the first row at which the cumulative weighted cost exceeds `threshold`."""
    remaining = threshold
    first = 0
    while first + VECTOR_WIDTH < matrix.n:
        cost = reduce_sum(load_vector(costs + first) * load_vector(matrix.weights + first))
        if cost > remaining:
            break
        remaining -= cost
        first += VECTOR_WIDTH
    for i in range(first, matrix.n):
        remaining -= costs[i] * matrix.weights[i]
        if remaining < 0.0:
            return i
    return matrix.n - 1


def sum_least_costs(matrix: PanelMatrix, costs: Reals, other_costs: Reals) -> float:
    total = broadcast(0.0)
    for i in range(0, matrix.n, VECTOR_WIDTH):
        least = minimum(load_vector(costs + i), load_vector(other_costs + i))
        total = fma(least, load_vector(matrix.weights + i), total)
    return reduce_sum(total)


def seed_centers(
    matrix: PanelMatrix, k: int, uniforms: Doubles, centers: Reals, scratch: PanelScratch
) -> None:
    """Greedy k-means++: each center is the best of four rows drawn by squared distance."""
    d = matrix.d
    costs = scratch.mask
    for i in range(matrix.padded_n):
        costs[i] = 1.0
    total = sum_least_costs(matrix, costs, costs)
    for j in range(k):
        for trial in range(4):
            row = draw_row(matrix, costs, uniforms[4 * j + trial] * total)
            copy_row(scratch.points + trial * d, matrix, row)
        write_distances(matrix, scratch.points, scratch.outputs)
        if j == 0:
            for i in range(matrix.padded_n):
                costs[i] = scratch.outputs[i]
        best = 0
        for trial in range(4 if j else 1):
            cost = sum_least_costs(matrix, costs, scratch.outputs + trial * matrix.padded_n)
            if trial == 0 or cost < total:
                best = trial
                total = cost
        for i in range(0, matrix.n, VECTOR_WIDTH):
            distances = load_vector(scratch.outputs + (best * matrix.padded_n + i))
            store_vector(costs + i, minimum(load_vector(costs + i), distances))
        for a in range(d):
            centers[j * d + a] = scratch.points[best * d + a]


class NearestCenter(NamedTuple):
    distance: Vector
    label: Vector


def keep_nearer(nearest: NearestCenter, distance: Vector, j: int) -> NearestCenter:
    label = select_where_less(distance, nearest.distance, broadcast(j), nearest.label)
    return NearestCenter(minimum(distance, nearest.distance), label)


def label_nearest_centers(
    matrix: PanelMatrix, k: int, centers: Reals, labels: Ints, lanes: Reals
) -> int:
    """Label each row with its nearest center, and return how many labels changed."""
    d = matrix.d
    for i in range(3 * d):  # A copy of a center is never nearer than the original.
        centers[k * d + i] = centers[i % d]
    changed = 0
    for first in range(0, matrix.n, VECTOR_WIDTH):
        nearest = NearestCenter(broadcast(MAX_REAL), broadcast(0.0))
        for j in range(0, k, 4):
            tile = compute_direct_distance_tile(matrix.values + first * d, centers + j * d, d)
            nearest = keep_nearer(keep_nearer(nearest, tile.v0, j), tile.v1, j + 1)
            nearest = keep_nearer(keep_nearer(nearest, tile.v2, j + 2), tile.v3, j + 3)
        store_vector(lanes, nearest.label)
        for lane in range(min(VECTOR_WIDTH, matrix.n - first)):
            label = int(lanes[lane]) if lanes[lane] < k else 0
            changed += int(labels[first + lane] != label)
            labels[first + lane] = label
    return changed


def move_centers(matrix: PanelMatrix, k: int, centers: Reals, labels: Ints, sums: Doubles) -> None:
    d = matrix.d
    fill_doubles(sums, 0.0, k * (d + 1))
    for i in range(matrix.n):
        row = get_row_values(matrix, i)
        target = sums + labels[i] * (d + 1)
        weight = matrix.weights[i]
        target[d] += weight
        for a in range(d):
            target[a] += weight * row[a * VECTOR_WIDTH]
    for j in range(k):
        for a in range(d if sums[j * (d + 1) + d] > 0.0 else 0):
            centers[j * d + a] = sums[j * (d + 1) + a] / sums[j * (d + 1) + d]


@kernel
def create_partitions(job: StartJob, task: Task) -> None:
    """Write the labels of each start. The caller has filled them with -1."""
    rows = job.rows
    centers = task.scratch_reals + compute_start_layout(rows.n, rows.d, job.k).centers
    for start in range(task.begin, task.end):
        n = job.peeling_rows if start >= job.n_kmeans_starts else rows.n
        used = RowSelection(rows.X, rows.n_matrix_rows, rows.d, rows.indices, n, rows.origin)
        matrix = pack_matrix(used, job.weights, task.scratch_reals, task.scratch_ints)
        scratch = get_panel_scratch(matrix, task.scratch_ints, task.scratch_doubles)
        scale_columns(matrix, job.column_factors + start * rows.d)
        labels = job.labels + start * rows.n_matrix_rows
        if start >= job.n_kmeans_starts:
            peel_sets(matrix, job.k, labels, scratch)
            continue
        seed_centers(matrix, job.k, job.uniforms + start * 4 * job.k, centers, scratch)
        for step in range(job.lloyd_steps + 1):
            changed = label_nearest_centers(matrix, job.k, centers, labels, scratch.outputs)
            if 100 * changed <= n or step == job.lloyd_steps:  # EM makes the remaining changes.
                break
            move_centers(matrix, job.k, centers, labels, task.scratch_doubles)
