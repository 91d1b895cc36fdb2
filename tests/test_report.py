"""Summaries and plots."""

import io
import re
import warnings

import numpy as np
import pytest

import fastmix
from fastmix import AroraKannan, GaussianMixture, KMeans, Mixture
from fastmix._data.array import ArraySource
from fastmix._estimators.student_mixture import StudentMixture
from fastmix._reporting.formatting import MAX_LINE_LENGTH, format_number
from fastmix._reporting.groups import compute_group_statistics
from fastmix._reporting.projection import compute_discriminative_projection
from fastmix._reporting.report import ComponentTable, FitReport
from fastmix._reporting.summary import format_summary
from fastmix.datasets import make_mixture, random_mixture

X = make_mixture(900, 3, 3, separation=200, elongation=1, random_state=0)[0]
ESTIMATORS = [GaussianMixture(3), KMeans(3), AroraKannan(0.1)]


def make_named_source(rows, *names):
    source = ArraySource(rows)
    source.names = names
    return source


def make_report(mixture, **fields):
    defaults = {"estimator_name": "Custom", "row_count": 1000, "feature_names": None, "notes": []}
    return FitReport(mixture=mixture, **defaults | fields)


def render_axes(model, rows=None, **options):
    pytest.importorskip("matplotlib")
    with warnings.catch_warnings(action="error"):
        figure = model.plot(rows, **options)
        figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes


@pytest.mark.parametrize("model", ESTIMATORS, ids=repr)
def test_summary_lists_statistics_of_each_component(model):
    summary = model.fit(make_named_source(X, "x", "y", "z")).summary()
    assert re.match(rf"{type(model).__name__}: 3 \w+ fitted to 900 rows of 3 columns", summary)
    for j, weight in enumerate(model.mixture_.weights):
        assert f"{j}   {weight:.1%}" in summary
    assert "If this model is true" in summary
    assert ("Definition 3" in summary) == isinstance(model, AroraKannan)
    assert ("Peeling rounds" in summary) == isinstance(model, AroraKannan)


def test_summary_reports_constant_and_redundant_columns():
    rows = make_named_source(
        np.column_stack([X, np.ones(900), X.sum(axis=1)]), *"xyz", "one", "two\nlines"
    )
    summary = GaussianMixture(3).fit(rows).summary()
    assert "'one' is constant" in summary and "is redundant" in summary and "two lines" in summary


@pytest.mark.parametrize(("k", "d"), [(100, 5), (100, 1000), (2, 1000)])
def test_summary_of_large_model_is_truncated(k, d):
    summary = format_summary(make_report(random_mixture(d, k, elongation=1, random_state=0)))
    assert len(summary.splitlines()) < 150
    assert max(map(len, summary.splitlines())) <= MAX_LINE_LENGTH
    assert ("75 more of lower weight" in summary) == (k == 100)


def test_summary_lists_discriminative_columns():
    means, variances = np.zeros((2, 50)), np.ones((2, 50))
    means[1, 41], variances[1, 32] = 5, 9
    summary = format_summary(make_report(Mixture([0.5, 0.5], means, variances)))
    assert "42nd column" in summary and "33rd column" in summary and "50th" not in summary


@pytest.mark.parametrize(
    ("value", "scale", "expected"),
    [(0.99999, None, "1.00"), (1.7e9 + 0.25, 1, "1700000000.25"), (-1e-9, 1, "0.00"),
     (1.23456e-7, 2e-9, "1.235e-07"), (0, None, "0")],
)  # fmt: skip
def test_format_number_rounds_to_precision_of_scale(value, scale, expected):
    assert format_number(value, scale) == expected


def test_projection_finds_mean_difference_at_any_column_scale():
    column_scales = np.array([1e4, 1, 1e-3, 50])
    projection = compute_discriminative_projection(
        make_report(Mixture([0.5, 0.5], [[0, 0, 0, 0], [0, 0, 8e-3, 0]], [column_scales**2] * 2))
    )
    assert abs(projection.loadings[2, 0]) == pytest.approx(1)
    np.testing.assert_allclose(projection.covariances[0], np.eye(2), atol=1e-9)


def test_projection_finds_variance_differences_of_concentric_components():
    projection = compute_discriminative_projection(
        make_report(Mixture([0.5, 0.5], np.zeros((2, 5)), [[9, 1, 9, 1, 9], [9, 25, 9, 16, 9]]))
    )
    assert abs(projection.loadings).argmax(axis=0).tolist() == [1, 3]


