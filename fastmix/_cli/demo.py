"""`fastmix demo`: compare three estimators on groups that are not Gaussian."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np
lazy from matplotlib.figure import Figure
lazy from scipy.optimize import linear_sum_assignment

from fastmix._cli.outputs import annotate_write_errors, save_image, validate_outputs
from fastmix._data.array import ArraySource
from fastmix._estimators.base import Estimator
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.kmeans import KMeans
from fastmix._estimators.mixture_clustering import MixtureClustering
from fastmix._io import open_table_writer
from fastmix._reporting.formatting import format_percentage, format_table
from fastmix._utils.types import Array

COLUMN_NAMES = ("x", "y")
GROUP_SIZES = {"curved": 1800, "skewed": 1300, "elongated": 750, "rare": 150}


def run_command(args: Namespace) -> None:
    validate_outputs([], table_path=args.output, image_path=args.plot)
    X, true_labels = _generate_groups(np.random.default_rng(args.seed))
    source = ArraySource(X)
    source.names = COLUMN_NAMES
    print(f"Sampled {len(X):,} rows from {len(GROUP_SIZES)} groups: {', '.join(GROUP_SIZES)}.\n")
    clustering = MixtureClustering(random_state=args.seed).fit(source)
    models: dict[str, Estimator] = {
        f"KMeans({len(GROUP_SIZES)})": KMeans(len(GROUP_SIZES), random_state=args.seed).fit(source),
        'GaussianMixture("auto")': GaussianMixture("auto", random_state=args.seed).fit(source),
        "MixtureClustering()": clustering,
    }
    labelings = [model.predict(source) for model in models.values()]
    columns = {
        "model": list(models),
        "groups": [str(len(np.unique(labels))) for labels in labelings],
        "accuracy": [format_percentage(_compute_accuracy(y, true_labels)) for y in labelings],
    }
    print(format_table(columns, left_aligned_titles=["model"]), clustering.summary(), sep="\n\n")
    if args.output:
        with annotate_write_errors(args.output), open_table_writer(args.output) as write_columns:
            write_columns(dict(zip(COLUMN_NAMES, X.T, strict=True)))
    if args.plot:
        _plot_models(list(models.values()), source, args.plot)
    print(f"\nNext: fastmix fit {args.output or 'data.csv'} --labels labels.csv")


def _generate_groups(rng: np.random.Generator) -> tuple[Array, Array]:
    """Return shuffled rows of the groups in GROUP_SIZES, and the group of each."""
    curved_size, skewed_size, elongated_size, rare_size = GROUP_SIZES.values()
    angles = np.pi * rng.beta(2, 2, curved_size)
    groups = [
        rng.normal(6 * np.c_[np.cos(angles), np.sin(angles)] + [8, 8], 0.45),
        rng.gamma(3, [0.9, 0.6], (skewed_size, 2)) + np.array([16, 1]),
        rng.normal(size=(elongated_size, 2)) @ [[2.6, -0.5], [0.1, 0.4]] + [7, 3.5],
        rng.normal([8, 10], 0.4, (rare_size, 2)),
    ]
    labels = np.repeat(np.arange(len(groups)), list(GROUP_SIZES.values()))
    order = rng.permutation(len(labels))
    return np.concatenate(groups)[order].round(3), labels[order]


def _compute_accuracy(labels: Array, true_labels: Array) -> float:
    """Return the fraction of correct labels under the best one-to-one matching of labels."""
    confusion = np.zeros((labels.max() + 1, true_labels.max() + 1))
    np.add.at(confusion, (labels, true_labels), 1)
    return confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(labels)


def _plot_models(models: Sequence[Estimator], source: ArraySource, path: str) -> None:
    figure = Figure((4.4 * len(models), 3.6), layout="constrained")
    for model, subfigure in zip(
        models, figure.subfigures(1, len(models), squeeze=False)[0], strict=True
    ):
        model.plot(source, columns=COLUMN_NAMES, figure=subfigure)
        subfigure.axes[0].legend([], frameon=False)  # Replaces the legend, which needs width
    save_image(figure, path, dpi=90)
