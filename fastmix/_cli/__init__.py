"""The `fastmix` command. Each subcommand is a module with a `run_command`, imported on use."""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from fastmix._cli.arguments import build_parser
from fastmix._cli.messages import format_message
from fastmix._cli.process import configure_process, run_with_error_handling
from fastmix._config import config
from fastmix._runtime import threads
from fastmix._utils.errors import get_message


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv` (default: `sys.argv[1:]`), and return its exit status."""
    if argv is None:  # Process-wide settings must not change for a caller that passes `argv`.
        configure_process()
    args = Namespace(clusters=None)  # Parsing fills it in, under the error handling.
    return run_with_error_handling(
        lambda: _dispatch_command(build_parser().parse_args(argv, args)),
        lambda error: format_message(get_message(error), args.clusters is not None),
    )


def _dispatch_command(args: Namespace) -> None:
    settings = {"n_threads": args.threads} if args.threads else {}
    # Resolve the thread limit once, because that takes milliseconds after every import.
    with config(**settings), threads.limit_threads(None):
        import_module(f"fastmix._cli.{args.command}").run_command(args)
