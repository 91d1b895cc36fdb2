"""The E-step over all blocks of a source."""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

from fastmix._compute.em_pass import DEFAULT_LOG_CUTOFF
from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.base import Block, Source
from fastmix._distributions.mixture import Mixture


class EStep(NamedTuple):
    """Computes the expected sufficient statistics of the rows of `source`."""

    source: Source
    weight_scale: float = 1.0  # Converts sample weights to row counts.
    log_responsibility_cutoff: float = DEFAULT_LOG_CUTOFF

    def compute_statistics(self, mixture: Mixture, scatter_type: int) -> SufficientStatistics:
        """Return the statistics under `mixture`, summed in block order."""
        process_block = partial(
            _compute_block_statistics, mixture.scorer, scatter_type, self.log_responsibility_cutoff
        )
        return self.apply_weight_scale(reduce(add, self.source.map_blocks(process_block)))

    def apply_weight_scale(self, statistics: SufficientStatistics) -> SufficientStatistics:
        return statistics if self.weight_scale == 1 else statistics.scale_weights(self.weight_scale)


def _compute_block_statistics(
    scorer: Scorer, scatter_type: int, cutoff: float, block: Block
) -> SufficientStatistics:
    return scorer.run_pass(block.X, block.weights, scatter_type, log_responsibility_cutoff=cutoff)
