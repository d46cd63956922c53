"""The `tuneoff` command. Each command parses its arguments, calls one function and prints."""

from tuneoff.cli.commands import main

__all__ = ["main"]
