"""The baselines that suit a study, written as candidates."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from tuneoff.spec import BASELINES, Candidate, Options, Study
from tuneoff.spec.candidate import BaselineName
from tuneoff.tasks import Metric, Task

# What says which model it is. The rest, such as a quantised type, is a candidate's own choice.
_IDENTIFYING = ("name", "revision", "attention", "trust_remote_code")


def choose_baselines(
    study: Study, candidates: Sequence[Candidate], task: Task, metric: Metric
) -> tuple[list[Candidate], list[str]]:
    """The baselines to run, and a warning for each that the study names in vain."""
    untrained = list(_untrained(study, candidates))
    chosen: list[Candidate] = []
    warnings: list[str] = []
    for name in BASELINES if study.baselines == "auto" else dict.fromkeys(study.baselines):
        if lacking := _lacking(name, bool(untrained), task, metric):
            warnings += [] if study.baselines == "auto" else [f"The baseline {name} needs {lacking}."]
        elif name == "untrained":
            chosen += untrained
        elif name == "few-shot":  # Of the study's model, or else of the first candidate's.
            label = untrained[0].name.replace("untrained", name, 1)
            chosen.append(untrained[0].model_copy(update={"name": label, "method": name}))
        else:
            chosen.append(Candidate(name=name, method=name))
    return chosen, warnings


def _lacking(name: BaselineName, has_model: bool, task: Task, metric: Metric) -> str | None:
    if name in ("untrained", "few-shot") and not has_model:
        return "a model"
    if name == "untrained":
        return None
    if not metric.generates:
        return "a metric that scores outputs"
    if not task.splits["train"]:
        return "training rows"
    if name == "majority" and not task.labels:
        return "targets that are labels"
    return None


def _untrained(study: Study, candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """The study's model, and each other base model, asked as the first of its candidates is."""
    seen: set[object] = set()
    if study.model:
        seen.add((study.model.name, study.model.revision))
        yield Candidate(name="untrained", method="untrained")
    for candidate in candidates:
        model: Options = {key: candidate.model[key] for key in _IDENTIFYING if key in candidate.model}
        if "name" not in model and not (study.model and "revision" in model):
            continue
        name = str(model.get("name") or (study.model and study.model.name))
        if (name, model.get("revision")) not in seen:
            seen.add((name, model.get("revision")))
            label = "@".join(str(part) for part in (PurePath(name).name, model.get("revision")) if part)
            data = candidate.data.model_dump(exclude_unset=True, exclude={"limit"})
            fields = {
                "name": f"untrained ({label:.150})",
                "method": "untrained",
                "model": model,
                "data": data,
            }
            yield Candidate.model_validate(fields)
