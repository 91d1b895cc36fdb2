"""Notes and progress on standard error: a progress bar on a terminal, and log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from fastmix._cli.messages import format_message
from fastmix._utils.progress import ProgressEvent, register_callback

LOG_INTERVAL_SECONDS = 5.0
STAGE_DESCRIPTIONS = {
    "search": "Searching a sample",
    "em": "EM on all rows",
    "seeding": "Seeding",
    "lloyd": "Lloyd's algorithm",
    "peel": "Peeling",
}

# Takes a description of the current stage, and the units completed since the previous call.
type ProgressUpdater = Callable[[str, int], None]


class Console:
    """Writes notes and progress to standard error, unless `quiet`."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet

    def print_notes(self, *lines: str) -> None:
        if not self._quiet:
            for line in lines:
                print(format_message(line), file=sys.stderr)

    @contextmanager
    def track_reading(self) -> Iterator[None]:
        """Display the progress events of reading files."""
        with (
            self.track_progress("Reading", "rows", log_start=False) as update_progress,
            # The `iteration` of a "read" event is the row count since the previous event.
            register_callback(lambda event: update_progress("Reading", event.iteration)),
        ):
            yield

    @contextmanager
    def track_fitting(self) -> Iterator[None]:
        """Display the progress events of a fit."""

        def display_event(event: ProgressEvent) -> None:
            description = STAGE_DESCRIPTIONS.get(event.stage, event.stage)
            if event.stage == "em":
                description += f", log-likelihood {event.value:.5f}"
            update_progress(description, 1)

        with (
            self.track_progress("Fitting", "steps") as update_progress,
            register_callback(display_event),
        ):
            yield

    @contextmanager
    def track_progress(
        self, description: str, unit: str, total: int | None = None, log_start: bool = True
    ) -> Iterator[ProgressUpdater]:
        """Yield a function that updates a progress bar or, off a terminal, logs periodically."""
        if self._quiet or not sys.stderr.isatty():
            if log_start:
                self.print_notes(f"{description}...")
            yield self._create_progress_logger(unit, total)
            return

        def update_bar(stage_description: str, increment: int) -> None:
            progress_bar.set_description_str(stage_description, refresh=False)
            progress_bar.update(increment)

        with tqdm(
            desc=description,
            total=total,
            unit=f" {unit}",
            unit_scale=unit == "rows",
            miniters=1,
            leave=False,
        ) as progress_bar:
            yield update_bar

    def _create_progress_logger(self, unit: str, total: int | None) -> ProgressUpdater:
        start_time = last_log_time = time.monotonic()
        completed_count = 0
        total_suffix = f" of {total:,}" if total else ""

        def log_progress(stage_description: str, increment: int) -> None:
            nonlocal completed_count, last_log_time
            completed_count += increment
            if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                self.print_notes(
                    f"{stage_description}: {completed_count:,}{total_suffix} {unit} "
                    f"in {last_log_time - start_time:.0f} s"
                )

        return log_progress
