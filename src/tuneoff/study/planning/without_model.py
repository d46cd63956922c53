"""Plan the sources that need no model here: classical baselines, files of outputs and endpoints."""

from typing import Literal

from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.sources import check_endpoint, read_outputs
from tuneoff.spec import Candidate, Classical, Endpoint, GenerateSpec, Outputs
from tuneoff.study.plan import ReadyPlan
from tuneoff.study.planning.context import Context
from tuneoff.tasks.endings import cut_output
from tuneoff.tasks.few_shot import draw_shots, stop_after_answer, with_shots


def plan_without_model(candidate: Candidate, context: Context) -> ReadyPlan:
    if not context.generates:
        raise InputError("it gives outputs and no loss. Name a metric that scores outputs.")
    if candidate.generate.get("constrain"):
        raise InputError("generate.constrain holds only a model that runs here to the labels. Remove it.")
    if candidate.kind in ("majority", "tfidf"):
        return _classical(candidate, "majority" if candidate.kind == "majority" else "tfidf", context)
    return _endpoint(candidate, context) if candidate.endpoint else _outputs(candidate, context)


def _classical(candidate: Candidate, kind: Literal["majority", "tfidf"], context: Context) -> ReadyPlan:
    task = context.task_of(candidate)
    run = context.run(
        candidate,
        source=Classical(classical=kind, data_digest=task.digests["train"]),
        predict=context.predict(task.digests["test"], _endings(context.decoding(candidate))),
        seen=context.seen(candidate),
    )
    return ReadyPlan((run,), task)


def _outputs(candidate: Candidate, context: Context) -> ReadyPlan:
    task, endings = context.task, _endings(context.decoding(candidate))
    outputs = tuple(read_outputs(file, task, context.study.data) for file in candidate.outputs)
    if cut := sum(cut_output(text, endings).strip() != text.strip() for each in outputs for text in each):
        context.warn(
            f"{cut:,} of {candidate.name}'s outputs are scored only up to where everyone's end: at a stop "
            "string or, if none is named, with their line. Its `generate: {stop: []}` scores them whole."
        )
    runs = tuple(
        context.run(
            candidate,
            source=Outputs(
                file=file.path, outputs_digest=digest(texts), seed=at if len(outputs) > 1 else None
            ),
            predict=context.predict(task.digests["test"], endings),
        )
        for at, (file, texts) in enumerate(zip(candidate.outputs, outputs, strict=True))
    )
    return ReadyPlan(runs, task, outputs)


def _endpoint(candidate: Candidate, context: Context) -> ReadyPlan:
    assert candidate.endpoint
    check_endpoint(candidate.endpoint)
    task, generate, seen = context.task_of(candidate), context.decoding(candidate), None
    if generate.constrain:
        context.warn(f"{candidate.name} is an endpoint, so it is not held to the labels as the others are.")
    stop = generate.stop
    if wanted := context.shots(candidate):
        if not (shots := draw_shots(task, wanted)):
            raise InputError("options.shots are drawn from data.train, which the study lacks.")
        stop += stop_after_answer(task) if candidate.endpoint.api == "completions" else ()
        task, seen = with_shots(task, shots), context.seen(candidate, len(shots))
    asked = _endings(generate).model_copy(
        update={"stop": stop, "max_new_tokens": generate.max_new_tokens, "options": generate.options}
    )
    run = context.run(
        candidate,
        source=Endpoint(endpoint=candidate.endpoint),
        predict=context.predict(task.digests["test"], asked),
        seen=seen,
    )
    return ReadyPlan((run,), task)


def _endings(generate: GenerateSpec) -> GenerateSpec:
    """Only what says where an output ends. The other settings would change the id, and nothing else."""
    return GenerateSpec(stop=generate.stop, one_line=generate.one_line)
