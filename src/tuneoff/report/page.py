"""The report as one HTML file that needs nothing else, and is allowed to fetch nothing."""

import base64
import hashlib
import json
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from tuneoff import __version__
from tuneoff.report import charts
from tuneoff.report.answers import OUTCOMES
from tuneoff.report.bars import fate_bars, time_bars
from tuneoff.report.document import Document
from tuneoff.report.pairwise import Duels
from tuneoff.report.text import one_line, printable

_ASSETS = files("tuneoff.report") / "assets"
_SCRIPTS = (
    "dom.js",
    "intervals.js",
    "tables.js",
    "highlight.js",
    "labels.js",
    "charts.js",
    "duels.js",
    "start.js",
)
# Inside a script element these could end it, or start a comment that hides its end.
_JSON_ESCAPES = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})


def render_page(document: Document) -> str:
    import jinja2

    comparison = document.comparison
    plots = {
        "tradeoffs": list(charts.tradeoffs(comparison)) if comparison else [],
        "rates": list(charts.rates(comparison, document.subjects)) if comparison else [],
        "curves": charts.curves(document.subjects, every_key=bool(document.logs)),
    }
    scripts = [_plotly()] if any(plots.values()) else []
    scripts.append("\n".join(['"use strict";', *map(_asset, _SCRIPTS)]))
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_legible,
        loader=jinja2.FunctionLoader(_asset),
    )
    return environment.get_template("page.html").render(
        document=document,
        comparison=comparison,
        plots=plots,
        outcomes=comparison and fate_bars(document.answers, higher_is_better=comparison.higher_is_better),
        times=time_bars(document.subjects),
        version=__version__,
        policy=_policy(scripts),
        style=_asset("page.css") + _asset("parts.css"),
        data=_as_json(_data(document, plots)),
        scripts=scripts,
    )


def _data(document: Document, plots: dict[str, list[charts.Chart]]) -> dict[str, Any]:
    rows = [row for table in document.tables for row in table.rows]
    drawn = {series.who for group in plots.values() for chart in group for series in chart.series}
    return {
        "names": [one_line(row.name) for row in rows],
        # In the order in which they get a colour.
        "drawn": sorted(drawn, key=lambda who: ("pick" not in rows[who].tags, rows[who].kind != "log", who)),
        **{name: [asdict(chart) for chart in group] for name, group in plots.items()},
        "duels": document.duels and _packed(document.duels),
    }


def _packed(duels: Duels) -> dict[str, Any]:
    """Candidates often give the same output, so each text is stored once and named by its place."""
    texts: dict[str | None, int] = {None: 0}

    def place(text: str | None) -> int:
        return texts.setdefault(text and printable(text.replace("\t", "    ")), len(texts))

    items = [
        {
            "id": one_line(item.id),
            "prompt": place(item.prompt),
            "reference": place(item.reference),
            "gains": item.gains,
            "means": [float(f"{each.mean:.4g}") for each in item.attempts],
            "best": [[place(each.best.output), OUTCOMES.index(each.best.outcome)] for each in item.attempts],
            "worst": [
                [place(each.worst.output), OUTCOMES.index(each.worst.outcome)] for each in item.attempts
            ],
        }
        for item in duels.items
    ]
    return {
        "names": [one_line(name) for name in duels.names],
        "seeds": duels.seeds,
        "item_count": duels.item_count,
        "right_or_wrong": duels.right_or_wrong,
        "outcomes": OUTCOMES,
        "gained": duels.gained,
        "differences": {
            f"{a},{b}": [round(end, 5) if abs(end) < 1e300 else None for end in (gap.mean, gap.low, gap.high)]
            for (a, b), gap in duels.differences.items()
        },
        "items": items,
        "texts": list(texts),
    }


def _as_json(data: dict[str, Any]) -> str:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.translate(_JSON_ESCAPES).encode(errors="replace").decode()


def _legible(value: object) -> object:
    """Applied to all that the template prints. What is marked safe is a subclass of str, and passes."""
    return printable(value) if type(value) is str else value


def _policy(scripts: list[str]) -> str:
    """Only these very scripts may run. Styles cannot be pinned likewise, since plotly writes its own."""
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in hashes)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _plotly() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
