"""The chart of score against training rows, where candidates had different numbers of them."""

from contextlib import suppress
from pathlib import Path

from tuneoff.compare import Comparison
from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.report.charts import Chart, finished, levels, scored
from tuneoff.report.table import metric_name
from tuneoff.store import StudyFolder


def by_training_rows(comparison: Comparison) -> list[Chart]:
    """Lines join the candidates that differ in nothing but their number of rows."""
    points = sorted((row.training_rows, who, row) for who, row in finished(comparison) if row.training_rows)
    if len({rows for rows, _, _ in points}) < 2:
        return []
    recipes = _recipes(comparison)
    families: dict[tuple[str, str | None], list[int]] = {}
    for place, (_, _, row) in enumerate(points):
        if recipe := recipes.get(Path(row.runs[0]).name):
            families.setdefault((recipe, row.model), []).append(place)
    chart = Chart(
        "Training rows",
        "Training rows",
        metric_name(comparison.metric),
        [scored(who, row, rows, f"{rows:,}") for rows, who, row in points],
        log_x=True,
        paths=[each for each in families.values() if len({points[at][0] for at in each}) == len(each) > 1],
        levels=levels(comparison, {who for _, who, _ in points}),
    )
    return [chart]


def _recipes(comparison: Comparison) -> dict[str, str]:
    """By a run's folder name, a digest of its candidate as written, without its name and its limit."""
    recipes: dict[str, str] = {}
    for source in comparison.sources:
        with suppress(InputError):
            manifest = StudyFolder(Path(source)).read_manifest()
            runs = {each.name: each.runs for each in manifest.candidates}
            written = manifest.study.get("candidates")
            for each in written if isinstance(written, list) else ():
                if isinstance(each, dict) and isinstance(data := each.get("data", {}), dict):
                    recipe = digest(each | {"name": None, "data": data | {"limit": None}})
                    recipes |= dict.fromkeys(runs.get(str(each.get("name")), ()), recipe)
    return recipes
