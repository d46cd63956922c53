"""Names and figures as people read them."""

import re
import unicodedata

# Control characters, and those that reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Some spreadsheets skip blanks first.
_FORMULA = re.compile(r"[\s\ufeff\u200b]*[-+=@]")


def printable(text: str) -> str:
    """Users' text with anything that a terminal would obey spelt out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def one_line(text: str) -> str:
    """Printable text on one line, for a name or a note in which a break could pass for another row."""
    return printable(text).replace("\n", "\\n")


def inert(cell: str) -> str:
    """A cell of a CSV file, after an apostrophe if a spreadsheet would run it.

    Write it in quotes, or a spreadsheet that splits on semicolons could find a formula in its middle.
    """
    return f"'{cell}" if _FORMULA.match(unicodedata.normalize("NFKC", cell)) else cell


def format_count(count: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{suffix}"
    return str(count)


def format_duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_latency(seconds: float) -> str:
    if seconds < 1e-5:
        return "<0.01 ms"
    return f"{float(f'{1000 * seconds:.2g}'):g} ms" if seconds < 0.995 else format_duration(seconds)


def format_gap(gap: float) -> str:
    """A difference with its sign, and with three decimals unless those would round it to zero."""
    return f"{gap:+.1g}" if 1e-12 < abs(gap) < 0.0005 else f"{gap:+z.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, most: int) -> str:
    """Both ends of a long text, since an answer or a question usually comes last."""
    if len(text) <= most:
        return text
    head = most // 3
    return f"{text[:head]} [… {len(text) - most:,} characters …] {text[head - most :]}"
