"""PEFT's result files as evidence, and what to bear in mind about them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tuneoff.compare.evidence import Entry, Evidence, RunEvidence, TestData
from tuneoff.errors import InputError
from tuneoff.interop import PeftResult, read_result, result_files
from tuneoff.store import Result

MOST_FILES = 5000


def add_peft_results(evidence: Evidence, paths: Sequence[Path], metric: str | None) -> None:
    """Add the result files at these paths. Add our own runs first, since mixing the two has its caveats."""
    found: dict[Path, PeftResult] = {}
    unreadable: dict[Path, InputError] = {}
    for path in paths:
        files = result_files(path)
        if len(files) > MOST_FILES:
            raise InputError(f"{path} holds over {MOST_FILES:,} JSON files. Name the results to compare.")
        for file in files:
            try:
                found[file] = read_result(file)
            except InputError as error:
                unreadable[file] = error
        if not found.keys() & files:
            raise unreadable[files[0]]

    results = list(found.values())
    evidence.warnings += _caveats(results, metric, beside_ours=bool(evidence.entries))
    evidence.entries += _entries(results)
    evidence.entries += [
        Entry(file.stem, (RunEvidence(str(file), Result(status="failed", cause=str(error))),))
        for file, error in unreadable.items()
    ]


def _entries(results: list[PeftResult]) -> list[Entry]:
    """Files that differ only in their seed are one candidate's runs. A repeat of a seed stands alone."""
    groups: dict[tuple[str, int], list[PeftResult]] = {}
    repeats: dict[tuple[str, int | None], int] = {}
    for each in results:
        repeat = repeats[each.settings, each.seed] = repeats.get((each.settings, each.seed), 0) + 1
        groups.setdefault((each.settings, repeat), []).append(each)
    return [
        Entry(group[0].name, tuple(map(_run, sorted(group, key=lambda each: each.seed or 0))))
        for group in groups.values()
    ]


def _run(each: PeftResult) -> RunEvidence:
    test_data = TestData(frozenset([each.test_data]), each.result.test_items or 0)
    return RunEvidence(str(each.path), each.result, each.seed, each.lr, each.metric, test_data)


def _caveats(results: list[PeftResult], metric: str | None, *, beside_ours: bool) -> Iterator[str]:
    finished = [each for each in results if each.result.status == "done"]
    if not finished:
        return
    counts = sorted({each.result.test_items or 0 for each in finished})
    yield (
        "PEFT's result files hold no per-item scores, so their intervals are unpaired, over "
        f"{' or '.join(f'{count:,}' for count in counts)} test items."
    )
    if any(len(entry.runs) == 1 for entry in _entries(finished)):
        yield "Seed noise is unknown where a result has one seed, and its interval leaves that noise out."
    if metric and any(not each.metric or each.metric.name != metric for each in finished):
        yield f"PEFT's result files hold no outputs to score by {metric}, so they show their own accuracy."
    if len(models := sorted({each.model for each in finished if each.model})) > 1:
        yield f"PEFT's results come from different base models ({', '.join(models)})."

    by_harness = [each for each in finished if each.metric is None]
    if by_harness:
        yield "Their training time is the sum of the step times, since PEFT's train_time includes the test."
    if by_harness and (beside_ours or len(by_harness) < len(finished)):
        yield (
            "PEFT's harness trains and reads answers a little differently from tuneoff, and its peak memory "
            "covers evaluation too, so a gap between their runs need not come from the method."
        )
    if len({each.layout for each in by_harness}) > 1:
        yield "These files come from several versions of PEFT's harness, so their forgetting may not compare."
    if len({each.test_data for each in by_harness}) > 1:
        yield "They name different revisions of GSM8K, and do not tell whether its test items changed."
    for each in finished:
        if each.untimed_steps:
            yield f"{each.name}: its training time lacks the last {each.untimed_steps} steps."
