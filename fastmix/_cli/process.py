"""Process-level behavior: one-line errors and warnings, exit statuses, and signal handling."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

GC_THRESHOLD = 50_000
MMAP_THRESHOLD_BYTES = 30 << 20
GIL_SWITCH_INTERVAL_SECONDS = 5e-4
OPENMP_SPIN_COUNT = 10_000

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_SIGPIPE = 141
EXIT_SIGNAL_OFFSET = 128  # Shells report a signal as this plus its number.

TERMINATION_SIGNALS = [
    signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]

type MessageFormatter = Callable[[BaseException], str]


class UsageError(Exception):
    """The arguments are invalid, regardless of the contents of the files."""


class _Termination(KeyboardInterrupt):
    """Raised with a signal's number, to unwind as SIGINT does and so delete temporary files."""


def configure_process() -> None:
    """Tune the process-wide settings of the garbage collector, the allocator and threads."""
    # Imports allocate many objects and little garbage, which each collection would traverse again.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    # Freeing a large block raises glibc's dynamic mmap threshold, so that smaller blocks are
    # reused from the heap without new page faults.
    bytes(MMAP_THRESHOLD_BYTES)
    # Threads that parse or write must not wait for an import, or for spinning OpenMP threads.
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPIN_COUNT))


def run_with_error_handling(command: Callable[[], None], format_error: MessageFormatter) -> int:
    """Call `command`, print each warning or error as one line, and return the exit status."""

    def print_warning(message: Any, *_: Any, **__: Any) -> None:
        _print_diagnostic(f"warning: {format_error(message)}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # A column name may not be encodable.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _raise_on_termination(), warnings.catch_warnings():
            warnings.showwarning = print_warning
            command()
        sys.stdout.flush()
    except _Termination as termination:
        return _report_failure("terminated", EXIT_SIGNAL_OFFSET + termination.args[0])
    except KeyboardInterrupt:
        return _report_failure("interrupted", EXIT_SIGNAL_OFFSET + signal.SIGINT)
    except BrokenPipeError:
        return EXIT_SIGPIPE
    except UsageError as error:
        return _report_failure(f"error: {error}", EXIT_USAGE)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _report_failure(f"error: {_describe_error(error, format_error)}", EXIT_FAILURE)
    finally:
        _discard_unwritable_output()
    return EXIT_SUCCESS


@contextmanager
def _raise_on_termination() -> Iterator[None]:
    """Raise `_Termination` on each termination signal that is not ignored, as by `nohup`."""
    previous_handlers = {
        number: handler
        for number in TERMINATION_SIGNALS
        if (handler := signal.getsignal(number)) != signal.SIG_IGN
    }

    def handle_signal(received_number: int, _: object) -> None:
        # A closing terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
        for number in previous_handlers:
            signal.signal(number, lambda *_: None)
        raise _Termination(received_number)

    try:
        for number in previous_handlers:
            signal.signal(number, handle_signal)
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _report_failure(message: str, exit_status: int) -> int:
    with suppress(OSError):
        _print_diagnostic(message)
    return exit_status


def _print_diagnostic(message: str) -> None:
    print("fastmix:", *map(str.strip, message.splitlines()), file=sys.stderr)


def _describe_error(error: Exception, format_error: MessageFormatter) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    if isinstance(error, ValueError | OSError | ImportError | MemoryError):
        return format_error(error) or type(error).__name__
    return f"unexpected {error!r}. Set PYTHONDEVMODE=1 for the traceback."


def _discard_unwritable_output() -> None:
    """Redirect a stream that cannot be flushed, or Python retries at exit and prints an error."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
