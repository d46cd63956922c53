"""A run, from its base model to its predictions. A stage that the folder holds already is not done again."""

import math
from collections.abc import Iterator, Sequence

from tuneoff.jobs.forgetting import base_model_loss, measure_forgetting
from tuneoff.jobs.monitor import Monitor
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import train
from tuneoff.spec import RunSpec, Stage
from tuneoff.spec.sources import Adapter
from tuneoff.store import Result
from tuneoff.train.trainer import DivergedError


def run_stages(spec: RunSpec, stages: Sequence[Stage], monitor: Monitor) -> Iterator[tuple[Stage, Result]]:
    """Carry out these stages, and yield each one's result as it ends."""
    runtime = Runtime(spec, monitor)
    # Before any method is applied, since some change the base weights for good.
    text = spec.general_text if "forgetting" in stages else None
    loss_before = base_model_loss(text, runtime) if text else 0.0

    size = Result()
    if "train" in stages:
        yield "train", train(runtime)
    elif spec.training:
        runtime.load_weights(monitor.folder.weights)
    elif isinstance(runtime.source, Adapter):
        size = runtime.load_adapter(runtime.source)
    if text:
        yield "forgetting", measure_forgetting(text, loss_before, runtime)
    if "predict" in stages:
        yield "predict", predict(runtime) + size


def predict(runtime: Runtime) -> Result:
    """The predict stage: store an output, or a loss, for each test example."""
    monitor, rows = runtime.monitor, runtime.predict("test", phase="test")
    if not all(math.isfinite(row.score or 0) for row in rows):
        raise DivergedError("The test loss is not finite.")
    if monitor.dist.is_main:
        monitor.folder.clear_scores()
        monitor.folder.write_predictions(rows)
    costs = monitor.end_stage("generate" if runtime.decoding else "train")
    return costs + Result(test_items=len(rows), test_seconds=costs.phases["test"].seconds)
