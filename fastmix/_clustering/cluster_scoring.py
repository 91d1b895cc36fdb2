"""Per-row results of a mixture whose components are grouped into clusters."""

from functools import partial

import numpy as np

from fastmix._data.base import Block, Source
from fastmix._data.inputs import describe_columns
from fastmix._data.validation import check_block_values
from fastmix._distributions.mixture import Mixture
from fastmix._distributions.scoring import OutputNames
from fastmix._utils.types import Array

MAX_POSTERIOR_VALUES = 1 << 20  # Component posteriors held in memory at once


def score_clusters(
    mixture: Mixture, component_clusters: Array, source: Source, requested_outputs: OutputNames
) -> list[Array]:
    """Return the requested outputs for all rows of `source`.

    The names are "labels", "confidence" and "posterior", which are by cluster, "log_density",
    and "components": the most probable component within each row's most probable cluster.
    """
    score_block = partial(
        _score_block, mixture, component_clusters, requested_outputs, describe_columns(source)
    )
    batches = [batch for block_batches in source.map_blocks(score_block) for batch in block_batches]
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


def _score_block(
    mixture: Mixture,
    component_clusters: Array,
    requested_outputs: OutputNames,
    column_descriptions: list[str],
    block: Block,
) -> list[list[Array]]:
    check_block_values(column_descriptions.__getitem__, block, allow_missing=True)
    batch_count = 1 + len(block.X) * len(component_clusters) // MAX_POSTERIOR_VALUES
    batches = (
        _score_batch(mixture, component_clusters, X, requested_outputs)
        for X in np.array_split(block.X, batch_count)
    )
    return [[outputs[name] for name in requested_outputs] for outputs in batches]


def _score_batch(
    mixture: Mixture, component_clusters: Array, X: Array, requested_outputs: OutputNames
) -> dict[str, Array]:
    components, component_confidence, log_density = mixture.evaluate(X)
    outputs = {"components": components, "log_density": log_density}
    # A component with a posterior above 1/2 determines the cluster.
    needs_all_rows = not {"posterior", "confidence"}.isdisjoint(requested_outputs)
    rows = slice(None) if needs_all_rows else np.flatnonzero(component_confidence <= 0.5)
    if len(selected_rows := X[rows]):
        membership = np.eye(component_clusters.max() + 1, dtype=X.dtype)[component_clusters]
        component_posterior = mixture.posterior(selected_rows)
        posterior = component_posterior @ membership
        clusters = posterior.argmax(1)
        confidence = np.minimum(posterior[np.arange(len(clusters)), clusters], 1)
        component_posterior *= membership.T[clusters]
        components[rows] = component_posterior.argmax(1)
        if mixture.background is not None:
            background_posterior = 1 - posterior.sum(1)
            components[rows] = np.where(background_posterior > confidence, -1, components[rows])
            confidence = np.maximum(background_posterior, confidence)
        outputs |= {"posterior": posterior, "confidence": confidence}
    return outputs | {"labels": np.where(components < 0, -1, component_clusters[components])}
