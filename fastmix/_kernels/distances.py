"""Pairwise squared distances, and row counts in balls and annuli."""

from typing import NamedTuple

from fastmix._kernels.dialect import (
    MAX_REAL,
    VECTOR_WIDTH,
    Reals,
    Vector,
    broadcast,
    compute_less_mask,
    count_set_bits,
    kernel,
    load_vector,
    reduce_sum,
    select_where_less,
    sqrt,
    store_vector,
)
from fastmix._kernels.micro_tile import (
    add_square,
    compute_distance_tile,
    compute_panel_norms,
    pack_points,
)
from fastmix._kernels.panels import RowSelection, pack_panel, store_partial
from fastmix._kernels.tasks import Task


class BlockGrid(NamedTuple):
    """The (centers, rows) distance matrix, partitioned into cache blocks. An item is a block."""

    centers: RowSelection
    rows: RowSelection
    centers_per_block: int
    rows_per_block: int  # A multiple of VECTOR_WIDTH


class GridBlock(NamedTuple):
    first_center: int
    n_centers: int
    first_row: int
    n_rows: int


def get_grid_block(grid: BlockGrid, block_index: int) -> GridBlock:
    """Return the centers and rows of a block. Consecutive blocks share their centers."""
    n_row_blocks = (grid.rows.n + grid.rows_per_block - 1) // grid.rows_per_block
    first_center = block_index // n_row_blocks * grid.centers_per_block
    first_row = block_index % n_row_blocks * grid.rows_per_block
    n_centers = min(grid.centers_per_block, grid.centers.n - first_center)
    n_rows = min(grid.rows_per_block, grid.rows.n - first_row)
    return GridBlock(first_center, n_centers, first_row, n_rows)


class PairwiseJob(NamedTuple):
    grid: BlockGrid
    out: Reals  # (centers, rows)


class PairwiseLayout(NamedTuple):
    """Offsets into the scratch reals, and scratch sizes. The ints belong to `pack_panel`."""

    lane_buffer: int
    squared_norms: int
    panels: int
    centers: int
    n_reals: int
    n_ints: int


def compute_pairwise_layout(
    d: int, centers_per_block: int, rows_per_block: int, vector_width: int
) -> PairwiseLayout:
    squared_norms = vector_width
    panels = squared_norms + rows_per_block
    centers = panels + rows_per_block * d
    n_reals = centers + (centers_per_block + 3) * (d + 1)
    return PairwiseLayout(0, squared_norms, panels, centers, n_reals, vector_width)


@kernel
def write_pairwise_distances(job: PairwiseJob, task: Task) -> None:
    """Write squared distances. The inner loop spans a block's rows, so stores are sequential."""
    grid = job.grid
    d = grid.rows.d
    n = grid.rows.n
    layout = compute_pairwise_layout(d, grid.centers_per_block, grid.rows_per_block, VECTOR_WIDTH)
    lane_buffer = task.scratch_reals + layout.lane_buffer
    squared_norms = task.scratch_reals + layout.squared_norms
    panels = task.scratch_reals + layout.panels
    center_buffer = task.scratch_reals + layout.centers
    first_center = -1  # Of the packed centers; none are packed yet.
    centers = pack_points(grid.centers, 0, 0, center_buffer)
    for block_index in range(task.begin, task.end):
        block = get_grid_block(grid, block_index)
        if block.first_center != first_center:
            first_center = block.first_center
            centers = pack_points(grid.centers, first_center, block.n_centers, center_buffer)
        for i in range(0, block.n_rows, VECTOR_WIDTH):
            panel = panels + i * d
            row_count = min(VECTOR_WIDTH, block.n_rows - i)
            pack_panel(grid.rows, block.first_row + i, row_count, task.scratch_ints, panel)
            store_vector(squared_norms + i, compute_panel_norms(panel, d))
        for j in range(0, block.n_centers, 4):
            for i in range(0, block.n_rows, VECTOR_WIDTH):
                tile = compute_distance_tile(
                    panels + i * d, load_vector(squared_norms + i), centers, j
                )
                out = job.out + ((first_center + j) * n + block.first_row + i)
                store_partial(out, tile.v0, block.n_rows - i, lane_buffer)
                if j + 1 < block.n_centers:
                    store_partial(out + n, tile.v1, block.n_rows - i, lane_buffer)
                if j + 2 < block.n_centers:
                    store_partial(out + 2 * n, tile.v2, block.n_rows - i, lane_buffer)
                if j + 3 < block.n_centers:
                    store_partial(out + 3 * n, tile.v3, block.n_rows - i, lane_buffer)


class BallCountJob(NamedTuple):
    grid: BlockGrid
    squared_radius: float  # Exclusive
    # The centers are the rows and blocks are square, so only the upper triangle is computed.
    is_symmetric: int


class BallCountLayout(NamedTuple):
    """Scratch offsets and sizes."""

    lane_buffer: int
    panel: int
    centers: int
    n_reals: int
    center_counts: int  # Into the ints, after those of `pack_panel`; padded by three entries
    n_ints: int


def compute_ball_count_layout(d: int, centers_per_block: int, vector_width: int) -> BallCountLayout:
    padded_center_count = centers_per_block + 3
    panel = vector_width
    centers = panel + vector_width * d
    n_reals = centers + padded_center_count * (d + 1)
    center_counts = vector_width
    n_ints = center_counts + padded_center_count
    return BallCountLayout(0, panel, centers, n_reals, center_counts, n_ints)


