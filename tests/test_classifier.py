"""`MixtureClassifier`: its E-step, accuracy, labels, inputs and persistence."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import MixtureClassifier
from fastmix._compute.sufficient_statistics import SCATTER_FULL
from fastmix._data.distinct_rows import WeightedRows
from fastmix._data.inputs import as_source
from fastmix._em.class_e_step import ClassEStep, LabelledSource
from fastmix._fitting import class_pipeline


def make_classes(row_count=600, seed=0):
    """Return rows in which class 0 has two modes, with class 1 between them."""
    rng = np.random.default_rng(seed)
    modes = np.arange(row_count) % 3
    return rng.standard_normal((row_count, 2)) + np.c_[8 * modes, 0 * modes], modes % 2


def fit_classifier(X, y, sample_weight=None, **params):
    return MixtureClassifier(random_state=0, **params).fit(X, y, sample_weight)


def hide_labels(y, labelled_count):
    return np.where(np.arange(len(y)) < labelled_count, y, -1)


X, Y = make_classes()
PARTIAL_Y = hide_labels(Y, 90)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*does not inherit")
    for_each_sklearn_check = parametrize_with_checks(
        [MixtureClassifier()],
        expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 is not a class."},
    )


@for_each_sklearn_check
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("uses_source", [False, True])
def test_e_step_matches_masked_responsibilities(backend, dtype, rng, uses_source):
    rows, weights = X.astype(dtype), rng.uniform(0.5, 2, len(X))
    mixture = fastmix.Mixture([0.2, 0.3, 0.5], [[0, 0], [14, 1], [7, 0]], [9, 16, 4])
    component_classes = np.array([0, 0, 1])
    unlabelled, *labelled = (
        WeightedRows(rows[index == PARTIAL_Y], weights[index == PARTIAL_Y]) for index in (-1, 0, 1)
    )
    if uses_source:
        labelled = LabelledSource(as_source(rows, 2 * weights), PARTIAL_Y, np.full(2, 2.0))
    e_step = ClassEStep(component_classes, labelled, unlabelled)
    statistics = e_step.compute_statistics(mixture, SCATTER_FULL)

    parameters = zip(mixture.means, mixture.covariances, strict=True)
    joint = np.transpose([multivariate_normal(*pair).pdf(rows) for pair in parameters])
    joint *= mixture.weights * (
        (PARTIAL_Y[:, None] == component_classes) | (PARTIAL_Y < 0)[:, None]
    )
    responsibilities = joint * (weights / joint.sum(axis=1))[:, None]
    assert_allclose(statistics.log_likelihood, weights @ np.log(joint.sum(axis=1)), 1e-5)
    assert_allclose(statistics.counts, responsibilities.sum(axis=0), 1e-4)
    for scatter, column in zip(statistics.scatter, responsibilities.T, strict=True):
        expected = np.cov(rows.T, aweights=column, ddof=0) * column.sum()
        assert_allclose(scatter, expected, rtol=1e-3, atol=0.05)


def test_each_class_selects_its_component_count(backend, dtype):
    model = fit_classifier(X.astype(dtype), Y)
    assert model.component_classes_.tolist() == [0, 0, 1]
    assert model.score(*make_classes(seed=1)) > 0.99
    assert_allclose(model.priors_, [2 / 3, 1 / 3])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_given_component_count_and_covariance_type(covariance_type):
    model = fit_classifier(X, PARTIAL_Y, n_components=2, covariance_type=covariance_type)
    assert model.component_classes_.tolist() == [0, 0, 1, 1]
    assert model.mixture_.covariance_model.type_name == covariance_type
    assert model.score(X, Y) > 0.98


def test_unlabelled_rows_improve_a_correct_model(rng):
    y = np.arange(2000) % 2
    rows = rng.standard_normal((2000, 20)) + 0.9 * y[:, None]
    scores = [
        fit_classifier(rows, hide_labels(y, 16), unlabelled_weight=weight).score(rows, y)
        for weight in (0, "auto")
    ]
    assert scores[1] > max(scores[0] + 0.02, 0.96)


def test_unlabelled_rows_do_not_mislead_a_wrong_model(rng):
    # The class boundary cuts one skewed cluster, far from where two Gaussians would divide it.
    rows = rng.lognormal(size=(3000, 1))
    y = (rows[:, 0] > 0.6).astype(int)
    partial_y = hide_labels(y, 100)
    scores = [
        fit_classifier(rows, partial_y, n_components=1, unlabelled_weight=weight).score(rows, y)
        for weight in (1, "auto")
    ]
    assert scores[0] < 0.8
    assert scores[1] > 0.85


def test_tail_probability_flags_a_class_that_has_no_label(rng):
    unknown = rng.normal([8, 15], 1, (200, 2))
    model = fit_classifier(np.r_[X, unknown], np.r_[PARTIAL_Y, np.full(200, -1)])
    assert model.tail_probability(unknown).max() < 0.01
    assert (model.tail_probability(make_classes(seed=1)[0]) < 0.01).mean() < 0.03
    assert "28% of the unlabelled rows fit no class" in model.summary()


@pytest.mark.parametrize(
    ("priors", "expected"), [("labels", 0.5), ("rows", 2 / 3), ("equal", 0.5), ([1, 3], 0.25)]
)
def test_priors(priors, expected):
    labelled = np.r_[np.flatnonzero(Y == 0)[:40], np.flatnonzero(Y == 1)[:40]]
    y = np.where(np.isin(np.arange(len(Y)), labelled), Y, -1)
    assert fit_classifier(X, y, priors=priors).priors_[0] == pytest.approx(expected, abs=0.01)


def test_all_labelled_rows_count_when_classes_are_sampled(monkeypatch, rng):
    monkeypatch.setattr(class_pipeline, "CLASS_SAMPLE_ROWS", 100)
    order, weights = Y.argsort(), rng.uniform(1, 2, len(X))
    expected = [np.average(X, 0, weights * (label == Y)) for label in (0, 1)]
    for rows in X[order], da.from_array(X[order], chunks=(150, 2)):
        model = fit_classifier(rows, Y[order], weights[order], n_components=1)
        assert_allclose(model.mixture_.means, expected, atol=1e-9)


def test_integer_weights_equal_repeated_rows_on_any_thread_count(rng):
    counts = rng.integers(0, 3, len(X))
    weighted = fit_classifier(X, PARTIAL_Y, counts * 1e-3, n_threads=1)
    repeated = fit_classifier(X.repeat(counts, axis=0), PARTIAL_Y.repeat(counts))
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), 1e-6)


def test_missing_values(rng):
    rows = X.copy()
    rows[rng.random(len(X)) < 0.3, 1] = np.nan
    rows[-1] = np.nan
    model = fit_classifier(rows, PARTIAL_Y)
    assert model.score(rows, Y) > 0.99
    assert_allclose(model.predict_proba(rows[-1:])[0], model.priors_)


def test_string_classes_from_a_file_survive_saving(tmp_path):
    names = np.array(["outer", "inner", ""])
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": names[PARTIAL_Y]})
    table.to_csv(tmp_path / "rows.csv", index=False)
    source = fastmix.read(tmp_path / "rows.csv", exclude=["kind"])
    model = fit_classifier(source, source.read_class_labels("kind"))
    assert model.classes_.tolist() == ["inner", "outer"]
    assert model.score(source, names[Y]) > 0.99
    assert "outer" in model.summary()
    assert model.plot(source, figure=Figure()).axes
    model.save(tmp_path / "model.npz")
    for restored in fastmix.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.predict(source), model.predict(source))
        assert_array_equal(restored.tail_probability(source), model.tail_probability(source))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["b", "b", -1, "a", "a"], ["a", "b"]),
        (np.array(["b", "b", -1, "a", "a"]), ["a", "b"]),
        (pd.Series(["b", "b", -1, "a", "a"], dtype="category"), ["a", "b"]),
        ([7.0, 7.0, -1.0, -2.0, -2.0], [-2, 7]),
        (np.array([7, 7, -1, 2, 2], object), [2, 7]),
        (np.ma.masked_equal([1, 1, 5, 0, 0], 5), [0, 1]),
        ([True, True, True, False, False], [False, True]),
        ([1, 1, 1, 1, 0], [0, 1]),
        ([1, -1, -1, -1, 0], [0, 1]),
    ],
)
def test_label_types_and_classes_of_one_row(y, expected):
    rows = [[0.0, 1.0], [1.0, 0.0], [0.5, 0.7], [3.0, 3.0], [9.0, 8.0]]
    model = fit_classifier(rows, y)
    assert model.classes_.tolist() == expected
    assert model.predict([rows[-1], rows[0]]).tolist() == expected


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 1, -1, -1], "only one class, 1,.*-1 marks an unlabelled row"),
        ([-1, -1, -1, -1], "no class"),
        ([0, 1, np.nan, 1], "NaN in row 2"),
        (["a", np.nan, "b", "b"], "NaN in row 1"),
        (["a", "b", "b", None], "None in row 3"),
        (pd.Series(["a", "b", None, "b"], dtype="string"), "<NA> in row 2"),
        ([0, 1, 1, 0.5], "continuous, with 0.5 in row 3"),
        (["a", 1, 1, "a"], "mixes strings with numbers"),
        ([0, 1], "one label for each of the 4 rows"),
    ],
)
def test_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(X[:4], y)


def test_class_without_observed_values_is_rejected():
    with pytest.raises(ValueError, match="class 1 of y is missing"):
        fit_classifier([[0.0], [1.0], [np.nan]], [0, 0, 1])


@pytest.mark.parametrize(
    "params",
    [
        {"priors": "uniform"},
        {"priors": [1, 0]},
        {"priors": [1, 1, 1]},
        {"unlabelled_weight": 2},
        {"unlabelled_weight": -1},
        {"n_components": 0},
        {"covariance_type": "dense"},
        {"max_iter": 0},
    ],
    ids=str,
)
def test_invalid_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        fit_classifier(X, Y, **params)
