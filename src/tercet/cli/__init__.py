"""The command line. Each command is a thin call of the Python API, which it imports when run."""

from tercet.cli.app import main

__all__ = ["main"]
