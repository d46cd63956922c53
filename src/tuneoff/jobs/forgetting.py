"""The forgetting stage: how much training has raised the loss on general text."""

from tuneoff.files import digest
from tuneoff.jobs.runtime import Runtime
from tuneoff.model.examples import Tokens
from tuneoff.store import Result
from tuneoff.toolkit import device_name


def base_model_loss(text: str, runtime: Runtime) -> float:
    """The loss before training. Runs that would get the same figure share it."""
    source, study, dist = runtime.source, runtime.study, runtime.dist
    numerics = [
        source.model.model_dump(exclude={"name"}),
        runtime.settings.amp,
        source.backend,
        device_name(runtime.monitor.device),
    ]
    key = digest([source.model_digest, text, numerics])[:16]
    loss = dist.broadcast(study.read_bare_loss(key))
    if loss is None:
        loss = runtime.mean_loss(passages(text, runtime), "forgetting", runtime.checked_loss_backend())
        if dist.is_main:
            study.write_bare_loss(key, loss)
    return loss


def measure_forgetting(text: str, loss_before: float, runtime: Runtime) -> Result:
    if runtime.loaded.quirks.rows_interact:  # Its loss sees later tokens.
        return runtime.monitor.end_stage()
    rise = runtime.mean_loss(passages(text, runtime), "forgetting") - loss_before
    return runtime.monitor.end_stage() + Result(forgetting=rise)


def passages(text: str, runtime: Runtime) -> list[Tokens]:
    """The general text that has this digest, cut to the model's context."""
    stored = runtime.study.read_general_text(text)
    return [Tokens.all_trained(ids).tail(runtime.loaded.context_length) for ids in stored]
