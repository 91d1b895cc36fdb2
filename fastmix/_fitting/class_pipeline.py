"""The order of the stages of a classifier's fit.

1. Search for the components of each class, on a sample of its labelled rows.
2. Cross-validate those components against one for each class, and the shrinkage of covariances.
3. Omit the unlabelled rows that belong to no class, and cross-validate the weight of the others.
4. Run EM on all labelled rows and the sample of unlabelled rows.
"""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmix._compute.sufficient_statistics import SCATTER_FULL, SufficientStatistics
from fastmix._data.array import ArraySource
from fastmix._data.class_labels import LABELS
from fastmix._data.distinct_rows import WeightedRows
from fastmix._data.inputs import collect_weights, split_into_blocks
from fastmix._data.sampling import MAX_SAMPLE_VALUES, WeightedSample
from fastmix._data.validation import DataSummary
from fastmix._distributions.covariance import DiagonalCovariance
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.tail_calibration import TailCalibration
from fastmix._em.class_e_step import ClassEStep, LabelledSource, group_by_class
from fastmix._em.m_step import choose_scatter_type
from fastmix._fitting.calibration import calibrate_tails
from fastmix._fitting.class_model import ClassEM, ClassModel
from fastmix._fitting.class_samples import (
    GroupSample,
    concatenate_rows,
    draw_group_samples,
    select_rows,
)
from fastmix._fitting.class_validation import CrossValidation
from fastmix._fitting.context import FitContext
from fastmix._fitting.settings import FitSettings
from fastmix._search.sample import SearchSample
from fastmix._search.search import choose_initial_count, search_mixture
from fastmix._utils.errors import InputError, Message, Parameter
from fastmix._utils.limits import check_memory, check_size_limits
from fastmix._utils.types import Array

CLASS_SAMPLE_ROWS, UNLABELLED_SAMPLE_ROWS = 5000, 20_000
MIN_CLASS_SAMPLE_ROWS = 100  # Takes precedence over MAX_SAMPLE_VALUES
MIN_SEARCH_ROWS = 12  # A smaller class gets one component, unless `n_components` excludes that.
TOLERANCE_PER_COLUMN = 2.5e-4  # Further iterations hardly change the class boundaries.
MIN_TAIL_PROBABILITY = 1e-3  # An unlabelled row below this belongs to no known class.
COVARIANCE_COPY_COUNT = 12  # Statistics, estimates and factors of the models that coexist


class ClassTargets(NamedTuple):
    """The labels, and the parameters of `MixtureClassifier` that `FitSettings` lacks."""

    classes: Array
    class_indices: Array  # (n,) -1 for an unlabelled row
    priors: Array | str  # "labels" or "rows"
    unlabelled_weight: float | None  # None selects it.


class ClassifierFit(NamedTuple):
    model: ClassModel  # The class weights of its mixture are the priors.
    unlabelled_weight: float
    calibration: TailCalibration
    notes: list[str]


def fit_classifier(
    data_summary: DataSummary,
    targets: ClassTargets,
    settings: FitSettings,
    rng: np.random.Generator,
) -> ClassifierFit:
    """Fit a mixture to each class. Every class must have a row of positive weight."""
    context = FitContext(data_summary, settings, rng)
    em = _create_em(context, len(targets.classes))
    *samples, unlabelled_sample = _draw_samples(context, targets)
    class_rows = [sample.rows for sample in samples]
    class_weights = np.array([sample.total_weight for sample in samples])
    priors = class_weights if isinstance(targets.priors, str) else targets.priors
    priors = priors / priors.sum()

    validation = CrossValidation(em, class_rows, priors)
    model = validation.select_model(_list_candidates(context, em, class_rows))
    e_step = ClassEStep(model.component_classes, class_rows)

    unlabelled, unlabelled_weight = unlabelled_sample.rows, 0.0
    notes = []
    if len(unlabelled.X):
        model = em.run_em(model, e_step)
        calibration = _calibrate_model(context, model, class_rows)
        probabilities = calibration.compute_probabilities(model.mixture, ArraySource(unlabelled.X))
        is_known = probabilities >= MIN_TAIL_PROBABILITY
        if (fraction := np.average(~is_known, weights=unlabelled.weights)) > 0.01:
            notes.append(f"{fraction:.0%} of the unlabelled rows fit no class and were omitted")
        unlabelled = select_rows(unlabelled, is_known)
    if len(unlabelled.X):
        if targets.unlabelled_weight is None:
            sample_weight = validation.select_unlabelled_weight(model, unlabelled)
            unlabelled_weight = sample_weight * unlabelled_sample.sampled_fraction
        else:
            unlabelled_weight = targets.unlabelled_weight
    if unlabelled_weight:
        factor = unlabelled_weight / unlabelled_sample.sampled_fraction
        e_step = e_step._replace(unlabelled=WeightedRows(unlabelled.X, unlabelled.weights * factor))
    if any(sample.sampled_fraction < 1 for sample in samples):
        source = split_into_blocks(context.data_summary.source)
        unit_weights = class_weights / [sample.row_count for sample in samples]
        e_step = e_step._replace(
            labelled=LabelledSource(source, targets.class_indices, unit_weights)
        )
    model = em.run_em(model, e_step)

    if isinstance(targets.priors, str) and targets.priors == "rows" and len(unlabelled.X):
        priors = _estimate_class_shares(model, class_weights, unlabelled, unlabelled_sample)
    model = model._replace(mixture=model.apply_priors(priors))
    calibration = _calibrate_model(context, model, [*class_rows, unlabelled])
    notes += context.list_notes(model.mixture)
    return ClassifierFit(model, unlabelled_weight, calibration, notes)


