"""Stored runs with chosen scores, written through the real store."""

from tuneoff.spec import (
    GenerateSpec,
    Method,
    MetricRef,
    ModelSettings,
    PredictSpec,
    Pretrained,
    RunSpec,
    SearchSpec,
    TokensRef,
    TrainSettings,
    TrainSpec,
)
from tuneoff.store import Manifest, PlannedCandidate, Prediction, Result, StudyFolder

EXACT = MetricRef(name="exact", fingerprint="exact", higher_is_better=True)
LOSS = MetricRef(name="loss", fingerprint="loss", higher_is_better=False)


def right(count, of=400):
    """Scores of which the first `count` are right."""
    return [1.0] * count + [0.0] * (of - count)


def store_run(
    out,
    name,
    scores,
    *,
    seed=0,
    metric=EXACT,
    kind="run",
    test="items",
    lr=1e-3,
    spec=None,
    rows=None,
    **result,
):
    """`scores` is one for each test item, or the status of a run that did not finish.

    `kind` is "run", "untrained" or "search". `spec` and `rows` hold more fields of it and its predictions.
    """
    base = Pretrained(
        model=ModelSettings(name="some/model", dtype="float32"), model_digest="model", backend="auto"
    )
    training = TrainSpec(
        **dict(base),
        seed=seed,
        method=Method(peft_type="LORA", options={"target_modules": [name]}),
        train=TrainSettings(steps=20, lr=lr, amp=False),
        data_digest="rows",
    )
    job = {
        "name": name,
        "source": base if kind == "untrained" else training,
        "tokens": TokensRef(folder="tokens", digest="files"),
    }
    predict = PredictSpec(data_digest=test, items_digest=test, generate=GenerateSpec(max_new_tokens=8))
    planned = (
        SearchSpec(**job, rates=(lr, 3 * lr))
        if kind == "search"
        else RunSpec(**job, predict=predict, metric=metric, baseline=kind == "untrained")
    )
    spec = planned.model_copy(update=spec)
    folder = StudyFolder(out).job_named(spec.folder_name)
    folder.reset(spec)
    result = {"started_at": "2026-01-02T03:04:05+00:00", "hardware": "A100"} | result
    if scores == "pending":
        return folder
    if isinstance(scores, str):
        folder.write_result(Result(status=scores, cause=f"It {scores}.", **result))
        return folder
    folder.write_predictions(
        Prediction(
            id=str(item), split="test", output="a", reference="a", score=score, **rows[item] if rows else {}
        )
        for item, score in enumerate(scores)
    )
    folder.write_result(
        Result(status="done", score=sum(scores) / len(scores), test_items=len(scores), steps=20, **result)
    )
    return folder


def store_study(
    out, candidates, *, baseline=None, metric=EXACT, margin=0.03, results=None, test="items", **fields
):
    """`candidates` holds each one's scores by seed, `results` more of `store_run`'s keywords for it, and
    `fields` more of the manifest."""
    shared = {"metric": metric, "test": test}
    planned = [
        PlannedCandidate(
            name=name,
            runs=[
                store_run(out, name, scores, seed=seed, **shared, **(results or {}).get(name, {})).path.name
                for seed, scores in enumerate(seeds)
            ],
        )
        for name, seeds in candidates.items()
    ]
    untrained = store_run(out, "untrained", baseline or "pending", kind="untrained", **shared).path.name
    manifest = Manifest(
        study={},
        metric=metric,
        margin=margin,
        baseline=untrained,
        baselines=[PlannedCandidate(name="untrained", runs=[untrained])],
        candidates=planned,
    )
    StudyFolder(out).write_manifest(manifest.model_copy(update=fields))
    return out
