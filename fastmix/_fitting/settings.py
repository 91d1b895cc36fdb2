"""The validated settings of a mixture fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array


@dataclass(frozen=True)
class FitSettings:
    """The parameters of `GaussianMixture`, in the form that `fit_mixture` takes."""

    component_counts: Sequence[int]  # The allowed numbers of components, ascending
    covariance_type: str
    reg_covar: float | None  # None selects the prior.
    tol: float | None  # None selects "auto".
    max_iter: int
    n_init: int = 1
    init_method: str = "peel"  # One of INIT_METHODS
    noise: bool = False
    # Any of "weights", "means", "covariances" and "background"
    initial_parameters: Mapping[str, Any] = field(default_factory=dict)
    fixed_names: Sequence[str] = ()  # The keys of `initial_parameters` that EM does not update
    candidate_mixture: Mixture | None = None  # An additional initialization for the search
    min_variance_floor: Array | float = 0.0
    previous_log_likelihood: float = (
        -math.inf
    )  # The last one of the fit that a warm start continues
    calibrates_tails: bool = False  # Even with `initial_parameters`, as in a stream
    unit_weight: float | None = None  # The weight of one observation, if known

    @property
    def is_penalized(self) -> bool:
        """Whether the EM on all rows uses the prior."""
        return self.reg_covar is None or self.covariance_type == "auto"

    @property
    def is_plain_em(self) -> bool:
        """Whether EM runs without acceleration, variance reduction and reseeding."""
        return self.tol == 0

    @property
    def selects_component_count(self) -> bool:
        return len(self.component_counts) > 1
