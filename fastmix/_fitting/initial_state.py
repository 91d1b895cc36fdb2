"""The start of EM on all rows, from given parameters or from too few components."""

import math

import numpy as np

from fastmix._compute.nearest import find_nearest_centers
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._distributions.mixture import Mixture
from fastmix._em.background import BackgroundModel
from fastmix._em.iteration import EMState
from fastmix._em.m_step import MStep
from fastmix._em.prior import estimate_prior
from fastmix._fitting.context import FitContext
from fastmix._search.search import search_mixture


def initialize_from_parameters(context: FitContext) -> tuple[MStep, EMState]:
    """Complete `initial_parameters` from the sample, and run an E-step on all rows."""
    settings, parameters = context.settings, context.settings.initial_parameters
    if not {"weights", "means", "covariances"} <= set(parameters):
        default = _estimate_default_mixture(context)
        parameters = {
            "weights": default.weights,
            "means": default.means,
            "covariances": default.covariance_model,
            **parameters,
        }
    background = None
    if settings.noise:
        background = parameters.get("background") or context.background.initial
    component_weight = 1 - (background.weights.sum() if background else 0)
    mixture = Mixture.from_trusted_parameters(
        parameters["weights"] * component_weight,
        parameters["means"],
        parameters["covariances"],
        background,
    )
    m_step, scatter_type = context.create_m_step(None), context.scatter_type
    if mixture.covariance_model.type_name == settings.covariance_type:
        scatter_type = m_step.get_scatter_type(mixture)
    statistics = context.e_step.compute_statistics(mixture, scatter_type)
    if not settings.is_penalized:
        return m_step, EMState(mixture, statistics, None)
    m_step = context.create_m_step(context.estimate_prior(statistics))
    # The prior did not produce this mixture, so the first step's gain says nothing on convergence.
    choices = m_step.select_covariances(statistics)
    return m_step, EMState(mixture, statistics, choices, math.inf, math.inf)


def pad_components(
    statistics: SufficientStatistics, component_count: int, background: BackgroundModel
) -> SufficientStatistics:
    """Replace the largest component by two equal halves until there are `component_count`.

    The search returns too few components if the data has too few distinct rows.
    """
    components = background.drop_layers(statistics)
    while len(components.counts) < component_count:
        largest_index = components.counts.argmax()
        half = components[[largest_index]].scale_weights(0.5)
        others = components[np.arange(len(components.counts)) != largest_index]
        components = SufficientStatistics.concatenate(others, half, half)
    return background.append_layers(components, statistics)


def _estimate_default_mixture(context: FitContext) -> Mixture:
    """Return a mixture that supplies the parameters absent from `initial_parameters`."""
    settings, sample = context.settings, context.search_sample
    k = settings.component_counts[0]
    if "means" in settings.initial_parameters:
        means = settings.initial_parameters["means"] - sample.columns.centers
        labels = find_nearest_centers(sample.packed.complete_rows, means).labels
        (fit,) = sample.fit_partitions(labels[None], sample.row_count)
        clusters = context.background.drop_layers(sample.get_statistics(fit))
        sample.prior = estimate_prior(sample.prior, clusters)
        # A mean that is nearest to no row gets the statistics of the largest cluster.
        cluster_indices = np.full(k, clusters.counts.argmax())
        cluster_indices[np.flatnonzero(np.bincount(labels))] = np.arange(len(clusters.counts))
        components = clusters[cluster_indices]
    else:
        fit = search_mixture(sample, [k], settings.init_method, 1).fit
        components = context.background.drop_layers(sample.get_statistics(fit))
        components = pad_components(components, k, BackgroundModel())
    return MStep(settings.covariance_type, sample.prior).estimate_mixture(components, None).mixture
