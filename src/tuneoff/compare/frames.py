"""A comparison's table and a candidate's predictions, as DataFrames."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuneoff.errors import DamagedError, InputError, suggest
from tuneoff.redaction import file_name
from tuneoff.store import Item, JobFolder, StudyFolder

if TYPE_CHECKING:
    import pandas

    from tuneoff.compare.comparison import CandidateSummary, Comparison

_MEASURES = (
    *("lr", "peak_memory_bytes", "train_seconds", "checkpoint_bytes", "trainable_parameters", "forgetting"),
    *("tokens_per_second", "seconds_per_answer", "training_rows", "examples_seen", "unparsed", "cut_off"),
)


def best_first(comparison: "Comparison") -> list[tuple["CandidateSummary", bool]]:
    """The candidates and then the baselines, each by rank, and whether each is a baseline."""
    sign = -1 if comparison.higher_is_better else 1
    return [
        (row, is_baseline)
        for rows, is_baseline in ((comparison.candidates, False), (comparison.baselines, True))
        for row in sorted(rows, key=lambda row: (not row.score, sign * row.score.mean if row.score else 0))
    ]


def metric_titles(comparison: "Comparison") -> dict[str, str]:
    """What to call each metric, the deciding one first: a scorer's function, where that tells it apart."""
    scored = (name for row, _ in best_first(comparison) for name in row.scores)
    short = {name: name.rpartition(":")[2] for name in (comparison.metric, *scored)}
    titles = list(short.values())
    return {name: title if titles.count(title) == 1 else file_name(name) for name, title in short.items()}


def table_frame(comparison: "Comparison") -> "pandas.DataFrame":
    import pandas

    _, *other_metrics = metric_titles(comparison).items()
    records = []
    for row, is_baseline in best_first(comparison):
        record: dict[str, Any] = {
            "name": row.name,
            "score": row.score and row.score.mean,
            "low": row.score and row.score.low,
            "high": row.score and row.score.high,
            "pick": row.name == comparison.verdict.pick and not is_baseline,
            "baseline": is_baseline,
            "seeds": len(row.seeds),
            **{key: getattr(row, key) for key in ("status", *_MEASURES, "kind", "model", "cause")},
        }
        for name, title in other_metrics:
            record[name if title in record else title] = row.scores[name].mean if name in row.scores else None
        records.append(record)
    frame = pandas.DataFrame(records)
    for key in frame.columns.intersection(["score", "low", "high", *_MEASURES]):
        frame[key] = pandas.to_numeric(frame[key])  # A column of None alone would hold objects.
    return frame


def predictions_frame(comparison: "Comparison", name: str | None, seed: int | None) -> "pandas.DataFrame":
    import pandas

    rows = {row.name: row for row in (*comparison.baselines, *comparison.candidates)}
    name = comparison.verdict.pick if name is None else name
    if name is None:
        raise InputError(f"There is no pick. Name one of: {', '.join(rows)}.")
    if name not in rows:
        raise InputError(f"There is no candidate or baseline called {name!r}. {suggest(str(name), rows)}")
    folders = (JobFolder(Path(run)) for run in rows[name].runs)
    done = [folder for folder in folders if folder.exists() and folder.read_result().status == "done"]
    if not done:
        reason = "PEFT's result files hold none" if rows[name].score else "none of its runs has finished"
        raise InputError(f"{name} has no predictions: {reason}.")
    seeds = {folder: folder.read_spec().seed for folder in done}
    if seed not in (None, *seeds.values()):
        raise InputError(f"{name} has no finished seed {seed!r}. It has {sorted(seeds.values())}.")
    wanted = [folder for folder in done if seed in (None, seeds[folder])]
    return pandas.DataFrame([each for run in wanted for each in _records(run, comparison.metric_fingerprint)])


def _records(folder: JobFolder, fingerprint: str | None) -> Iterator[dict[str, Any]]:
    """A run's predictions under the metric with this fingerprint, each followed by its row's fields."""
    spec = folder.read_run_spec()
    metric = next((each for each in folder.rescored_metrics() if each.fingerprint == fingerprint), None)
    if not metric and spec.metric.fingerprint != fingerprint:
        raise InputError(f"{folder.path} was scored again since this comparison. Call compare_runs anew.")
    try:
        items = StudyFolder.around(folder).read_items(spec.items).splits["test"] if spec.items else {}
    except DamagedError:  # The folder was passed on without its `data`.
        items = {}
    for row in folder.read_predictions(rescored=metric):
        own = {"seed": spec.seed} | row.model_dump(
            include={"id", "output", "reference", "score", "parsed", "cut_off"}
        )
        fields = items.get(row.id, Item()).row
        yield own | {f"row.{key}" if key in own else key: value for key, value in fields.items()}
