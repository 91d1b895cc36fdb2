"""The number of rows with each label in each input file, as tables and as JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmix._reporting.formatting import format_percentage, format_table
from fastmix._reporting.groups import compute_group_statistics
from fastmix._reporting.report import FitReport
from fastmix._reporting.titles import format_label_titles, replace_unprintable
from fastmix._utils.types import Array


class LabelCounts:
    """Accumulates counts by file. Rows without values are counted apart, and are in no share."""

    def __init__(
        self, report: FitReport, file_names: Sequence[str], unusual_threshold: float | None
    ) -> None:
        self._report, self._file_names = report, file_names
        self.unusual_threshold = unusual_threshold  # None if unusual rows are not counted
        # The last column is the label -1, so that every label is its own index.
        self.counts = np.zeros((len(file_names), report.label_count + 1), int)
        self.empty_counts, self.unusual_counts = np.zeros((2, len(file_names)), int)

    def add_batch(
        self, file_indices: Array, labels: Array, is_empty: Array, is_unusual: Array | None
    ) -> None:
        """Count a batch of rows. Every argument has one entry per row."""
        file_count, width = self.counts.shape
        cell_indices = file_indices * width + np.where(labels < 0, width - 1, labels)
        cell_counts = np.bincount(cell_indices[~is_empty], minlength=self.counts.size)
        self.counts += cell_counts.reshape(file_count, width)
        self.empty_counts += np.bincount(file_indices[is_empty], minlength=file_count)
        if is_unusual is not None:
            self.unusual_counts += np.bincount(file_indices[is_unusual > 0], minlength=file_count)

    def build_json_entries(self) -> dict[str, Any]:
        """Return the totals, and under "sources" the same entries for each file."""
        entries = self._describe_files(slice(None))
        if self.unusual_threshold:
            entries["unusual_below"] = self.unusual_threshold
        row_counts = self.counts.sum(axis=1) + self.empty_counts
        entries["sources"] = [
            {"source": name, "n_rows": row_counts[i], **self._describe_files(slice(i, i + 1))}
            for i, name in enumerate(self._file_names)
        ]
        return entries

    def format_totals(self) -> str:
        """Tabulate each label's rows and share beside its weight in the model."""
        counts, (labels, titles) = self.counts.sum(axis=0), self._list_labels()
        weights = compute_group_statistics(self._report).weights
        weights = np.append(weights, max(0, round(1 - weights.sum(), 12)))
        return format_table(
            {
                "label": titles,
                "rows": [f"{count:,}" for count in counts[labels]],
                "share": list(map(format_percentage, _compute_shares(counts)[labels])),
                "model weight": list(map(format_percentage, weights[labels])),
            }
        )

    def format_file_shares(self, includes_unusual: bool) -> str:
        """Tabulate each file's share of every label."""
        shares, row_counts = _compute_shares(self.counts), self.counts.sum(axis=1)
        columns = [
            ("file", list(map(replace_unprintable, self._file_names))),
            ("rows", [f"{count:,}" for count in row_counts]),
        ]
        for label, title in zip(*self._list_labels(), strict=True):
            columns.append((title, list(map(format_percentage, shares[:, label]))))
        if includes_unusual:
            unusual_shares = self.unusual_counts / row_counts.clip(1)
            columns.append(("unusual", list(map(format_percentage, unusual_shares))))
        table = format_table(columns, left_aligned_titles=["file"])
        return f"Share of each {self._report.label_noun}, by file:\n{table}"

    def _list_labels(self) -> tuple[list[int], list[str]]:
        """Return the labels and their titles, with -1 only if some row has it."""
        labels, titles = list(range(self._report.label_count)), format_label_titles(self._report)
        return ([*labels, -1], [*titles, "-1"]) if self.counts[:, -1].any() else (labels, titles)

    def _describe_files(self, span: slice) -> dict[str, Any]:
        counts, empty_count = self.counts[span].sum(axis=0), self.empty_counts[span].sum()
        entries = {
            "counts": counts[:-1],
            "shares": _compute_shares(counts)[:-1],
            "n_unassigned": counts[-1] + empty_count,
            "n_empty": empty_count,
        }
        if self.unusual_threshold:
            entries["n_unusual"] = self.unusual_counts[span].sum()
        return entries


def _compute_shares(counts: Array) -> Array:
    return counts / counts.sum(axis=-1, keepdims=True).clip(1)
