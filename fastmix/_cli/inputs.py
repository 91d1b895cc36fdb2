"""Reading the input files of a subcommand."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastmix._cli.console import Console
from fastmix._io import FileSource, read
from fastmix._runtime import threads
from fastmix._runtime.backends import preload_backend
from fastmix._utils.progress import ProgressEvent, register_callback

FORMAT_OPTIONS = (
    "separator",
    "decimal",
    "thousands",
    "header",
    "skip_rows",
    "skip_footer",
    "encoding",
    "missing",
    "sheet",
)


def read_data(files: Any, args: Namespace, console: Console, **options: Any) -> FileSource:
    """Return `read(files, **options)`, with the format options of `args` and with progress."""
    format_options = {name: getattr(args, name) for name in FORMAT_OPTIONS}
    with console.track_reading(), _load_backend_while_parsing():
        return read(files, **options, **format_options)


@contextmanager
def _load_backend_while_parsing() -> Iterator[None]:
    """Load the backend in the background once parsing, which releases the GIL, has started."""
    with preload_backend() as start_loading:

        def handle_progress(_: ProgressEvent) -> None:
            if threads.get_thread_count() > 1:
                start_loading()

        with register_callback(handle_progress):
            yield
