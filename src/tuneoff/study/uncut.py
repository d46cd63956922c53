"""Outputs that end with their line follow from stored ones that ran on, without the model or its weights."""

from tuneoff.spec import RunSpec
from tuneoff.store import Store
from tuneoff.tasks.endings import cut_output


def cut_stored_outputs(spec: RunSpec, store: Store) -> None:
    """Fill a run's folder from a finished run that differs only in lacking `one_line`, if there is one."""
    generate = spec.predict.generate
    predict = spec.predict.model_copy(update={"generate": generate.model_copy(update={"one_line": False})})
    uncut = spec.model_copy(update={"predict": predict})
    folder, other = store.folder(spec), store.folder(uncut)
    if other == folder or other.missing_stages(uncut) or not (result := other.read_stage(uncut, "predict")):
        return
    if spec.training:
        folder.copy_training(other)
    rows = []
    for row in other.read_predictions():
        output = cut_output(row.output or "", generate)
        rows.append(
            row.model_copy(update={"output": output, "cut_off": row.cut_off and output == row.output})
        )
    folder.write_predictions(rows)
    folder.write_stage(spec, "predict", result)
