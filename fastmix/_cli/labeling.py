"""Labeling the input in batches: one output row for each input row, and the counts by file."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastmix._cli.arguments import DEFAULT_FIELDS, EXTRA_FIELDS
from fastmix._cli.console import Console
from fastmix._cli.label_counts import LabelCounts
from fastmix._cli.outputs import annotate_write_errors, make_unique_name
from fastmix._cli.process import UsageError
from fastmix._data.array import ArraySource
from fastmix._data.base import Block
from fastmix._data.validation import check_block_values
from fastmix._io import FileSource, open_table_writer, read
from fastmix._io.messages import format_count
from fastmix._reporting.formatting import format_percentage
from fastmix._utils.types import Array

# A block of few columns has so many rows that its outputs would be much larger than the block.
MAX_BATCH_ROWS = 1 << 19
DEFAULT_UNUSUAL_THRESHOLD = 0.001  # For the count of unusual rows, without --unusual
EMPTY_ROW_OUTPUTS = {"label": -1, "component": -1, "unusual": 0}  # Scores are NaN.


def validate_label_options(args: Namespace, path: str | None, path_option: str) -> None:
    """Raise `UsageError` unless --keep and --fields suit `path`, the value of `path_option`."""
    for option in ("keep", "fields"):
        if path is None and getattr(args, option):
            raise UsageError(f"--{option} requires {path_option}.")
    for field in args.fields:
        if field not in (known_fields := DEFAULT_FIELDS + EXTRA_FIELDS):
            raise UsageError(f"--fields accepts {', '.join(known_fields)}, not {field!r}.")
    if path and path.lower().endswith(".npy") and (args.keep or "source" in args.fields):
        raise UsageError(
            "A .npy file cannot store the columns of --keep or the field 'source'. "
            "Use .csv or .parquet."
        )


def convert_to_output_labels(model: Any, label_indices: Array) -> Array:
    """Return a classifier's classes at `label_indices`, and for other models the indices."""
    if not hasattr(model, "classes_"):
        return label_indices
    if model.classes_.dtype.kind == "i":
        return np.append(model.classes_, -1)[label_indices]
    return np.array([*map(str, model.classes_), ""], object)[label_indices]


