"""The search on a sample: starts, the prior, and then moves or the selection of k."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fastmix._compute.covariance_prior import create_unselected_choices, estimate_covariances
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._em.prior import estimate_prior
from fastmix._search.moves import MoveSearch
from fastmix._search.sample import SampleFit, SearchSample
from fastmix._search.selection import ComponentCountSearch, find_nearest_count
from fastmix._search.starts import count_start_rows, create_starts
from fastmix._search.tuning import TUNING
from fastmix._utils.progress import ProgressEvent, report_progress


class SearchResult(NamedTuple):
    fit: SampleFit
    criterion_by_count: dict[int, float]  # Lower is better; empty if the count is given.


def choose_initial_count(allowed_counts: Sequence[int]) -> int:
    """Return the component count of the starts. `allowed_counts` ascend."""
    return find_nearest_count(allowed_counts, TUNING.initial_component_count)


def search_mixture(
    sample: SearchSample,
    allowed_counts: Sequence[int],
    method: str,
    repeat_count: int,
    extra_starts: Sequence[SampleFit] = (),
    sampled_fraction: float = 1,
) -> SearchResult:
    """Return the best fit of `repeat_count` searches. The first one sets `sample.prior`."""
    k = choose_initial_count(allowed_counts)
    is_given = len(allowed_counts) == 1
    fits, moves = [], MoveSearch(sample, is_given and sample.prior.covariance_type == "auto")
    selection = ComponentCountSearch(moves, allowed_counts, sampled_fraction)
    for repeat in range(repeat_count):
        report_progress(ProgressEvent("search"))
        starts = [*create_starts(sample, method, k), *extra_starts]
        if is_given:
            # On few rows, a start with far fewer components ranks first by its penalty alone.
            count = max(start.component_count for start in starts)
            starts = [start for start in starts if 2 * start.component_count > min(count, k)]
        starts = screen_starts(moves, starts, k)
        if repeat == 0:
            components = sample.background.drop_layers(starts[0].statistics)
            sample.prior = estimate_prior(sample.prior, components)
        initial_work = sample.work
        fit = select_start(moves, starts, k, is_resized=is_given)
        spent_work = sample.work - initial_work
        fits.append(moves.improve_fit(fit, spent_work) if is_given else selection.select_count(fit))
    if is_given:
        margin = _compute_optimum_margin(sample, k)  # A later fit must be better by more.
        fits[1:] = [fit._replace(objective=fit.objective - margin) for fit in fits[1:]]
        fit = max(fits, key=lambda fit: (fit.component_count, fit.objective))
        return SearchResult(sample.run_em(fit, TUNING.convergence), {})
    fit = selection.record_fit(sample.run_em(selection.get_best_fit(), TUNING.convergence))
    criteria = {
        count: -2 * selection.compute_score(selection.fits[count])
        for count in sorted(selection.fits)
        if count in allowed_counts
    }
    return SearchResult(fit, criteria)


def screen_starts(moves: MoveSearch, starts: list[SampleFit], k: int) -> list[SampleFit]:
    """Return the better half of `starts` after a few steps, the best first, without duplicates."""
    sample = moves.sample
    fits = sample.run_parallel_em(starts, TUNING.screening, count_start_rows(sample, k))
    fits = _sort_fits(moves, fits)[: math.ceil(len(fits) / 2)]
    margin = _compute_optimum_margin(sample, k)
    return fits[:1] + [b for a, b in pairwise(fits) if abs(a.objective - b.objective) > margin]


def select_start(moves: MoveSearch, starts: list[SampleFit], k: int, is_resized: bool) -> SampleFit:
    """Return the best of `starts` under the final prior, with k components if `is_resized`."""
    sample = moves.sample
    fits = [fit._replace(choices=create_unselected_choices(len(fit.choices))) for fit in starts]
    if len(fits) > 1:
        row_count = min(2 * count_start_rows(sample, k), sample.row_count)
        fits = _sort_fits(moves, sample.run_parallel_em(fits, TUNING.comparison, row_count))
    best = sample.run_em(fits[0], TUNING.convergence if sample.is_tiny(k) else TUNING.comparison)
    if not is_resized:
        return best
    alternatives = []
    if best.component_count != k:
        alternatives = [fit for fit in fits if fit.component_count == k][:1]
        alternatives.append(moves.resize_mixture(best, k))
    if k > 1 and _estimate_gain_over_one_component(sample, best) < TUNING.min_start_gain:
        # Projection pursuit is most powerful on all rows, which the starts have divided.
        single = sample.run_em(create_starts(sample, "random", 1)[0], TUNING.screening)
        alternatives.append(moves.resize_mixture(single, k))
    fits = [sample.run_em(fit, TUNING.comparison) for fit in alternatives]
    fits += [best] * (best.component_count == k)
    return max(fits, key=lambda fit: (fit.component_count, fit.objective))


def _compute_optimum_margin(sample: SearchSample, k: int) -> float:
    """Return the difference in the objective within which two fits are the same optimum."""
    return TUNING.comparison.tolerance * sample.count_parameters(k)


def _estimate_gain_over_one_component(sample: SearchSample, fit: SampleFit) -> float:
    """Return the gain per row in the objective, from the statistics alone."""
    components = sample.background.drop_layers(fit.statistics)
    counts, total = components.counts, components.counts.sum()
    mean = counts @ components.means / total
    scatter = components.recenter_scatter(mean).scatter.sum(axis=0, keepdims=True)
    merged = SufficientStatistics(total[None], mean[None], scatter, components.scatter_type)
    assert fit.costs is not None
    gain = estimate_covariances(sample.prior, merged).costs[0] - fit.costs[: len(counts)].sum()
    return (gain - fit.information) / total


def _sort_fits(moves: MoveSearch, fits: list[SampleFit]) -> list[SampleFit]:
    return sorted(fits, key=lambda fit: -fit.objective - moves.information_weight * fit.information)
