"""The statistics of each label's group: one component, or a union of components."""

from typing import NamedTuple

import numpy as np

from fastmix._reporting.report import FitReport
from fastmix._utils.types import Array

MIN_EFFECT_SIZE = 0.5  # Cohen's threshold for a medium difference of means
MIN_DEVIATION_RATIO = 1.5  # A smaller ratio of standard deviations is hard to see in a plot.


class GroupStatistics(NamedTuple):
    """The moments of g groups in d columns, under the model and without the background."""

    weights: Array  # (g,)
    means: Array  # (g, d)
    variances: Array  # (g, d)

    def merge_groups(self, target_indices: Array, target_count: int) -> GroupStatistics:
        """Return the moments of the unions that assign group j to `target_indices[j]`."""
        weights = np.bincount(target_indices, self.weights, target_count)
        fractions = compute_weight_fractions(self.weights, target_indices)[:, None]
        means, variances = np.zeros((2, target_count, self.means.shape[1]))
        np.add.at(means, target_indices, fractions * self.means)
        second_moments = self.variances + (self.means - means[target_indices]) ** 2
        np.add.at(variances, target_indices, fractions * second_moments)
        return GroupStatistics(weights, means, variances)

    def merge_all_groups(self) -> GroupStatistics:
        """Return the moments of the whole mixture, as one group."""
        return self.merge_groups(np.zeros(len(self.weights), int), 1)

    def rank_columns(self) -> Array:
        """Return the column indices by how much the groups' means or variances differ."""
        # Proportional to the reduction in a column's Gaussian entropy, given the group.
        information_gains = self.weights @ np.log(
            self.merge_all_groups().variances / self.variances
        )
        return np.argsort(-information_gains.round(9), kind="stable")


class Contrast(NamedTuple):
    """How one group differs from all the others in one column."""

    column_index: int
    direction: str  # "high" or "low" for the mean; "wide" or "narrow" for the standard deviation


def compute_weight_fractions(weights: Array, target_indices: Array) -> Array:
    """Return each weight as a fraction of its union's; equal fractions if that weight is zero."""
    weights = weights.clip(np.finfo(float).tiny)
    return weights / np.bincount(target_indices, weights)[target_indices]


def compute_group_statistics(report: FitReport) -> GroupStatistics:
    """Return the moments of each label of `report`."""
    mixture = report.mixture
    components = GroupStatistics(
        mixture.weights, mixture.means, mixture.covariance_model.get_variances()
    )
    return components.merge_groups(report.component_labels, report.label_count)


def select_listed_labels(report: FitReport, max_count: int) -> Array:
    """Return the sorted labels of highest weight, without unused ones such as a Bayesian fit's."""
    weights = np.bincount(report.component_labels, report.mixture.weights)
    is_used = weights >= min(0.5 / max(report.row_count, 1), weights.max())
    if report.training_labels is not None:
        is_used |= np.bincount(report.training_labels + 1, minlength=len(weights) + 1)[1:] > 0
    order = np.argsort(-weights, kind="stable")
    return np.sort(order[is_used[order]][:max_count])


def find_contrasts(groups: GroupStatistics, label: int, max_count: int) -> list[Contrast]:
    """Return the columns that distinguish the group `label` from the rest, strongest first.

    Means are compared by Cohen's d. If none differs, standard deviations are compared instead.
    """
    is_other = np.arange(len(groups.weights)) != label
    if not is_other.any():
        return []
    _, means, variances = groups.merge_groups(is_other.astype(int), 2)
    effect_sizes = (means[0] - means[1]) / np.sqrt(variances.mean(axis=0))
    log_ratios = np.log(variances[0] / variances[1]) / 2
    for scores, threshold, directions in (
        (effect_sizes, MIN_EFFECT_SIZE, ("low", "high")),
        (log_ratios, np.log(MIN_DEVIATION_RATIO), ("narrow", "wide")),
    ):
        if contrasts := [
            Contrast(int(index), directions[int(scores[index] > 0)])
            for index in np.argsort(-abs(scores), kind="stable")[:max_count]
            if abs(scores[index]) >= threshold
        ]:
            return contrasts
    return []
