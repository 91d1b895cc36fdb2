"""`fastmix info`: show the runtime configuration."""

from argparse import Namespace

from fastmix._cli.json_report import print_json
from fastmix._config import get_config_info, show_config


def run_command(args: Namespace) -> None:
    if args.json:
        print_json(get_config_info())
    else:
        show_config()