def _create_em(context: FitContext, class_count: int) -> ClassEM:
    settings, d = context.settings, context.column_count
    k = class_count * settings.component_counts[0]
    check_size_limits(k, d)
    # The pooled covariance has the rows of all classes.
    scatter_type = choose_scatter_type(settings.covariance_type, d, np.inf)
    value_count = k * d * (d if scatter_type == SCATTER_FULL else 1)
    hint = Message(t"Use fewer classes or columns, or {Parameter('covariance_type', 'diag')}.")
    subject = f"Fitting {class_count:,} classes in {d:,} columns"
    check_memory(8 * COVARIANCE_COPY_COUNT * value_count, subject, hint)
    prior = replace(context.create_initial_prior(scatter_type), isotropic_variances=None)
    tolerance = TOLERANCE_PER_COLUMN * d if settings.tol is None else settings.tol
    return ClassEM(prior, tolerance, settings.max_iter)


def _draw_samples(context: FitContext, targets: ClassTargets) -> list[GroupSample]:
    """Return a sample of each class, followed by one of the unlabelled rows."""
    source, class_count = context.data_summary.source, len(targets.classes)
    weights = collect_weights(source)
    weights = np.ones(source.n_rows) if weights is None else weights
    group_indices = np.where(targets.class_indices < 0, class_count, targets.class_indices)
    groups = group_by_class(np.where(weights > 0, group_indices, -1), class_count + 1)
    max_rows = MAX_SAMPLE_VALUES // source.n_columns
    class_size = max(min(CLASS_SAMPLE_ROWS, max_rows // class_count), MIN_CLASS_SAMPLE_ROWS)
    sizes = [class_size] * class_count + [min(UNLABELLED_SAMPLE_ROWS, max_rows)]
    samples = draw_group_samples(source, weights, groups, sizes, context.rng)
    for label, sample in zip(targets.classes.tolist(), samples, strict=False):
        if len(sample.rows.X) == 0:
            raise InputError(t"Every value in the rows of class {label!r} of {LABELS} is missing.")
    return samples


def _list_candidates(
    context: FitContext, em: ClassEM, class_rows: list[WeightedRows]
) -> list[ClassModel]:
    """Return the model of one component per class, if that is allowed, and the searched one."""
    class_count, columns = len(class_rows), context.column_statistics
    broad_mixture = Mixture.from_trusted_parameters(
        np.full(class_count, 1 / class_count),
        np.tile(columns.centers, (class_count, 1)),
        DiagonalCovariance(np.tile(em.initial_prior.scale_variances, (class_count, 1))),
    )
    e_step = ClassEStep(np.arange(class_count), class_rows)
    single = em.run_em(ClassModel(broad_mixture, e_step.component_classes), e_step)
    parts = [
        _search_class(context, rows, single.mixture.select_components(np.array([index])))
        for index, rows in enumerate(class_rows)
    ]
    component_classes = np.repeat(np.arange(class_count), [len(part.weights) for part in parts])
    if len(component_classes) == class_count:
        return [single]
    statistics = SufficientStatistics.concatenate(
        *(
            part.scorer.run_pass(*rows, em.scatter_type)
            for part, rows in zip(parts, class_rows, strict=True)
        )
    )
    searched = single._replace(component_classes=component_classes)
    searched = em.update_model(searched, em.create_m_step(searched, statistics), statistics)
    return [single, searched] if context.component_counts[0] == 1 else [searched]


def _search_class(context: FitContext, rows: WeightedRows, single: Mixture) -> Mixture:
    """Return the mixture of one class. `single` is its fit with one component."""
    counts, row_count = context.component_counts, len(rows.X)
    counts = counts[: bisect_right(counts, row_count)] or [row_count]
    if counts[-1] == 1 or (counts[0] == 1 and row_count < MIN_SEARCH_ROWS):
        return single
    scatter_type = choose_scatter_type(
        context.settings.covariance_type,
        context.column_count,
        row_count / choose_initial_count(counts),
    )
    prior = context.create_initial_prior(scatter_type)
    sample = SearchSample(*rows, context.column_statistics, prior, context.background, context.rng)
    fit = search_mixture(sample, counts, context.settings.init_method, 1).fit
    m_step = context.create_m_step(sample.prior)
    return m_step.estimate_mixture(sample.get_statistics(fit), None).mixture


def _estimate_class_shares(
    model: ClassModel, class_weights: Array, unlabelled: WeightedRows, sample: GroupSample
) -> Array:
    """Return the share of each class in all rows, by EM on the class weights alone."""
    row_weights = unlabelled.weights * (sample.total_weight / sample.rows.weights.sum())
    shares = class_weights / class_weights.sum()
    for _ in range(20):
        posterior = model.apply_priors(shares).posterior(unlabelled.X)
        component_weights = np.einsum("i,ij->j", row_weights, posterior)
        totals = class_weights + np.bincount(model.component_classes, component_weights)
        shares = totals / totals.sum()
    return shares


def _calibrate_model(
    context: FitContext, model: ClassModel, parts: list[WeightedRows]
) -> TailCalibration:
    X, weights = concatenate_rows(parts)
    sample = WeightedSample(X, weights, float(weights.sum()), is_complete=True, unit_weight=1.0)
    return calibrate_tails(model.mixture, context.data_summary, sample, context.rng, model.choices)
