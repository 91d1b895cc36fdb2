"""The distribution function and the quantiles of a mixture in one dimension."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import special
lazy from scipy.optimize import elementwise

from fastmix._utils.types import Array


class UnivariateMixture(NamedTuple):
    weights: Array  # (k,), with a sum of 1
    locations: Array  # (k,)
    scales: Array  # (k,)
    degrees_of_freedom: Array  # (k,) infinite for a Gaussian

    def compute_cdf(self, x: Array) -> Array:
        probabilities = np.zeros(x.shape)
        for weight, location, scale, degrees in zip(*self, strict=True):
            probabilities += weight * _compute_standard_cdf((x - location) / scale, degrees)
        return np.minimum(probabilities, 1)

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Invert `compute_cdf`. An upper quantile is a lower one of the reflected mixture."""
        quantiles = np.full(probabilities.shape, np.nan)
        quantiles[probabilities == 0], quantiles[probabilities == 1] = -np.inf, np.inf
        is_lower = (probabilities > 0) & (probabilities <= 0.5)
        is_upper = (probabilities > 0.5) & (probabilities < 1)
        reflected = self._replace(locations=-self.locations)
        quantiles[is_lower] = self._find_lower_quantiles(probabilities[is_lower])
        quantiles[is_upper] = -reflected._find_lower_quantiles(1 - probabilities[is_upper])
        return quantiles

    def _find_lower_quantiles(self, probabilities: Array) -> Array:
        # The quantile lies between those of the components. The margin covers rounding errors.
        lower, upper = np.full(len(probabilities), np.inf), np.full(len(probabilities), -np.inf)
        for _, location, scale, degrees in zip(*self, strict=True):
            bounds = location + scale * special.stdtrit(
                degrees, np.outer([0.9, 1.1], probabilities)
            )
            lower, upper = np.minimum(lower, bounds[0]), np.maximum(upper, bounds[1])
        result = elementwise.find_root(  # type: ignore[call-overload]
            lambda x, target: self.compute_cdf(x) / target - 1,
            (np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf)),
            args=(probabilities,),
            tolerances={"xatol": math.ulp(self.scales.min()), "fatol": math.ulp(1.0)},
        )
        return result.x


def _compute_standard_cdf(z: Array, degrees: float) -> Array:
    return special.ndtr(z) if math.isinf(degrees) else special.stdtr(degrees, z)
