"""Delete the weights that a study's `keep` does not want."""

from collections.abc import Iterator

from tuneoff.compare.selection import best_on_validation
from tuneoff.files import remove, size_bytes
from tuneoff.spec import RunSpec
from tuneoff.store import JobFolder
from tuneoff.study.next_jobs import Lineup
from tuneoff.study.progress import Display
from tuneoff.telemetry.console import format_bytes


def discard_weights(lineup: Lineup, display: Display) -> None:
    """Delete the unwanted weights that were trained under this `keep`. Others need `prune_weights`."""
    for run in _unwanted(lineup):
        folder = lineup.store.folder(run)
        if folder.weights.exists() and folder.read_run_spec().keep == lineup.plan.study.keep:
            _delete(run, [folder], lineup, display)


def prune_weights(lineup: Lineup, display: Display) -> None:
    """Delete all unwanted weights, also from the folders of the study's earlier versions."""
    for run in _unwanted(lineup):
        if folders := [folder for folder in lineup.store.same_training(run) if folder.weights.exists()]:
            _delete(run, folders, lineup, display)


def mention_unwanted_weights(lineup: Lineup, display: Display) -> None:
    if size := sum(size_bytes(lineup.store.folder(run).weights) for run in _unwanted(lineup)):
        display.say(
            f"`keep: {lineup.plan.study.keep}` leaves {format_bytes(size)} of weights in place that an "
            "earlier command kept. Add --prune to delete them."
        )


def _unwanted(lineup: Lineup) -> Iterator[RunSpec]:
    """The runs whose weights neither `keep` wants nor an unfinished or failed run may need."""
    if lineup.plan.study.keep == "all":
        return
    every_run: list[RunSpec] = []
    wanted: set[str] = set()
    for candidate in lineup.plan.trained:
        runs = lineup.runs_of(candidate)
        results = {run.source.id: lineup.store.result(run) for run in runs}
        every_run += runs
        wanted |= {source for source, result in results.items() if result.status not in ("done", "diverged")}
        if lineup.plan.study.keep == "best" and (
            best := best_on_validation(results, lineup.plan.metric.higher_is_better)
        ):
            wanted.add(best)
    yield from (run for run in every_run if run.source.id not in wanted)


def _delete(run: RunSpec, folders: list[JobFolder], lineup: Lineup, display: Display) -> None:
    size = format_bytes(size_bytes(folders[0].weights))
    display.say(f"Deleting the weights of {run.label} ({size}), as `keep: {lineup.plan.study.keep}` asks.")
    for folder in folders:
        remove(folder.weights)
