"""Per-column statistics that a reader accumulates while it decodes rows."""

import numpy as np

from fastmix._utils.types import Array


class ValueStatistics:
    def __init__(self, n_columns: int) -> None:
        self.n_rows = 0
        self.nan_counts = np.zeros(n_columns, int)
        self.sums = np.zeros(n_columns)  # Ignoring NaN
        self.first_infinities: dict[int, int] = {}  # The row number, by column

    @np.errstate(all="ignore")
    def add_rows(self, rows: Array, row_numbers: range | Array) -> None:
        """Accumulate `rows`, which error messages identify by `row_numbers`."""
        sums = np.einsum("ij->j", rows)  # Several times faster than `sum` for few columns
        if not np.isfinite(sums).all():
            is_nan = np.isnan(rows)
            self.nan_counts += np.einsum("ij->j", is_nan, dtype=int)
            sums = np.einsum("ij->j", np.where(is_nan, 0, rows))
            for j in np.flatnonzero(~np.isfinite(sums)).tolist():
                if (is_infinite := np.isinf(rows[:, j])).any():
                    self.first_infinities.setdefault(j, int(row_numbers[int(is_infinite.argmax())]))
        self.sums += sums
        self.n_rows += len(rows)
