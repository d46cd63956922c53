"""Find a study's stored work by id, whatever its folders are called."""

from collections import defaultdict
from contextlib import suppress

from tuneoff.errors import DamagedError
from tuneoff.spec import JobSpec, RunSpec
from tuneoff.store.job_folder import JobFolder
from tuneoff.store.records import Result
from tuneoff.store.study_folder import StudyFolder


class Store:
    """Answers what a study's folder holds for a planned job.

    Only `prepare` writes. A job that was seen to be done counts as done until it is prepared again.
    """

    def __init__(self, study: StudyFolder) -> None:
        self.study = study
        self._folders: dict[str, JobFolder] = {}
        self._runs_by_source: dict[str, dict[JobFolder, None]] = defaultdict(dict)
        self._done: dict[str, Result] = {}
        # In format 1, several folders may have one id. The study's own is registered last, and so counts.
        named = _named_in_manifest(study)
        for folder in sorted(study.jobs(), key=lambda folder: folder.path.name in named):
            with suppress(DamagedError):
                self._register(folder.read_spec(), folder)

    def folder(self, spec: JobSpec) -> JobFolder:
        return self._folders.get(spec.id) or self.study.job_named(spec.folder_name)

    def same_training(self, spec: RunSpec) -> list[JobFolder]:
        """The folders of all runs, of any version of the study, that have this run's train stage."""
        return list(self._runs_by_source[spec.source.id]) if spec.training else []

    def result(self, spec: JobSpec) -> Result:
        """The job's outcome. It is pending if it is damaged, or was measured otherwise than is planned."""
        if spec.id in self._done:
            return self._done[spec.id]
        folder = self.folder(spec)
        with suppress(DamagedError):
            result, stored = folder.read_result(), folder.read_spec()
            if not isinstance(spec, RunSpec) or (
                isinstance(stored, RunSpec) and _is_current(folder, result, stored, spec)
            ):
                return self._done.setdefault(spec.id, result) if result.status == "done" else result
        return Result(status="pending")

    def prepare(self, spec: JobSpec) -> JobFolder:
        """Write the spec, make the job pending, and copy in weights or checkpoints with the same train id.

        If another run has diverged in the same training, so has this one, and it gets that result.
        """
        folder = self.folder(spec)
        self._done.pop(spec.id, None)
        self._register(spec, folder)
        if not isinstance(spec, RunSpec):
            folder.reset(spec)
            return folder
        folder.reset(_after_earlier_version(folder, spec))
        if "train" not in folder.missing_stages(spec):
            return folder
        others = [other for other in self.same_training(spec) if other != folder]
        if trained := next((other for other in others if other.has_weights(spec)), None):
            folder.copy_training(trained)
        elif divergence := next(filter(None, map(_divergence, others)), None):
            folder.write_result(divergence)
        elif (interrupted := next(filter(_has_checkpoints, [folder, *others]), folder)) != folder:
            folder.copy_checkpoints(interrupted)
        return folder

    def _register(self, spec: JobSpec, folder: JobFolder) -> None:
        self._folders[spec.id] = folder
        if isinstance(spec, RunSpec):
            self._runs_by_source[spec.source.id][folder] = None


def _is_current(folder: JobFolder, result: Result, stored: RunSpec, planned: RunSpec) -> bool:
    """Whether the stages that a stored result got to are those that are planned now."""
    if result.diverged_in_training:
        return True
    if stored.general_text != planned.general_text:
        return False
    if result.status != "done" and result.test_items is None:
        return True
    if _scoring(stored) != _scoring(planned) or not folder.has_predictions(result):
        return False
    others = {each.fingerprint for each in planned.other_metrics if result.status == "done"}
    return not others or others <= {each.fingerprint for each in folder.rescored_metrics()}


def _scoring(spec: RunSpec) -> tuple[str | None, ...]:
    """What a run's scores depend on, beside its outputs."""
    return spec.items, *(each.fingerprint for each in (spec.metric, *spec.other_metrics))


def _after_earlier_version(folder: JobFolder, spec: RunSpec) -> RunSpec:
    """Keep a folder's scores under its earlier metric, and the `keep` that its weights were trained under."""
    with suppress(DamagedError):
        stored = folder.read_run_spec()
        if folder.weights.exists():
            spec = spec.model_copy(update={"keep": stored.keep})
        if stored.metric.fingerprint != spec.metric.fingerprint and folder.read_result().status == "done":
            folder.add_scores(stored.metric, folder.read_predictions())
    return spec


def _has_checkpoints(folder: JobFolder) -> bool:
    return any(folder.checkpoints().path.glob("step-*"))


def _divergence(folder: JobFolder) -> Result | None:
    with suppress(DamagedError):
        if (result := folder.read_result()).diverged_in_training:
            return result
    return None


def _named_in_manifest(study: StudyFolder) -> set[str | None]:
    with suppress(DamagedError):
        manifest = study.read_manifest()
        return {*manifest.runs, *(each.search for each in manifest.candidates)}
    return set()
