"""`FitReport`: the description of a fit that summaries, plots and the JSON report consume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmix._distributions.mixture import Mixture
from fastmix._utils.types import Array


@dataclass(frozen=True)
class ComponentTable:
    """An estimator-specific table of the summary, with one row per component.

    Attributes
    ----------
    title : str
        Printed above the table.
    columns : mapping of str to sequence of length k
        The values by column title, indexed by component label. Integers are printed in full,
        floats with three significant digits. A column that is entirely NaN is omitted.
    """

    title: str
    columns: Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class FitReport:
    """The results of a fit as plain data. Each estimator builds its own.

    Attributes
    ----------
    estimator_name : str
        The name of the estimator's class.
    mixture : Mixture
        The fitted distribution, of k components in d dimensions.
    row_count : int
        The number of training rows.
    feature_names : sequence of d str, or None
        The column names, if the training data had any.
    notes : sequence of str
        Diagnostics of the fit, each without a final period.
    description : sequence of str
        Estimator-specific sentences for the first paragraph of the summary.
    component_tables : sequence of ComponentTable
        Estimator-specific tables of the summary.
    json_fields : mapping of str to object
        Estimator-specific entries of the JSON report, including "method".
    bic_scores : mapping of int to float
        The BIC by component count; empty if the count was not selected.
    mean_log_likelihood : float or None
        The mean training log-likelihood under `mixture`, if the estimator records it.
    component_clusters : ndarray of shape (k,), or None
        The label of each component, if a label is a union of components.
    linkage : ndarray of shape (k - 1, 4), or None
        The merge tree of the components, in SciPy's format.
    label_noun : str
        What a label denotes: "component", "cluster" or "class".
    label_names : sequence of str, or None
        The name of each label, if labels are not shown as numbers.
    training_labels : ndarray of shape (row_count,), or None
        The integer label of each training row, if the estimator keeps them.
    asinh_cofactor : float or None
        The model describes ``asinh(x / asinh_cofactor)``, if not None.
    includes_separation : bool
        Whether the summary reports the radii and the t of Arora and Kannan's Definition 3.
    """

    estimator_name: str
    mixture: Mixture
    row_count: int
    feature_names: Sequence[str] | None
    notes: Sequence[str]
    description: Sequence[str] = ()
    component_tables: Sequence[ComponentTable] = ()
    json_fields: Mapping[str, Any] = field(default_factory=dict)
    bic_scores: Mapping[int, float] = field(default_factory=dict)
    mean_log_likelihood: float | None = None
    component_clusters: Array | None = None
    linkage: Array | None = None
    label_noun: str = "component"
    label_names: Sequence[str] | None = None
    training_labels: Array | None = None
    asinh_cofactor: float | None = None
    includes_separation: bool = False

    @property
    def component_count(self) -> int:
        """The number of components, k."""
        return self.mixture.means.shape[0]

    @property
    def column_count(self) -> int:
        """The number of columns, d."""
        return self.mixture.means.shape[1]

    @property
    def column_keys(self) -> list[str | int]:
        """The name of each column, or else its 1-based position."""
        return list(self.feature_names or range(1, self.column_count + 1))

    @property
    def component_labels(self) -> Array:
        """The label of each component, shape (k,)."""
        if self.component_clusters is None:
            return np.arange(self.component_count)
        return self.component_clusters

    @property
    def label_count(self) -> int:
        """The number of labels other than -1."""
        return int(self.component_labels.max()) + 1
