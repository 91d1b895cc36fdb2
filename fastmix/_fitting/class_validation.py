"""Cross-validation on the labelled rows, which selects the shrinkage and the unlabelled weight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmix._data.distinct_rows import WeightedRows
from fastmix._em.class_e_step import ClassEStep
from fastmix._fitting.class_model import LDA_STRENGTH, ClassEM, ClassModel
from fastmix._fitting.class_samples import concatenate_rows, select_rows
from fastmix._utils.types import Array

FOLD_COUNT = 5
# Both are in order of preference, from measurements on cytometry, expression and speech data.
PRIOR_STRENGTHS = 6.0, 20.0, 2.0, LDA_STRENGTH  # Pseudo-rows per column
UNLABELLED_RATIOS = 1.0, 0.0, 4.0, 16.0  # Total weight of the unlabelled rows per labelled row
MIN_LOSS_GAIN = 1e-3  # Added to the standard error, which is near 0 for separated classes
# With fewer rows per column in the median class, the likelihood selects too little shrinkage.
MIN_ROWS_PER_COLUMN = 15
# With fewer rows in the median class, some candidate often leads by one standard error by chance.
MIN_RELIABLE_ROWS = 50
STRICT_MARGIN = 2.0  # In standard errors
MAX_UNLABELLED_ROWS = 4000  # They represent the other unlabelled rows in each fold.
MAX_FOLD_ITERATIONS = 15  # Later iterations rarely change the ranking of the candidates.


class Fold(NamedTuple):
    training_rows: list[WeightedRows]  # Of each class
    test_rows: WeightedRows  # Over all folds, the weights of each class sum to 1 / class_count.
    test_classes: Array


class CrossValidation:
    """Stratified folds. The loss is the Brier score, in which each class has the same weight."""

    def __init__(self, em: ClassEM, class_rows: list[WeightedRows], class_priors: Array) -> None:
        self.em, self.class_priors = em, class_priors
        folds = (_create_fold(class_rows, index) for index in range(FOLD_COUNT))
        self.folds = [fold for fold in folds if len(fold.test_classes)]
        self.class_counts = np.array([rows.weights.sum() for rows in class_rows])

    def select_model(self, models: Sequence[ClassModel]) -> ClassModel:
        """Return one of `models`, which have ever more components, with its prior strength."""
        prior = self.em.initial_prior
        d, median_count = len(prior.scale), np.median(self.class_counts)
        strengths: list[float | None] = [strength * d for strength in PRIOR_STRENGTHS]
        if median_count < MIN_ROWS_PER_COLUMN * d:
            # The search has seen the test rows, which biases the losses toward its components.
            strengths, model_margin = [*strengths, None], STRICT_MARGIN
        else:
            models, strengths, model_margin = models[::-1], [None, *strengths], 1.0
        if prior.covariance_type == "tied":
            strengths = [None]
        if not self.folds:  # Every class has one row.
            return models[0]._replace(prior_strength=strengths[0])
        strength_margin = STRICT_MARGIN if median_count < MIN_RELIABLE_ROWS else 1.0
        candidates, candidate_losses = [], []
        for model in models:
            losses = np.hstack(
                [self._test_strengths(model, strengths, fold) for fold in self.folds]
            )
            index = _select_candidate(losses, strength_margin)
            candidates.append(model._replace(prior_strength=strengths[index]))
            candidate_losses.append(losses[index])
        return candidates[_select_candidate(np.array(candidate_losses), model_margin)]

    def select_unlabelled_weight(self, model: ClassModel, unlabelled: WeightedRows) -> float:
        """Return the weight of an unlabelled row, from 0 to 1."""
        unlabelled_count = unlabelled.weights.sum()
        unit = float(self.class_counts.sum() / unlabelled_count)
        weights = [min(ratio * unit, 1.0) for ratio in UNLABELLED_RATIOS]
        if not self.folds:
            return weights[0]
        X, row_weights = select_rows(unlabelled, slice(MAX_UNLABELLED_ROWS))
        row_weights = row_weights * (unlabelled_count / row_weights.sum())
        em = replace(self.em, max_iterations=min(self.em.max_iterations, MAX_FOLD_ITERATIONS))
        fold_models, previous_loss = [model] * len(self.folds), np.inf
        losses: dict[float, Array] = {}
        for weight in sorted(set(weights)):  # Each fit starts from that of the previous weight.
            rows = WeightedRows(X, row_weights * weight) if weight else None
            fold_models = [
                em.run_em(start, ClassEStep(model.component_classes, fold.training_rows, rows))
                for start, fold in zip(fold_models, self.folds, strict=True)
            ]
            fold_losses = map(self._compute_losses, fold_models, self.folds, strict=True)
            losses[weight] = np.concatenate(list(fold_losses))
            if (loss := losses[weight].sum()) > previous_loss - MIN_LOSS_GAIN:
                break
            previous_loss = loss
        weights = [weight for weight in weights if weight in losses]
        return weights[_select_candidate(np.array([losses[weight] for weight in weights]))]

    def _test_strengths(
        self, model: ClassModel, strengths: list[float | None], fold: Fold
    ) -> Array:
        """Return the losses after one EM iteration with each prior strength."""
        e_step = ClassEStep(model.component_classes, fold.training_rows)
        statistics = e_step.compute_statistics(model.mixture, self.em.scatter_type)
        losses = []
        for strength in strengths:
            start = model._replace(prior_strength=strength)
            m_step = self.em.create_m_step(start, statistics)
            losses.append(
                self._compute_losses(self.em.update_model(start, m_step, statistics), fold)
            )
        return np.array(losses)

    def _compute_losses(self, model: ClassModel, fold: Fold) -> Array:
        """Return the weighted Brier score of each test row."""
        posterior = model.apply_priors(self.class_priors).posterior(fold.test_rows.X)
        class_starts = np.unique(model.component_classes, return_index=True)[1]
        errors = np.add.reduceat(posterior, class_starts, axis=1)
        errors[np.arange(len(errors)), fold.test_classes] -= 1
        return np.einsum("i,ij,ij->i", fold.test_rows.weights, errors, errors)


def _select_candidate(losses: Array, margin: float = 1.0) -> int:
    """Return the first candidate within `margin` standard errors of the best.

    `losses` has a row for each candidate and a column for each test row.
    """
    differences = losses - losses[losses.sum(axis=1).argmin()]
    standard_errors = differences.std(axis=1) * np.sqrt(losses.shape[1])
    return int((differences.sum(axis=1) <= margin * standard_errors + MIN_LOSS_GAIN).argmax())


def _create_fold(class_rows: list[WeightedRows], fold_index: int) -> Fold:
    training_parts, test_parts = [], []
    for rows in class_rows:
        is_test = (np.arange(len(rows.X)) % FOLD_COUNT == fold_index) & (len(rows.X) > 1)
        X, weights = select_rows(rows, is_test)
        training_parts.append(select_rows(rows, ~is_test))
        test_parts.append(WeightedRows(X, weights / (rows.weights.sum() * len(class_rows))))
    test_classes = np.repeat(np.arange(len(class_rows)), [len(rows.X) for rows in test_parts])
    return Fold(training_parts, concatenate_rows(test_parts), test_classes)
