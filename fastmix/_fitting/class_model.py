"""A mixture whose components each belong to a class, and its estimation by EM."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmix._compute.covariance_prior import (
    MODEL_DIAGONAL,
    MODEL_FULL,
    NAMED_MODELS,
    CovariancePrior,
    create_unselected_choices,
)
from fastmix._compute.sufficient_statistics import (
    SCATTER_DIAGONAL,
    SCATTER_FULL,
    SCATTER_POOLED,
    SufficientStatistics,
)
from fastmix._distributions.covariance import FullCovariance
from fastmix._distributions.mixture import Mixture
from fastmix._em.class_e_step import ClassEStep
from fastmix._em.m_step import MStep
from fastmix._em.prior import estimate_prior
from fastmix._utils.progress import ProgressEvent, report_progress
from fastmix._utils.types import Array

# Variances need fewer rows than correlations, so they get this fraction of a given prior strength.
VARIANCE_STRENGTH_FRACTION = 1 / 3
LDA_STRENGTH = 1e4  # Pseudo-rows per column, which make all covariances nearly equal


class ClassModel(NamedTuple):
    mixture: Mixture
    component_classes: Array  # (k,) ascending
    # The pseudo-rows of pooled covariance in each component. None lets the M-step select them.
    prior_strength: float | None = None
    choices: Array | None = None
    iteration_count: int = 0
    converged: bool = False

    def apply_priors(self, class_priors: Array) -> Mixture:
        """Return the mixture with `class_priors` as the total weights of the classes."""
        weights, classes = self.mixture.weights, self.component_classes
        factors = class_priors / np.bincount(classes, weights)
        return self.mixture.replace_fields(weights=weights * factors[classes])


@dataclass(frozen=True, eq=False)
class ClassEM:
    """EM in which all classes share one prior, whose scale is their pooled covariance."""

    initial_prior: CovariancePrior
    tolerance: float  # Of the change in mean log-likelihood in one iteration
    max_iterations: int

    @property
    def scatter_type(self) -> int:
        return SCATTER_FULL if self.initial_prior.is_dense else SCATTER_DIAGONAL

    def create_m_step(self, model: ClassModel, statistics: SufficientStatistics) -> MStep:
        """Return the M-step. Except for LDA, a broad component does not dominate its prior."""
        if model.prior_strength == LDA_STRENGTH * statistics.means.shape[1]:
            scatter = statistics.scatter.sum(axis=0, keepdims=True)
            statistics = replace(statistics, scatter=scatter, scatter_type=SCATTER_POOLED)
        prior = estimate_prior(self.initial_prior, statistics)
        return MStep(prior.covariance_type, prior)

    def update_model(
        self, model: ClassModel, m_step: MStep, statistics: SufficientStatistics
    ) -> ClassModel:
        """Return `model` after an M-step that chooses the covariance models again."""
        if model.prior_strength is None:
            choices = m_step.select_covariances(statistics)
        else:
            richest_model = MODEL_FULL if statistics.is_dense else MODEL_DIAGONAL
            choices = create_unselected_choices(len(statistics.counts))
            choices[:, 0] = NAMED_MODELS.get(m_step.covariance_type, richest_model)
            choices[:, 1] = model.prior_strength
        return _estimate_parameters(model._replace(choices=choices), m_step, statistics)

    def run_em(self, model: ClassModel, e_step: ClassEStep) -> ClassModel:
        """Continue `model` on the rows of `e_step`."""
        statistics = e_step.compute_statistics(model.mixture, self.scatter_type)
        m_step = self.create_m_step(model, statistics)
        model = self.update_model(model, m_step, statistics)
        iteration, converged = 1, False
        while iteration < self.max_iterations and not converged:
            previous, iteration = statistics, iteration + 1
            statistics = e_step.compute_statistics(model.mixture, self.scatter_type)
            change = abs(statistics.log_likelihood - previous.log_likelihood)
            converged = bool(change < self.tolerance * statistics.counts.sum())
            model = _estimate_parameters(model, m_step, statistics)
        mean_log_likelihood = statistics.log_likelihood / statistics.counts.sum()
        report_progress(ProgressEvent("search", value=mean_log_likelihood))
        return model._replace(iteration_count=iteration, converged=converged)


def _estimate_parameters(
    model: ClassModel, m_step: MStep, statistics: SufficientStatistics
) -> ClassModel:
    """Return `model` after an M-step with its covariance choices."""
    mixture = m_step.estimate_mixture(statistics, model.choices).mixture
    if model.prior_strength is not None and isinstance(mixture.covariance_model, FullCovariance):
        choices = create_unselected_choices(len(statistics.counts))
        choices[:, :2] = MODEL_DIAGONAL, VARIANCE_STRENGTH_FRACTION * model.prior_strength
        diagonal_model = m_step.estimate_mixture(statistics, choices).mixture.covariance_model
        factors = np.sqrt(diagonal_model.get_variances() / mixture.covariance_model.get_variances())
        matrices = mixture.covariance_model.matrices * (factors[:, :, None] * factors[:, None])
        mixture = mixture.replace_fields(covariance_model=FullCovariance(matrices))
    return model._replace(mixture=mixture)
