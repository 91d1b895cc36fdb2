"""The density fit of `MixtureClustering`, whose components must resolve the clusters."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastmix._clustering.embedding import MIN_COMPONENT_ROWS
from fastmix._clustering.merging import find_outlier_components
from fastmix._data.sampling import WeightedSample
from fastmix._data.validation import DataSummary
from fastmix._distributions.mixture import Mixture
from fastmix._fitting.pipeline import FitResult, fit_mixture
from fastmix._fitting.settings import FitSettings
from fastmix._utils.types import Array

# On few rows, no single split of a component that crosses several narrow curves improves BIC, so
# the search stops early. A second search from many components finds such curves.
MAX_FINE_SEARCH_VALUES = 4000
FINE_ROWS_PER_COMPONENT, MAX_FINE_COMPONENTS = 10, 60
MAX_REFIT_COUNT = 4


def fit_cluster_density(
    data_summary: DataSummary,
    settings: FitSettings,
    rng: np.random.Generator,
    on_iteration: Callable[[FitResult], None],
    *,
    allowed_counts: range,
    sample: WeightedSample,
    refit_rng: np.random.Generator,
) -> FitResult:
    """Act as `fit_mixture`, but do not count outliers' components toward `allowed_counts[0]`.

    Only the first fit uses `rng`, initial parameters and `on_iteration`. A fit that resumes it
    therefore makes the same refits.
    """

    def refit_mixture(min_count: int) -> FitResult:
        counts = range(min_count, max(min_count + 1, allowed_counts.stop))
        refit_settings = replace(
            settings,
            component_counts=counts,
            init_method="kmeans",
            initial_parameters={},
            previous_log_likelihood=-math.inf,
        )
        return fit_mixture(data_summary, refit_settings, refit_rng, lambda _: None)

    result = fit_mixture(data_summary, settings, rng, on_iteration)
    fine_count = min(len(sample.X) // FINE_ROWS_PER_COMPONENT, MAX_FINE_COMPONENTS)
    is_small = sample.is_complete and sample.X.size <= MAX_FINE_SEARCH_VALUES
    if is_small and fine_count > len(result.mixture.weights):
        result = min(
            result, refit_mixture(fine_count), key=lambda fit: _compute_bic(fit.mixture, sample)
        )
    for attempt in range(MAX_REFIT_COUNT):
        k = len(result.mixture.weights)
        row_counts = _estimate_row_counts(result.mixture, sample)
        shortfall = allowed_counts[0] - k + find_outlier_components(row_counts).sum()
        if shortfall <= 0 or k >= len(sample.X):
            break
        result = refit_mixture(min(k + int(shortfall) * 2**attempt, len(sample.X)))
    return result


def _estimate_row_counts(mixture: Mixture, sample: WeightedSample) -> Array:
    """Return the number of rows of the source for which each component is the most probable."""
    labels = mixture.predict(sample.X)
    counts = np.bincount(labels + 1, sample.weights, len(mixture.weights) + 1)
    if sample.is_complete:
        return counts[1:]
    is_rare = mixture.weights * counts.sum() < MIN_COMPONENT_ROWS
    return np.where(is_rare, mixture.weights, counts[1:] / counts.sum()) * sample.row_count


def _compute_bic(mixture: Mixture, sample: WeightedSample) -> float:
    mean_log_likelihood = np.average(mixture.logpdf(sample.X), weights=sample.weights)
    parameter_count = (
        mixture.weights.size + mixture.means.size + mixture.covariance_model.count_parameters()
    )
    return parameter_count * math.log(sample.row_count) - 2 * sample.row_count * mean_log_likelihood
