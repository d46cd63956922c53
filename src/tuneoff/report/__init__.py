"""Render a Comparison: in the terminal, or as HTML, Markdown or CSV."""

from tuneoff.report.api import save_report, write_report
from tuneoff.report.terminal import plain_table, render_comparison
from tuneoff.report.text import format_count, format_duration, printable

__all__ = [
    "format_count",
    "format_duration",
    "plain_table",
    "printable",
    "render_comparison",
    "save_report",
    "write_report",
]
