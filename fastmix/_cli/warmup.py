"""`fastmix warmup`: compile and cache every kernel."""

from argparse import Namespace

from fastmix._config import warmup


def run_command(args: Namespace) -> None:
    warmup()
    print("All kernels are compiled.")
