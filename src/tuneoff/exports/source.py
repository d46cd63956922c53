"""Which run to export, and the base model that it was trained on."""

from dataclasses import dataclass
from pathlib import Path

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.compare.selection import best_on_validation
from tuneoff.errors import DamagedError, InputError, listed, suggest
from tuneoff.files import StrPath
from tuneoff.spec import (
    ModelSettings,
    Pretrained,
    RunSpec,
    TrainSpec,
)
from tuneoff.store import JobFolder, Result

# Any other may name a kernel on the Hub, which is code.
_BUILT_IN_ATTENTION = ("eager", "sdpa")
_WITHOUT_WEIGHTS = {
    "untrained": "the base model as it is",
    "few-shot": "the base model behind a few-shot prompt",
    "adapter": "an adapter that you have already",
    "outputs": "a file of outputs",
    "endpoint": "a model on a server",
}


@dataclass(frozen=True)
class Chosen:
    candidate: CandidateSummary
    run: JobFolder
    spec: RunSpec
    notes: tuple[str, ...]


def choose_run(comparison: Comparison, name: str | None) -> Chosen:
    """The named candidate or else the pick, with the seed that did best on validation."""
    candidate = _candidate(comparison, name)
    if candidate.kind != "trained":
        raise _no_weights(comparison, candidate)
    folders = [JobFolder(Path(path)) for path in candidate.runs]
    if any(folder.path.is_file() for folder in folders):
        raise InputError(
            "PEFT's result files hold no weights. Name the folder that `tuneoff run --out` wrote."
        )
    finished = {folder: result for folder in folders if (result := _finished(folder))}
    if not finished:
        cause = f" ({candidate.cause})" if candidate.cause else ""
        raise InputError(
            f"{candidate.name} has no finished run: its status is {candidate.status}{cause}. "
            "Run the study again, or name another with --candidate."
        )
    higher_is_better = next(iter(finished)).read_run_spec().metric.higher_is_better
    best = best_on_validation(finished, higher_is_better)
    kept = {folder: result for folder, result in finished.items() if any(folder.weights.glob("*"))}
    run = best_on_validation(kept, higher_is_better)
    if run is None:
        assert best is not None
        raise InputError(
            f"The weights of {candidate.name} are not on disk, as after `keep: none`. Delete {best.path} "
            "and run the study again with `keep: best`, which trains that run anew."
        )
    notes = []
    if run != best:
        notes.append("The weights of the best seed on validation are gone, so this is the best that is left.")
    if candidate.status != "done":
        notes.append(f"Not every seed of this candidate finished: its status is {candidate.status}.")
    return Chosen(candidate, run, run.read_run_spec(), tuple(notes))


def _candidate(comparison: Comparison, name: str | None) -> CandidateSummary:
    rows = (*comparison.baselines, *comparison.candidates)
    by_name = {row.name: row for row in rows}
    name = comparison.verdict.pick if name is None else name
    if name is None and len(rows) == 1:
        return rows[0]
    if name is None:
        raise InputError(
            f"There is no pick. {comparison.verdict.text} "
            "Run the study again, or name one that has a finished run with --candidate."
        )
    if name not in by_name:
        raise InputError(f"--candidate: this study has no {name!r}. {suggest(name, by_name)}")
    return by_name[name]


def _no_weights(comparison: Comparison, candidate: CandidateSummary) -> InputError:
    kind = _WITHOUT_WEIGHTS.get(candidate.kind, "a baseline without a language model")
    trained = [row.name for row in comparison.candidates if row.kind == "trained" and row.score]
    subject = f"The pick, {candidate.name}," if candidate.name == comparison.verdict.pick else candidate.name
    cure = (
        f"Name one that has with --candidate: {listed(trained, 12)}." if trained else "No candidate here has."
    )
    return InputError(f"{subject} is {kind}, so it has no weights that this study trained. {cure}")


def _finished(folder: JobFolder) -> Result | None:
    try:
        result = folder.read_result()
    except DamagedError:
        return None
    return result if result.status == "done" else None


def training_as_run(run: JobFolder) -> TrainSpec:
    """A run's training with the types that it really used, which are not those planned after an overflow."""
    training = run.read_run_spec().training
    assert training, "only candidates are exported"
    return training.in_float32() if "float16" in run.read_result().fallbacks else training


def base_model(spec: Pretrained, moved_to: StrPath | None, trust_remote_code: bool) -> ModelSettings:
    """The run's model as it loads now."""
    model = with_own_trust(spec.model, trust_remote_code)
    if is_on_hub(model):
        if moved_to is not None:
            raise InputError(f"--base: {model.name} is on the Hub, at a fixed commit. Leave --base out.")
        return model

    folder = Path(model.name if moved_to is None else moved_to).resolve()
    if not folder.is_dir():
        raise InputError(f"The base model is not in {folder}. Say where it is now with --base.")
    from tuneoff.model import locate_model

    model = model.model_copy(update={"name": str(folder)})
    if spec.model_digest and locate_model(model).digest != spec.model_digest:
        raise InputError(
            f"The files in {folder} are not those that this run was trained on. "
            "Name an unchanged copy with --base, or run the study again on these."
        )
    return model


def with_own_trust(model: ModelSettings, trust_remote_code: bool) -> ModelSettings:
    """Stored settings under the user's own trust. A folder may come from anyone, so it grants none."""
    if model.trust_remote_code and not trust_remote_code:
        raise InputError(
            f"This study let {model.name} run its own Python code. "
            "If you trust that model too, pass --trust-remote-code."
        )
    attention = model.attention if model.attention in _BUILT_IN_ATTENTION else None
    return model.model_copy(update={"attention": attention, "trust_remote_code": trust_remote_code})


def is_on_hub(model: ModelSettings) -> bool:
    """Whether the model is the Hub's. Planning pins such a model to its commit, and a folder has none."""
    return model.revision is not None
