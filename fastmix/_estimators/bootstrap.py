"""The weighted likelihood bootstrap of a mixture: EM from the fit, with random row weights."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy.optimize import linear_sum_assignment

from fastmix._data.inputs import collect_weights
from fastmix._data.sampling import compute_unit_weight
from fastmix._data.validation import DataSummary, validate_source
from fastmix._distributions.covariance import FullCovariance
from fastmix._distributions.mixture import Mixture
from fastmix._estimators.parameter_table import list_feature_labels
from fastmix._fitting.pipeline import FitResult, fit_mixture
from fastmix._fitting.settings import FitSettings
from fastmix._runtime.threads import get_thread_count, limit_threads, map_in_threads
from fastmix._utils.limits import check_memory
from fastmix._utils.types import Array
from fastmix._utils.validation import validate_number

# A move of one standard error gains 0.5 nats in total, so a looser fit understates the errors.
TOTAL_TOLERANCE = 0.002


class MixtureParameters(NamedTuple):
    """One array for each kind of parameter of k components in d dimensions."""

    weights: Array  # (..., k)
    means: Array  # (..., k, d)
    covariances: Array  # (..., k, d, d)


@dataclass(frozen=True, eq=False)
class BootstrapResult:
    """The bootstrap distribution of the parameters of a mixture.

    Attributes
    ----------
    estimates : named tuple of `weights` (k,), `means` (k, d) and `covariances` (k, d, d)
        The parameters of the fitted model.
    resamples : named tuple
        The same for each refit, along a first axis of length `n_resamples`.
    converged : ndarray of shape (n_resamples,)
        Whether each refit converged.
    feature_names : list of str
        The name of each column.
    """

    estimates: MixtureParameters
    resamples: MixtureParameters = field(repr=False)
    converged: Array = field(repr=False)
    feature_names: list[str]

    @property
    def standard_errors(self) -> MixtureParameters:
        """The standard deviation of each parameter over the refits."""
        return MixtureParameters(*(values.std(axis=0, ddof=1) for values in self.resamples))

    def confidence_interval(self, level: float = 0.95) -> MixtureParameters:
        """Return percentile intervals. Each array has a first axis of lower and upper limits."""
        level = validate_number("level", level, 0, 1, exclusive_minimum=True)
        probabilities = [(1 - level) / 2, (1 + level) / 2]
        return MixtureParameters(
            # This method has the nominal coverage for any number of resamples.
            *(np.quantile(values, probabilities, 0, method="weibull") for values in self.resamples)
        )

    def to_frame(self, level: float = 0.95) -> Any:
        """Return a pandas table of the estimate, standard error and interval of each parameter.

        Its index is (component, parameter, feature, other_feature). The parameters are "weight",
        "mean" and "covariance", the last for the upper triangle only.
        """
        names, k = self.feature_names, len(self.estimates.weights)
        rows, columns = np.triu_indices(len(names))
        keys = [("weight", "", ""), *(("mean", name, "") for name in names)]
        keys += [("covariance", names[a], names[b]) for a, b in zip(rows, columns, strict=True)]
        index = pd.MultiIndex.from_tuples(
            [(j, *key) for j in range(k) for key in keys],
            names=["component", "parameter", "feature", "other_feature"],
        )
        lower, upper = zip(*self.confidence_interval(level), strict=True)
        statistics = {
            "estimate": self.estimates,
            "standard_error": self.standard_errors,
            "lower": lower,
            "upper": upper,
        }
        data = {
            title: np.c_[weights, means, covariances[:, rows, columns]].ravel()
            for title, (weights, means, covariances) in statistics.items()
        }
        return pd.DataFrame(data, index)


def run_bootstrap(
    mixture: Mixture,
    data_summary: DataSummary,
    settings: FitSettings,
    resample_count: int,
    rng: np.random.Generator,
) -> BootstrapResult:
    """Refit `mixture`, which `settings` holds as the initial parameters, `resample_count` times."""
    source, (k, d) = data_summary.source, mixture.means.shape
    hint = "Use fewer resamples or columns."
    check_memory(2 * 8 * resample_count * k * d * d, "Holding the resampled covariances", hint)
    weights, unit_weight = collect_weights(source), compute_unit_weight(source)
    frequencies = (1.0 if weights is None else weights) / unit_weight
    row_count = data_summary.total_weight / unit_weight
    settings = replace(settings, tol=TOTAL_TOLERANCE / row_count, unit_weight=1.0)

    def refit_mixture(seed: int) -> FitResult:
        resample_rng = np.random.default_rng(seed)
        # The sum of one exponential weight per copy of a row. Unlike draws with replacement,
        # these omit no row, so a small component cannot vanish.
        row_weights = resample_rng.standard_gamma(frequencies, source.n_rows)
        row_weights *= row_count / row_weights.sum()
        with limit_threads(1 if source.in_memory else None):
            summary = validate_source(source.attach_weights(row_weights), allow_missing=True)
            return fit_mixture(summary, settings, resample_rng, lambda result: None)

    estimates = MixtureParameters(mixture.weights, mixture.means, mixture.covariances)
    resamples = MixtureParameters(*(np.empty((resample_count, *each.shape)) for each in estimates))
    converged, seeds = np.empty(resample_count, bool), rng.integers(1 << 62, size=resample_count)
    # An out-of-core source is refitted sequentially, because each pass over it is parallel.
    results = (
        map_in_threads(refit_mixture, seeds, get_thread_count())
        if source.in_memory
        else map(refit_mixture, seeds)
    )
    for index, result in enumerate(results):
        refit, order = result.mixture, match_components(mixture, result.mixture)
        for array, values in zip(
            resamples, (refit.weights, refit.means, refit.covariances), strict=True
        ):
            array[index] = values[order]
        converged[index] = result.converged
    return BootstrapResult(
        estimates, resamples, converged, list_feature_labels(mixture.feature_names, d)
    )


def match_components(reference: Mixture, mixture: Mixture) -> Array:
    """Return the order of the components of `mixture` that best matches those of `reference`.

    It minimizes the Kullback-Leibler divergence between the joint distributions of label and row.
    """
    k = len(reference.weights)
    precisions = FullCovariance.format_precisions(mixture.covariance_model)
    log_scales = np.log(mixture.covariance_model.whitening.scales).sum(axis=1)
    traces = reference.covariances.reshape(k, -1) @ precisions.reshape(k, -1).T
    offsets = reference.means - mixture.means[:, None]
    distances = np.einsum("jia,jia->ij", offsets @ precisions, offsets)
    log_weights = np.log(mixture.weights.clip(math.ulp(0)))
    cross_entropies = (traces + distances) / 2 - log_scales - log_weights
    return linear_sum_assignment(reference.weights[:, None] * cross_entropies)[1]