def increment_where_less(values: Vector, limits: Vector, counts: Vector) -> Vector:
    return select_where_less(values, limits, counts + broadcast(1.0), counts)


@kernel
def count_ball_rows(job: BallCountJob, task: Task) -> None:
    """Add to `task.sums[j]` the number of rows strictly within the radius of center j."""
    grid = job.grid
    d = grid.rows.d
    layout = compute_ball_count_layout(d, grid.centers_per_block, VECTOR_WIDTH)
    lane_buffer = task.scratch_reals + layout.lane_buffer
    panel = task.scratch_reals + layout.panel
    center_buffer = task.scratch_reals + layout.centers
    center_counts = task.scratch_ints + layout.center_counts
    first_center = -1  # Of the packed centers; none are packed yet.
    centers = pack_points(grid.centers, 0, 0, center_buffer)
    for block_index in range(task.begin, task.end):
        block = get_grid_block(grid, block_index)
        if job.is_symmetric and block.first_row < block.first_center:
            continue
        if block.first_center != first_center:
            first_center = block.first_center
            centers = pack_points(grid.centers, first_center, block.n_centers, center_buffer)
        for j in range(block.n_centers + 3):
            center_counts[j] = 0
        for i in range(block.first_row, block.first_row + block.n_rows, VECTOR_WIDTH):
            row_count = min(VECTOR_WIDTH, block.first_row + block.n_rows - i)
            pack_panel(grid.rows, i, row_count, task.scratch_ints, panel)
            squared_norms = compute_panel_norms(panel, d)
            store_vector(lane_buffer, broadcast(job.squared_radius))
            for lane in range(row_count, VECTOR_WIDTH):  # Exclude the padding lanes.
                lane_buffer[lane] = -MAX_REAL
            limits = load_vector(lane_buffer)
            transposed_counts = broadcast(0.0)  # For each row, the centers within the radius
            for j in range(0, block.n_centers, 4):
                tile = compute_distance_tile(panel, squared_norms, centers, j)
                center_counts[j] += count_set_bits(compute_less_mask(tile.v0, limits))
                center_counts[j + 1] += count_set_bits(compute_less_mask(tile.v1, limits))
                center_counts[j + 2] += count_set_bits(compute_less_mask(tile.v2, limits))
                center_counts[j + 3] += count_set_bits(compute_less_mask(tile.v3, limits))
                transposed_counts = increment_where_less(tile.v0, limits, transposed_counts)
                transposed_counts = increment_where_less(tile.v1, limits, transposed_counts)
                transposed_counts = increment_where_less(tile.v2, limits, transposed_counts)
                transposed_counts = increment_where_less(tile.v3, limits, transposed_counts)
            if job.is_symmetric and block.first_row != first_center:
                store_vector(lane_buffer, transposed_counts)
                for lane in range(row_count):
                    task.sums[i + lane] += lane_buffer[lane]
        for j in range(block.n_centers):
            task.sums[first_center + j] += center_counts[j]


class AnnulusJob(NamedTuple):
    rows: RowSelection  # Its origin is the center of the annuli.
    start: float
    step: float
    n_annuli: int


class AnnulusLayout(NamedTuple):
    """Offsets into the scratch reals, and scratch sizes. The ints belong to `pack_panel`."""

    distances: int
    panel: int
    n_reals: int
    n_ints: int


def compute_annulus_layout(d: int, vector_width: int) -> AnnulusLayout:
    panel = vector_width
    return AnnulusLayout(0, panel, panel + d * vector_width, vector_width)


def find_annulus_index(distance: float, job: AnnulusJob) -> int:
    """Return the i with start + i·step < distance <= start + (i + 1)·step, in floating point."""
    i = int((distance - job.start) * (1.0 / job.step))
    if distance <= job.start + i * job.step:
        return i - 1
    return i + 1 if distance > job.start + (i + 1) * job.step else i


@kernel
def count_annulus_rows(job: AnnulusJob, task: Task) -> None:
    """Count the rows in each annulus. One further sum is NaN if any distance is not finite."""
    d = job.rows.d
    layout = compute_annulus_layout(d, VECTOR_WIDTH)
    distances = task.scratch_reals + layout.distances
    panel = task.scratch_reals + layout.panel
    outer_radius = job.start + job.n_annuli * job.step
    finite_check = broadcast(0.0)
    for begin in range(task.begin, task.end, VECTOR_WIDTH):
        row_count = min(VECTOR_WIDTH, task.end - begin)
        pack_panel(job.rows, begin, row_count, task.scratch_ints, panel)
        squared_distances = broadcast(0.0)
        for column in range(d):
            values = load_vector(panel + column * VECTOR_WIDTH)
            squared_distances = add_square(values, squared_distances)
        finite_check += squared_distances - squared_distances
        store_vector(distances, sqrt(squared_distances))
        for lane in range(row_count):
            if job.start < distances[lane] and distances[lane] <= outer_radius:
                annulus_index = find_annulus_index(distances[lane], job)
                task.sums[min(max(annulus_index, 0), job.n_annuli - 1)] += 1.0
    task.sums[job.n_annuli] = reduce_sum(finite_check)
