"""The predict stage of a source without a model. It runs in the study's own process."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from tuneoff.sources.endpoint import ask_endpoint
from tuneoff.sources.replies import Reply, UnansweredError
from tuneoff.spec import Classical, Endpoint, RunSpec
from tuneoff.store import JobFolder, Prediction, Result, StudyFolder
from tuneoff.tasks import Task
from tuneoff.tasks.endings import cut_output


def answer(
    spec: RunSpec,
    task: Task,
    folder: JobFolder,
    advance: Callable[[int, int], None],
    outputs: Sequence[str] | None = None,
) -> Result:
    """Store an unscored prediction for each test example. A file's `outputs` come from `read_outputs`."""
    test = task.splits["test"]
    started = Result(started_at=datetime.now(UTC).isoformat(timespec="seconds"))
    advance(0, len(test))
    if isinstance(spec.source, Endpoint):
        try:
            replies, costs = ask_endpoint(spec, task, StudyFolder.around(folder), advance)
        except UnansweredError as error:
            return started + Result(status="failed" if error.is_lasting else "canceled", cause=str(error))
    elif isinstance(spec.source, Classical):
        replies, costs = _fit_and_predict(spec.source, task)
    else:
        assert outputs is not None, "planning reads a file of outputs"
        replies, costs = [Reply(text=text) for text in outputs], Result()

    rows = []
    for example, reply in zip(test, replies, strict=True):
        output = cut_output(reply.text, spec.predict.generate)
        rows.append(
            Prediction(
                id=example.id,
                split="test",
                output=output,
                reference=example.reference,
                alternatives=example.alternatives,
                cut_off=reply.cut_off and output == reply.text,
            )
        )
    folder.clear_scores()
    folder.write_predictions(rows)
    advance(len(test), len(test))
    return started + costs + Result(test_items=len(rows))


def _fit_and_predict(source: Classical, task: Task) -> tuple[list[Reply], Result]:
    from tuneoff.sources import classical  # scikit-learn takes a second to import.

    fit = {"majority": classical.fit_majority, "tfidf": classical.fit_tfidf}[source.classical]
    started = time.perf_counter()
    predict = fit(task)
    fitted = time.perf_counter()
    outputs = predict(task.splits["test"])
    costs = Result(train_seconds=fitted - started, test_seconds=time.perf_counter() - fitted)
    return [Reply(text=text) for text in outputs], costs
