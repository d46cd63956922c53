"""Numbers as people and models write them, read exactly."""

import re
from fractions import Fraction

Number = int | Fraction

# Past these a number is compared as text, since making it exact could take minutes.
_MOST_CHARACTERS = 400
_LARGEST_EXPONENT = 400

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d\d){0,8}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?"
NUMBER = re.compile(
    rf"""(?=[-\d.])
    (?P<minus>(?<![\w)\]%-])-)?
    (?:(?P<whole>\d{{1,9}})\ (?=\d{{1,3}}/\d))?
    (?P<top>{_DECIMAL})
    (?:\ ?/\ ?(?P<bottom>-?{_DECIMAL}))?""",
    re.VERBOSE,
)

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[\u2212\u2013]", "-"),
        (r"\\?[$€£¥₹]|\\[()\[\]!]|\\(?:left|right|displaystyle)\b|\^\{?\\circ\}?", ""),
        (r"\{,\}|(?<=\d)(?:\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))|(?<=\d,)\\(?=\d)", ","),
        (r"\\(?:text|math|mbox)[a-z]{0,6} ?\{([^{}]{0,200})\}(?:\^\{?[23]\}?)?", r" \1 "),
        (r"\^(?:(?<=[ckm]m\^)|(?<=\d m\^)|(?<=\b(?:ft|in)\^))\{?[23]\}?", ""),
        (r"\\[ ,;:%]|\\q?quad|\\approx", " "),
        (r"(?<=\d) ?(?:\\times|\\cdot|[\u00d7x*]) ?10\^\{?([-+]?\d{1,9})\}?", r"e\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac ?(?:\{ ?(-?[\d.,]{1,99}) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]{1,99}) ?\}|(\d))", r"\1\2/\3\4"),
    ]
]
_NEEDS_REWRITING = re.compile(r"[\\$^{]|[^\x00-\x7f]")


def plain(text: str) -> str:
    """Text with its numbers freed from LaTeX, currency signs and typographic marks."""
    if _NEEDS_REWRITING.search(text):
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
    return text


def value_of(number: re.Match[str]) -> Number | None:
    """The value of a match of NUMBER, unless it has none or is too large to work out."""
    if len(number[0]) > _MOST_CHARACTERS:
        return None
    if number[0].isdecimal():
        return int(number[0])
    top, bottom = _decimal(number["top"]), _decimal(number["bottom"] or "1")
    if top is None or not bottom:
        return None
    size = int(number["whole"] or 0) + top / bottom
    return -size if number["minus"] else size


def _decimal(text: str) -> Fraction | None:
    exponent = text.lower().partition("e")[2]
    if exponent and abs(int(exponent)) > _LARGEST_EXPONENT:
        return None
    return Fraction(text.replace(",", ""))
