"""The report as one HTML file that needs nothing else, and is allowed to fetch nothing."""

import base64
import hashlib
import json
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from tuneoff import __version__
from tuneoff.report import charts, race
from tuneoff.report.answers import OUTCOMES
from tuneoff.report.bars import outcome_bars, time_bars
from tuneoff.report.data_sizes import by_training_rows
from tuneoff.report.document import Document
from tuneoff.report.pairwise import Pairwise
from tuneoff.report.text import one_line, printable

_ASSETS = files("tuneoff.report") / "assets"
_SCRIPTS = (
    "dom.js",
    "intervals.js",
    "tables.js",
    "highlight.js",
    "labels.js",
    "charts.js",
    "pairwise.js",
    "breakdowns.js",
    "start.js",
)
# Inside a script element these could end it, or start a comment that hides its end.
_JSON_ESCAPES = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})


def render_page(document: Document) -> str:
    import jinja2

    comparison = document.comparison
    plots = {
        "race": race.bounds(comparison) if comparison and document.rounds else [],
        "training_rows": by_training_rows(comparison) if comparison else [],
        "tradeoffs": list(charts.tradeoffs(comparison)) if comparison else [],
        "learning_rates": list(charts.learning_rates(comparison, document.subjects)) if comparison else [],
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
        about_race=race.EXPLANATION,
        outcomes=comparison and outcome_bars(document.answers, higher_is_better=comparison.higher_is_better),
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
        "pairwise": document.pairwise and _packed(document.pairwise),
        "breakdowns": document.breakdowns and _in_lines(asdict(document.breakdowns)),
    }


def _packed(pairwise: Pairwise) -> dict[str, Any]:
    """The pairwise data for the page. Outputs often repeat, so each text is stored once, by index."""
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
        for item in pairwise.items
    ]
    return {
        "names": [one_line(name) for name in pairwise.names],
        "seeds": pairwise.seeds,
        "seeded": pairwise.seeded,
        "item_count": pairwise.item_count,
        "right_or_wrong": pairwise.right_or_wrong,
        "outcomes": OUTCOMES,
        "gained": pairwise.gained,
        "differences": {
            f"{a},{b}": [round(end, 5) if abs(end) < 1e300 else None for end in (gap.mean, gap.low, gap.high)]
            for (a, b), gap in pairwise.differences.items()
        },
        "items": items,
        "texts": list(texts),
    }


def _in_lines(value: Any) -> Any:
    """Nested data with each of its texts made one printable line."""
    if isinstance(value, dict):
        return {key: _in_lines(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_in_lines, value))
    return one_line(value) if isinstance(value, str) else value


def _as_json(data: dict[str, Any]) -> str:
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.translate(_JSON_ESCAPES).encode(errors="replace").decode()


def _legible(value: object) -> object:
    """Make printable what the template prints. What is marked safe is a subclass of str, and passes."""
    return printable(value) if type(value) is str else value


def _policy(scripts: list[str]) -> str:
    """A content security policy that runs only these scripts. Styles stay free, as plotly writes its own."""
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
