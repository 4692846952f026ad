"""The command line."""

from volterrakit.cli.app import main

__all__ = ["main"]
