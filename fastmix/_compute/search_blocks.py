"""The division of the rows of short EM runs into blocks, which are the tasks of a pass."""

import math
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from fastmix._kernels.em_job import SCALAR_SUM_COUNT
from fastmix._kernels.search_job import BlockTable
from fastmix._runtime.launch import MIN_TASK_COST
from fastmix._utils.types import Array

MIN_BLOCK_ROWS = 256  # Amortizes zeroing and adding the sums of a block.
MAX_BLOCK_SUMS = 1 << 23  # Of all blocks; beyond it, blocks grow.


class RowGroups(NamedTuple):
    """The rows of each run, or of each candidate list of a single run."""

    indices: Array  # Sample rows
    spans: Array  # (n_groups, 2) into `indices`
    candidates: Array | None = None  # (n_groups, length) component indices


class BlockDivision(NamedTuple):
    table: BlockTable
    block_starts: Array  # (n_runs + 1,)
    max_row_count: int  # Of one block
    density_count: int  # The pairs of a row and a component in one pass


def compute_starts(lengths: list[int]) -> Array:
    return np.array([*accumulate(lengths, initial=0)])


def divide_into_blocks(
    rows: RowGroups, component_starts: list[int], evaluation_cost: float, entry_size: int
) -> BlockDivision:
    """Divide each group of `rows`. Most batches have few blocks, for which lists beat arrays."""
    spans, candidates = rows.spans.tolist(), rows.candidates
    candidate_lists = (
        list(starmap(np.arange, pairwise(component_starts))) if candidates is None else candidates
    )
    groups = list(zip(spans, candidate_lists, strict=True))
    density_count = sum((end - begin) * len(components) for (begin, end), components in groups)
    min_rows = max(MIN_BLOCK_ROWS, density_count * entry_size / MAX_BLOCK_SUMS)
    row_bounds: list[int] = []
    block_counts, lengths, entries, max_rows = [], [], [], 0
    for (begin, end), components in groups:
        size = end - begin
        count = math.ceil(size / max(MIN_TASK_COST / evaluation_cost / len(components), min_rows))
        count += count % 2 * (count > 1)  # Most thread counts are even.
        for i in range(count):
            row_bounds += begin + size * i // count, begin + size * (i + 1) // count
        block_counts.append(count)
        lengths += [len(components)] * count
        entries += [components] * count
        max_rows = max(max_rows, math.ceil(size / max(count, 1)))
    if candidates is not None:  # All groups belong to one run.
        block_counts = [len(lengths)]
    components = np.concatenate(entries)
    table = BlockTable(
        run_indices=np.arange(len(block_counts)).repeat(block_counts),
        row_spans=np.array(row_bounds),
        entry_starts=compute_starts(lengths),
        candidates=components,
        entry_blocks=np.arange(len(lengths)).repeat(lengths),
        component_entries=components.argsort(kind="stable"),
        component_entry_starts=compute_starts(
            np.bincount(components, None, component_starts[-1]).tolist()
        ),
        sums=np.empty(len(lengths) * SCALAR_SUM_COUNT + len(components) * entry_size),
        entry_size=entry_size,
        max_candidates=max(lengths),
    )
    return BlockDivision(table, compute_starts(block_counts), max_rows, density_count)