@pytest.mark.parametrize("model", ESTIMATORS, ids=repr)
def test_ellipses_enclose_95_percent_of_rows(model):
    incomplete_rows = X.copy()
    incomplete_rows[:3] = [[np.nan, *X[0, 1:]], [np.nan] * 3, [*X[2, :2], np.nan]]
    [axes] = render_axes(model.fit(X), incomplete_rows)
    points = axes.collections[0].get_offsets()
    polygon_type = pytest.importorskip("matplotlib.path").Path
    ellipses = [polygon_type(line.get_xydata()) for line in axes.lines]
    enclosing_counts = sum(ellipse.contains_points(points) for ellipse in ellipses)
    assert (len(points), len(axes.lines)) == (899, 3) and 0.92 < enclosing_counts.mean() < 0.98


def test_plot_samples_entire_sorted_file(tmp_path):
    rows = np.repeat(X[X[:, 0].argsort(), :2], 50, axis=0)
    np.save(tmp_path / "x.npy", rows)
    [axes] = render_axes(GaussianMixture(3).fit(X[:, :2]), fastmix.read(tmp_path / "x.npy"))
    points = axes.collections[0].get_offsets()
    assert len(points) < len(rows) / 5
    assert abs(points.mean(axis=0) - rows.mean(axis=0)).max() < 0.05 * rows.std(axis=0).max()


def test_univariate_plot_has_histogram_and_bic_panel(rng):
    rows = make_named_source(
        np.r_[rng.normal(0, 1, 500), rng.normal(9, 2, 500)][:, None], r"$\oops{$"
    )
    model = GaussianMixture("auto", random_state=0).fit(rows)
    histogram_axes, bic_axes = render_axes(model, rows)
    x, density = histogram_axes.lines[0].get_data()
    heights, edges, _ = histogram_axes.patches[-1].get_data()
    assert np.trapezoid(density, x) == pytest.approx(heights @ np.diff(edges), abs=0.02)
    assert histogram_axes.get_xlabel() == r"$\oops{$"
    assert list(bic_axes.lines[0].get_xdata()) == sorted(model.selection_)


def test_outlier_does_not_expand_axis_limits():
    model = GaussianMixture(3).fit(make_named_source(X[:, :2], "$a_$", "$b^$"))
    [axes] = render_axes(model, make_named_source(np.vstack([X[:, :2], [1e9, 0]]), "$a_$", "$b^$"))
    assert axes.get_xlim()[1] < 1e4 and "1 out of range" in axes.get_title()


@pytest.mark.parametrize("shape", [(5, 1), (5, 2), (5, 40), (1, 3)])
def test_summary_and_plot_accept_identical_rows(shape):
    model = GaussianMixture().fit(np.full(shape, 7.0))
    assert "1 component " in model.summary() and len(render_axes(model, np.full(shape, 7.0))) == 1


def test_summary_formats_report_without_estimator():
    table = ComponentTable(
        "Extra", {"rows": [1200, 7], "unused": [np.nan] * 2, "ratio": [0.5, 2.0]}
    )
    report = FitReport(
        estimator_name="Custom",
        mixture=Mixture([0.5, 0.5], [[0.0], [9.0]], [1.0, 1.0]),
        row_count=1207,
        feature_names=["x"],
        notes=["First note"],
        description=["First sentence."],
        component_tables=[table],
    )
    summary = format_summary(report)
    assert summary.startswith("Custom: 2 components fitted to 1,207 rows of 1 column\n\nlabel")
    assert "\n\nFirst sentence.\n\n" in summary
    assert "Extra:\nlabel   rows  ratio\n    0  1,200  0.500\n    1      7   2.00\n" in summary
    assert summary.endswith("Note: First note.")


def make_clustered_report(**fields):
    """Return clusters of components {0, 2} and {1}, in three columns."""
    means, variances = [[0, 50, 1], [9, 20, 1], [2, 50, 1]], [[1, 4, 1], [1, 4, 1], [2, 4, 1]]
    return make_report(
        Mixture([0.45, 0.4, 0.15], means, variances),
        feature_names=["x", r"$\oops{$", "z"],
        component_clusters=np.array([0, 1, 0]),
        linkage=np.array([[0, 2, 1, 2], [1, 3, 5, 3]], float),
        label_noun="cluster",
        **fields,
    )


def test_group_statistics_match_sampled_moments():
    report = make_clustered_report()
    rows, components = report.mixture.sample(200_000, 0)
    groups = compute_group_statistics(report)
    for label in range(2):
        members = rows[report.component_clusters[components] == label]
        np.testing.assert_allclose(groups.means[label], members.mean(axis=0), atol=0.03)
        np.testing.assert_allclose(groups.variances[label], members.var(axis=0), rtol=0.02)


