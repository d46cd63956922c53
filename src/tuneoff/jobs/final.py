"""The runs that are compared: the untrained baseline, and a candidate trained to the end with one seed."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuneoff.files import replacing, size_bytes
from tuneoff.jobs.course import Course, apply_method, start_training
from tuneoff.jobs.run import Run
from tuneoff.model import sharding
from tuneoff.store import Checkpoint, Progress
from tuneoff.train.trainer import DivergedError


def run_baseline(run: Run) -> None:
    run.load()
    _test(run)


def run_final(run: Run, resumed: Checkpoint | None, counters: Callable[[], dict[str, Any]]) -> None:
    run.load()
    spec = run.spec
    bare_loss = run.bare_loss()  # Before any wrapping: some methods change the base weights for good.
    apply_method(run, spec.lr)
    course = Course(run, start_training(run, spec), run.folder.checkpoints(), counters)
    if resumed:
        course.restore(course.checkpoints, resumed.step)

    with course.saving_when_interrupted():
        for step in spec.validation_steps:
            if step >= course.training.step:
                course.train(step, lambda done: Progress(phase="train", done=done, total=spec.steps))
                run.findings |= run.validate()
        course.save()  # What follows can take as long as the training did.
    del course  # The optimizer's memory is better spent on generating.

    with run.phase("save"):
        run.findings["checkpoint_bytes"] = save_weights(run, run.folder.weights)
    if bare_loss is not None and not run.loaded.quirks.rows_interact:
        run.findings["forgetting"] = run.general_loss(run.loss_path) - bare_loss
    _test(run)


def save_weights(run: Run, folder: Path) -> int:
    """Returns the size of the saved files."""
    model = run.loaded.model
    state = sharding.whole_state_dict(model) if run.dist.size > 1 else None
    if run.dist.is_main:
        with replacing(folder) as scratch:
            model.save_pretrained(scratch, state_dict=state)
    return run.dist.broadcast(size_bytes(folder) if run.dist.is_main else 0)


def _test(run: Run) -> None:
    score = run.examine("test", "test")
    if not math.isfinite(score):
        raise DivergedError("The test loss is not finite.")
    run.findings |= {"score": score, "test_items": len(run.predictions["test"])}
    if run.dist.is_main:
        run.folder.write_predictions(row for rows in run.predictions.values() for row in rows)
