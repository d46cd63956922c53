"""Render a Comparison."""

from tuneoff.report.terminal import plain_table, render_comparison
from tuneoff.report.text import format_count, format_duration, printable

__all__ = ["format_count", "format_duration", "plain_table", "printable", "render_comparison"]