def test_summary_leads_with_rows_shares_and_distinguishing_columns():
    report = make_clustered_report(training_labels=np.repeat([0, 1, -1], [590, 400, 10]))
    assert format_summary(report).splitlines()[:6] == [
        "Custom: 2 clusters of 3 components, fitted to 1,000 rows of 3 columns",
        "",
        "label  rows  share  weight  distinguishing columns (mean)",
        r"    0   590  59.0%   60.0%  $\oops{$ high (50.00), x low (0.50)",
        r"    1   400  40.0%   40.0%  $\oops{$ low (20.00), x high (9.00)",
        "   -1    10   1.0%    0.0%  (unassigned)",
    ]
    assert "~600" in format_summary(make_clustered_report())


def test_concentric_groups_are_distinguished_by_deviation():
    summary = format_summary(make_report(Mixture([0.5, 0.5], np.zeros((2, 1)), [1.0, 25.0])))
    assert "1st column narrow (sd 1.00)" in summary and "1st column wide (sd 5.00)" in summary


def render_report(report, kind):
    plots = pytest.importorskip("fastmix._reporting.plots", exc_type=ImportError)
    figure = plots.plot_fit(report, None, None, allow_missing=True, kind=kind)
    figure.savefig(io.BytesIO(), dpi=30)
    return figure.axes[0]


def test_heatmap_prints_means_and_colors_standard_scores():
    report = make_clustered_report(label_names=["$a_$", "b"])
    axes = render_report(report, "heatmap")
    means = np.array([[0.5, 50, 1], [9, 20, 1]])
    assert [float(text.get_text()) for text in axes.texts] == means.ravel().tolist()
    rows = report.mixture.sample(100_000, 0)[0]
    expected = (means - rows.mean(axis=0)) / rows.std(axis=0)
    np.testing.assert_allclose(axes.images[0].get_array(), expected, atol=0.02)


def test_tree_follows_linkage():
    axes = render_report(make_clustered_report(), "tree")
    titles = [label.get_text() for label in axes.get_yticklabels()]
    assert [title[:22] for title in titles] == [
        f"cluster {cluster}, component {component}"
        for cluster, component in ((1, 1), (0, 0), (0, 2))
    ]
    assert [branch[-1, 0] for branch in axes.collections[0].get_segments()] == [1, 1, 5, 5]


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("kind", ["heatmap", "tree"])
def test_model_plots_need_no_rows(k, kind):
    axes = render_axes(KMeans(k).fit(X), kind=kind)[0]
    assert len(axes.get_yticklabels()) == k


def test_chosen_columns_are_plotted_in_their_own_units():
    rows = X.copy()
    rows[0, 2] = np.nan
    source = make_named_source(rows, *"xyz")
    model = GaussianMixture(3).fit(source)
    [axes] = render_axes(model, source, columns=["z", 0])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("z", "x")
    points = axes.collections[0].get_offsets()
    np.testing.assert_array_equal(np.sort(points, axis=0), np.sort(rows[1:, [2, 0]], axis=0))
    panels = render_axes(model, source, columns=["z", "x", "y"])
    assert [panel.get_xlabel() for panel in panels] == ["", "", "z", "", "x", "y"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"columns": ["w"]}, "columns has 'w'"),
        ({"columns": [3]}, "index from 0 to 2"),
        ({"columns": [0, 0]}, "none twice"),
        ({"kind": "pie"}, "kind must be one of"),
        ({"kind": "pairs"}, "requires X"),
        ({"kind": "tree", "columns": [0]}, "takes no columns"),
    ],
)
def test_invalid_plot_arguments_are_rejected(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        render_axes(KMeans(2).fit(X), **options)


def test_student_ellipse_and_summary_use_degrees_of_freedom():
    rows = Mixture([1.0], [[0, 0]], [[[4, 1], [1, 1]]], degrees_of_freedom=3).sample(3000, 0)[0]
    model = StudentMixture(degrees_of_freedom=3).fit(rows)
    [axes] = render_axes(model, rows)
    assert 0.93 < axes.lines[0].get_path().contains_points(rows).mean() < 0.97
    assert "Locations (scales)" in model.summary() and " df\n" in model.summary()


def test_projection_imputes_column_that_is_entirely_missing():
    model = GaussianMixture(3).fit(X)
    [axes] = render_axes(model, X * [1, np.nan, 1])
    assert np.isfinite(axes.collections[0].get_offsets()).sum() == 2 * len(X)
    with pytest.raises(ValueError, match="nothing to plot"):
        model.plot(X * np.nan)


def test_summary_omits_unused_components():
    mixture = Mixture([0.6, 0.4 - 1e-9, 1e-9], [[0.0], [90.0], [0.0]], [1.0, 1.0, 1.0])
    summary = format_summary(make_report(mixture))
    assert "Omitted: 1 more of lower weight (<0.0001%)" in summary
    assert "\n    2 " not in summary and "with 2" not in summary
