"""The estimators that `fastmix fit` offers, and their construction from its options."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from fastmix._cli.messages import format_option_name
from fastmix._cli.process import UsageError
from fastmix._estimators.arora_kannan import AroraKannan
from fastmix._estimators.bayesian_mixture import BayesianGaussianMixture
from fastmix._estimators.gaussian_mixture import GaussianMixture
from fastmix._estimators.kmeans import KMeans
from fastmix._estimators.mixture_classifier import MixtureClassifier
from fastmix._estimators.mixture_clustering import MixtureClustering
from fastmix._estimators.student_mixture import StudentMixture


class Method(NamedTuple):
    """One estimator of the command."""

    description: str
    create_estimator: Callable[..., Any]  # Takes the count, and parameters as keywords
    options: tuple[str, ...]  # Those that it supports, of the options that not all methods do
    default_count: int | str | None = "auto"  # Unless this is "auto", the count is one integer.


PARAMETER_BY_OPTION = {
    "covariance": "covariance_type",
    "degrees_of_freedom": "degrees_of_freedom",
    "max_iter": "max_iter",
    "min_weight": "min_weight",
    "noise": "noise",
    "seed": "random_state",
    "tol": "tol",
}
_ITERATION_OPTIONS = ("weights", "max_iter", "tol", "checkpoint", "scheduler")
_EM_OPTIONS = (*_ITERATION_OPTIONS, "covariance", "noise")


def _create_peeling(k: int, **parameters: Any) -> AroraKannan:
    return AroraKannan(**{"min_weight": 1 / (2 * k), **parameters})


CLUSTERING = Method("clusters of components", MixtureClustering, _EM_OPTIONS)
CLASSIFICATION = Method(
    "a mixture per class",
    MixtureClassifier,
    ("weights", "max_iter", "tol", "scheduler", "covariance"),
)
METHODS = {  # By the value of --method
    "em": Method("a Gaussian mixture", GaussianMixture, _EM_OPTIONS),
    "student": Method("a Student-t mixture", StudentMixture, (*_EM_OPTIONS, "degrees_of_freedom")),
    "bayes": Method(
        "a variational Bayesian mixture of at most -k components",
        BayesianGaussianMixture,
        (*_ITERATION_OPTIONS, "covariance"),
        10,
    ),
    "kmeans": Method("k-means", KMeans, _ITERATION_OPTIONS, None),
    "peel": Method("Arora and Kannan's peeling", _create_peeling, ("min_weight",), 10),
}


def create_estimator(args: Namespace) -> Any:
    """Return the unfitted estimator that `args` describes, or raise `UsageError`."""
    method, method_title, count = _select_method(args)
    for option in sorted({option for other in METHODS.values() for option in other.options}):
        if getattr(args, option) is not None and option not in method.options:
            raise UsageError(f"{method_title} does not support {format_option_name(option)}.")
    if count in (None, "auto"):
        count = method.default_count
    if method.default_count != "auto" and not isinstance(count, int):
        raise UsageError(f"{method_title} requires an integer for -k, as in -k 5.")
    values = {name: getattr(args, option) for option, name in PARAMETER_BY_OPTION.items()}
    # "auto" selects the estimator's default, which need not be spelled "auto".
    parameters = {name: value for name, value in values.items() if value not in (None, "auto")}
    return method.create_estimator(count, **parameters)


def _select_method(args: Namespace) -> tuple[Method, str, Any]:
    """Return the method, its title in messages, and the value of its count option."""
    if args.classes is not None:
        if args.method is not None or args.clusters is not None:
            raise UsageError("--classes cannot be combined with --method or --clusters.")
        return CLASSIFICATION, "--classes", args.k
    if args.k is None and args.method is None:
        return CLUSTERING, "The default method", args.clusters
    if args.clusters is not None:
        raise UsageError(
            "--clusters cannot be combined with -k or --method, which label by component."
        )
    name = args.method or "em"
    return METHODS[name], f"--method {name}", args.k
