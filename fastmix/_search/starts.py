"""The starts of the search, and successive halving among them."""

import numpy as np

from fastmix._compute.nearest import find_nearest_centers
from fastmix._compute.search_partitions import create_partitions
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._search.tuning import TUNING
from fastmix._utils.types import Array

INIT_METHODS = ("peel", "kmeans", "k-means++", "random", "random_from_data")


def count_start_rows(sample: SearchSample, component_count: int) -> int:
    per_component = max(TUNING.start_rows_per_component, 4 * sample.column_count)
    return min(max(TUNING.min_start_rows, per_component * component_count), sample.row_count)


def create_starts(
    sample: SearchSample,
    method: str,
    component_count: int,
    max_start_count: int = TUNING.max_start_count,
) -> list[SampleFit]:
    """Return initial fits. Peeling may give another number of components than requested."""
    k, row_count, rng = component_count, count_start_rows(sample, component_count), sample.rng
    labels = np.full((1, sample.row_count), -1)
    if k == 1 or method == "random":
        labels[0, :row_count] = rng.permutation(row_count) % k
    elif method == "random_from_data":
        X = sample.packed.complete_rows[:row_count]
        labels[0, :row_count] = find_nearest_centers(X, X[rng.permutation(row_count)[:k]]).labels
    else:
        scalings = sample.columns.list_scalings()
        step_work = sample.estimate_pass_work(k) * row_count / sample.row_count
        count = min(max(int(TUNING.start_work / step_work), 2), max_start_count, 2 * k)
        lloyd_steps = 0 if method == "k-means++" else TUNING.lloyd_steps
        scalings = (scalings * count)[:count] + scalings * (method == "peel")
        labels = _partition_rows(sample, row_count, k, scalings, count, lloyd_steps)
    return sample.fit_partitions(labels, row_count)


def peel_rows(sample: SearchSample, component_count: int) -> Array:
    """Return labels (1, n) of the largest sets that peeling finds in the standardized columns."""
    scalings = sample.columns.list_scalings()[-1:]
    return _partition_rows(sample, sample.row_count, component_count, scalings, 0, 0)


def _partition_rows(
    sample: SearchSample,
    row_count: int,
    k: int,
    scalings: list[Array],
    kmeans_count: int,
    lloyd_steps: int,
) -> Array:
    """Run a start in each of the column `scalings`: first k-means, and then peeling."""
    peeling_row_count = min(row_count, max(TUNING.min_start_rows, min(40 * k, 4096)))
    labels = create_partitions(
        sample.packed,
        row_count,
        peeling_row_count,
        k,
        kmeans_count,
        lloyd_steps,
        1 / np.array(scalings),
        sample.rng,
    )
    for start_labels in labels[kmeans_count:]:
        # A few more sets than k are kept, since EM and the moves tell better which are needed.
        largest = np.argsort(-np.bincount(start_labels + 1)[1:], kind="stable")[: k + 3 + k // 4]
        new_labels = np.full(start_labels.max() + 2, -1)
        new_labels[largest] = np.arange(len(largest))
        start_labels[:] = new_labels[start_labels]
    return labels
