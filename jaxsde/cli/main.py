"""Reads the command line, and turns errors into one line and an exit status."""

import argparse
import sys
from collections.abc import Sequence

from jaxsde import __version__
from jaxsde.cli import bench


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("jaxsde", description="Stochastic differential equations.")
    parser.add_argument("--version", action="version", version=f"jaxsde {__version__}")
    bench.register(parser.add_subparsers(required=True, metavar="command"))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (OSError, ValueError) as error:
        sys.exit(f"jaxsde: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