class Labeler:
    """Labels the rows of `source`, and writes them to `path` unless that is None.

    Construct it before the fit, so that an unknown --keep column is rejected early.
    """

    def __init__(
        self, source: FileSource, path: str | None, args: Namespace, console: Console
    ) -> None:
        self._source, self._path, self._console = source.include_empty_rows(), path, console
        self._fields = _select_fields(args) if path else ["label"]
        self._fields += ["unusual"] if args.unusual else []
        self._unusual_threshold = None
        if args.unusual or "tail_probability" in self._fields:
            self._unusual_threshold = args.unusual or DEFAULT_UNUSUAL_THRESHOLD
        self._passthrough_blocks = self._source.read_passthrough_columns(args.keep)
        passthrough_keys = dict.fromkeys(source.resolve_column_keys(args.keep))
        self._output_names = self._assign_output_names(list(map(str, passthrough_keys)))
        if path and self._is_data_file(path):
            raise ValueError(
                f"{path} has the columns of the data, so it seems to be an input. "
                "Write the labels to another file, or delete it first."
            )

    def label_rows(self, model: Any) -> LabelCounts:
        """Label every row with the fitted `model`."""
        source, report = self._source, model._build_report()
        counts = LabelCounts(report, source.file_names, self._unusual_threshold)
        file_names = np.array(source.file_names, object)
        with ExitStack() as stack:
            update_progress = stack.enter_context(
                self._console.track_progress("Labeling", "rows", source.n_rows)
            )
            if self._path:
                stack.enter_context(annotate_write_errors(self._path))
                write_columns = stack.enter_context(open_table_writer(self._path))
            for batch, passthrough_columns in self._iterate_batches():
                outputs, is_empty = self._compute_outputs(model, batch)
                file_indices = source.get_file_indices(
                    slice(batch.start, batch.start + len(batch.X))
                )
                counts.add_batch(file_indices, outputs["label"], is_empty, outputs.get("unusual"))
                if "source" in self._fields:
                    outputs["source"] = file_names[file_indices]
                outputs["label"] = convert_to_output_labels(model, outputs["label"])
                if self._path:
                    columns = {name: outputs[name] for name in self._fields}
                    write_columns(columns | passthrough_columns)
                update_progress("Labeling", len(batch.X))
        self._print_notes(counts)
        return counts

    def _is_data_file(self, path: str) -> bool:
        """Return whether `path` has the fitted columns and is not an earlier label file.

        `--labels *.csv` makes the first input the output.
        """
        if Path(path).is_file() and all(isinstance(key, str) for key in self._source.column_keys):
            with suppress(ValueError):
                existing_source = read(path, columns=self._source.column_keys)
                try:
                    existing_source.resolve_column_keys(self._fields)
                except ValueError:
                    return True
        return False

    def _iterate_batches(self) -> Iterator[tuple[Block, dict[str, Any]]]:
        """Yield each batch of rows with its passthrough columns, by output name."""
        blocks = self._source.map_blocks(lambda block: block)
        for block, columns in zip(blocks, self._passthrough_blocks, strict=True):
            for start in range(0, len(block.X), MAX_BATCH_ROWS):
                span = slice(start, start + MAX_BATCH_ROWS)
                yield (
                    Block(block.X[span], None, block.start + start),
                    {self._output_names[name]: columns[name][span] for name in columns},
                )

    def _compute_outputs(self, model: Any, batch: Block) -> tuple[dict[str, Array], Array]:
        """Return the outputs by field, and whether each row has only missing values."""
        X, is_empty = batch.X, np.isnan(batch.X[:, 0])
        is_empty[is_empty] = np.isnan(X[is_empty]).all(axis=1)
        if is_empty.any():
            X = np.where(is_empty[:, None], 0, X)
        if not model._allows_missing_values:
            # The model would report a row number relative to the batch.
            block = Block(X, None, batch.start)
            check_block_values(self._source.describe_column, block, allow_missing=False)
        outputs = self._score_rows(model, ArraySource(X))
        for field, values in outputs.items():
            values[is_empty] = EMPTY_ROW_OUTPUTS.get(field, np.nan)
        return outputs, is_empty

    def _score_rows(self, model: Any, rows: ArraySource) -> dict[str, Array]:
        if "confidence" in self._fields or "log_density" in self._fields:
            outputs = dict(zip(DEFAULT_FIELDS, model.evaluate(rows), strict=False))
            if hasattr(model, "classes_"):  # These are sorted.
                outputs["label"] = model.classes_.searchsorted(outputs["label"])
        else:
            outputs = {"label": model._predict_label_indices(rows)}
        if "component" in self._fields:
            has_unions = hasattr(model, "predict_components")
            outputs["component"] = (
                model.predict_components(rows) if has_unions else outputs["label"]
            )
        if self._unusual_threshold:
            outputs["tail_probability"] = probabilities = model.tail_probability(rows)
            outputs["unusual"] = (probabilities < self._unusual_threshold).view(np.uint8)
        return outputs

    def _assign_output_names(self, input_names: list[str]) -> dict[str, str]:
        """Map each passthrough column to a name that collides with no output field."""
        output_names = {name: name for name in input_names}
        for name in input_names:
            if name.casefold() in self._fields:
                reserved_names = [*self._fields, *output_names.values()]
                output_names[name] = make_unique_name(name, reserved_names, "input_")
                self._console.print_notes(f"Keeping column {name!r} as {output_names[name]!r}.")
        return output_names

    def _print_notes(self, counts: LabelCounts) -> None:
        print_notes = self._console.print_notes
        if self._path:
            print_notes(f"Wrote {format_count(self._source.n_rows, 'row')} to {self._path}.")
        if empty_count := int(counts.empty_counts.sum()):
            print_notes(f"Not labeled: {format_count(empty_count, 'row')} without values.")
        if self._unusual_threshold:
            unusual_count = int(counts.unusual_counts.sum())
            percentage = format_percentage(unusual_count / max(1, counts.counts.sum()))
            print_notes(
                f"Unusual: {format_count(unusual_count, 'row')} ({percentage}) "
                f"with a tail probability below {self._unusual_threshold:g}; "
                f"the model expects {format_percentage(self._unusual_threshold)}."
            )


def _select_fields(args: Namespace) -> list[str]:
    """Return --fields, after the default fields if it names none of them."""
    defaults = DEFAULT_FIELDS if set(args.fields).isdisjoint(DEFAULT_FIELDS) else ()
    return [*defaults, *args.fields]
