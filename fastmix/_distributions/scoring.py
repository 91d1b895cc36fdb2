"""Per-row scores and their sums: block by block for any source, and a low-latency path."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmix._compute.em_pass import (
    FLOAT32,
    FLOAT64,
    NO_OUTPUTS,
    UNDERFLOW_LOG_CUTOFF,
    RowOutputs,
    make_row_outputs,
)
from fastmix._compute.missing_patterns import InfiniteValueError
from fastmix._compute.scorer import Scorer
from fastmix._compute.sufficient_statistics import SufficientStatistics
from fastmix._data.base import Block, Source
from fastmix._data.inputs import describe_columns
from fastmix._data.validation import check_block_values
from fastmix._runtime import backends
from fastmix._utils.types import Array

MAX_SMALL_BATCH_ROWS = 16  # Up to this size, a prepared kernel call is several times faster.

type OutputNames = tuple[str, ...]  # Fields of `RowOutputs`
type ColumnDescriptions = list[str] | None  # For error messages; None if the columns have no names


class Evaluation(NamedTuple):
    """The per-row results of `evaluate`.

    Attributes
    ----------
    labels : ndarray of shape (n,)
        The most probable component, or -1 for the background.
    confidence : ndarray of shape (n,)
        The posterior probability of that label.
    log_density : ndarray of shape (n,)

    Examples
    --------
    >>> fastmix.Mixture([0.5, 0.5], [[0], [2]], [1, 1]).evaluate([[0], [3]]).labels
    array([0, 1])
    """

    labels: Array
    confidence: Array
    log_density: Array


class ScoreTotals(NamedTuple):
    """Weighted sums over the rows."""

    total_weight: float
    log_likelihood: float
    entropy: float


def compute_score_totals(scorer: Scorer, source: Source) -> ScoreTotals:
    """Sum the weights, log-likelihoods and posterior entropies of the rows of `source`."""
    descriptions = describe_columns(source) if source.names else None
    block_totals = list(source.map_blocks(partial(_compute_block_totals, scorer, descriptions)))
    totals = ScoreTotals(*np.sum(block_totals, 0).tolist())
    if totals.total_weight == 0:
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    return totals


def compute_block_log_density(
    scorer: Scorer, descriptions: ColumnDescriptions, block: Block
) -> Array:
    """Return the log-density of each row of `block`."""
    return _score_block(scorer, len(scorer.weights), ("log_density",), descriptions, block)[0]


def score_source(
    scorer: Scorer, k: int, source: Source, requested_outputs: OutputNames
) -> list[Array]:
    """Return the requested outputs for all rows. Components from index k on are the background."""
    descriptions = describe_columns(source) if source.names else None
    if not source.in_memory:
        blocks = source.map_blocks(
            partial(_score_block, scorer, k, requested_outputs, descriptions)
        )
        return [np.concatenate(arrays) for arrays in zip(*blocks, strict=True)]
    outputs = _allocate_outputs(source.n_rows, source.n_columns, k, source.dtype, requested_outputs)

    def score_in_place(block: Block) -> None:
        block_outputs = {name: array[block.span] for name, array in outputs.items()}
        _write_outputs(scorer, k, descriptions, block, block_outputs)

    for _ in source.map_blocks(score_in_place):
        pass
    return list(outputs.values())


def _allocate_outputs(
    n: int, d: int, k: int, dtype: np.dtype, requested_outputs: OutputNames
) -> dict[str, Array]:
    shapes = {"posterior": (n, k), "imputed": (n, d)}
    return {
        name: np.empty(shapes.get(name, n), int if name == "labels" else dtype)
        for name in requested_outputs
    }


def _score_block(
    scorer: Scorer,
    k: int,
    requested_outputs: OutputNames,
    descriptions: ColumnDescriptions,
    block: Block,
) -> list[Array]:
    n, d = block.X.shape
    outputs = _allocate_outputs(n, d, k, block.X.dtype, requested_outputs)
    _write_outputs(scorer, k, descriptions, block, outputs)
    return list(outputs.values())


def _write_outputs(
    scorer: Scorer,
    k: int,
    descriptions: ColumnDescriptions,
    block: Block,
    outputs: dict[str, Array],
) -> None:
    if "imputed" in outputs:
        outputs["imputed"][...] = block.X
    _run_pass(scorer, descriptions, block._replace(weights=None), make_row_outputs(k, **outputs))


def _compute_block_totals(
    scorer: Scorer, descriptions: ColumnDescriptions, block: Block
) -> ScoreTotals:
    total_weight, scale = float(len(block.X)), 1.0
    if block.weights is not None:
        # Weights of any magnitude then neither underflow nor overflow in float32.
        total_weight, scale = float(block.weights.sum()), float(block.weights.max()) or 1.0
        block = block._replace(weights=block.weights / scale)
    statistics = _run_pass(scorer, descriptions, block, NO_OUTPUTS)
    return ScoreTotals(total_weight, statistics.log_likelihood * scale, statistics.entropy * scale)


def _run_pass(
    scorer: Scorer, descriptions: ColumnDescriptions, block: Block, outputs: RowOutputs
) -> SufficientStatistics:
    """Run the kernel on `block`. An infinite value raises an error with its row and column."""
    try:
        return scorer.run_pass(
            block.X, block.weights, outputs=outputs, log_responsibility_cutoff=UNDERFLOW_LOG_CUTOFF
        )
    except InfiniteValueError:
        describe_column = descriptions.__getitem__ if descriptions else "column {}".format
        check_block_values(describe_column, block, allow_missing=True)
        raise


class _PreparedCall(NamedTuple):
    """A kernel call that is bound to its own input and output buffers."""

    input_buffer: Array
    run_kernel: Callable[[], None]
    error_flag: Array  # Nonzero after a call on rows that need the general path
    output_buffers: list[Array]


class SmallBatchScorer(threading.local):
    """Scores small float arrays through prepared kernel calls, which are cached per thread."""

    def __init__(self, scorer: Scorer, k: int) -> None:
        self._scorer, self._component_count = scorer, k
        self._prepared_calls: dict[Any, _PreparedCall] = {}

    def score_rows(self, X: Array, requested_outputs: OutputNames) -> list[Array] | None:
        """Return the requested outputs, or None if `X` needs `score_source`."""
        cache_key = X.shape, X.dtype, requested_outputs, backends.configured_name
        call = self._prepared_calls.get(cache_key)
        if call is None:
            if not self._is_supported(X, requested_outputs):
                return None
            call = self._prepared_calls[cache_key] = self._prepare_call(X, requested_outputs)
        input_buffer, run_kernel, error_flag, output_buffers = call
        input_buffer[...] = X
        run_kernel()
        return [buffer.copy() for buffer in output_buffers] if error_flag[0] == 0 else None

    def _is_supported(self, X: Array, requested_outputs: OutputNames) -> bool:
        return (
            X.ndim == 2
            and 0 < len(X) <= MAX_SMALL_BATCH_ROWS
            and X.shape[1] == self._scorer.means.shape[1]
            and "imputed" not in requested_outputs
            and (X.dtype == FLOAT64 or (X.dtype == FLOAT32 and self._scorer.supports_float32))
        )

    def _prepare_call(self, X: Array, requested_outputs: OutputNames) -> _PreparedCall:
        (n, d), k = X.shape, self._component_count
        input_buffer = np.empty(X.shape, X.dtype)
        outputs = _allocate_outputs(n, d, k, X.dtype, requested_outputs)
        run_kernel, error_flag = self._scorer.prepare_scoring_call(
            input_buffer, make_row_outputs(k, **outputs)
        )
        return _PreparedCall(input_buffer, run_kernel, error_flag, list(outputs.values()))
