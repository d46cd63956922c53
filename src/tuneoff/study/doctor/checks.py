"""What the doctor checks. Each returns what it saw, and raises if that is wrong."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_hook

from tuneoff.backends.varlen import device_has_varlen
from tuneoff.distributed import SINGLE_PROCESS
from tuneoff.errors import TuneoffError
from tuneoff.exports import export
from tuneoff.jobs.monitor import Monitor
from tuneoff.jobs.resuming import ResumableTrainer
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import apply_method, make_trainer
from tuneoff.model.precision import fastest_type
from tuneoff.store import JobFolder, Progress, StudyFolder
from tuneoff.study.api import run_study
from tuneoff.study.doctor.toy import Toy
from tuneoff.telemetry import Recorder
from tuneoff.toolkit import best_device

_FASTEST = {"dtype": "auto"}
_UNTRAINED = {"steps": 1, "lr": 1e-12}
_LEAST_SHARE_LEARNT = 0.7
_WEIGHTS_TOLERANCE = 1e-3
_STEPS_BEFORE_THE_BREAK = 3
_TOKENS_THAT_FIT = 64


class NotHereError(Exception):
    """This machine has no such path."""


def _whole_study(toy: Toy) -> str:
    train = {"optimizer": "AdamW", "lr": [1e-3, 1e-2], "steps": 12}
    settings = toy.study(model=_FASTEST, train=train, forgetting={"passages": 2, "max_length": 64})
    comparison = run_study(settings, toy.folder / "study", quiet=True)
    for row in (*comparison.baselines, *comparison.candidates):
        if row.status != "done":
            for log in sorted(StudyFolder(toy.folder / "study").path.glob("runs/*/worker.log")):
                if "Traceback" in (text := log.read_text(errors="replace")):
                    print(text)
            raise TuneoffError(f"{row.name} ended as {row.status}: {row.cause}")
    return f"a search, a run and a baseline in worker processes, on {comparison.candidates[0].hardware[0]}"


def _export(toy: Toy, *, merge: bool) -> str:
    if not any(StudyFolder(toy.folder / "study").path.glob("runs/*/weights")):
        raise NotHereError("the whole study left no weights")
    out = toy.folder / ("merged" if merge else "adapter")
    return export(toy.folder / "study", out, candidate="lora", merge=merge).check.describe()


def _learns(toy: Toy, method: str = "lora", amp: str = "auto", **model: str) -> str:
    """Whether training in these types lowers the loss about as far as in float32."""
    start = _loss(toy.run(train=_UNTRAINED))
    exact = _loss(toy.run(candidates=[method]))
    run = toy.run(candidates=[method], model=model, train={"amp": amp})
    fallbacks = run.read_result().fallbacks
    for key in fallbacks.keys() & {"float16", "train", "generate"}:
        raise TuneoffError(f"the run fell back ({key}): {fallbacks[key]}")
    seen = f"the loss fell from {start:.2f} to {_loss(run):.2f}"
    _require(
        start - _loss(run) > _LEAST_SHARE_LEARNT * abs(start - exact),
        f"{seen}, and in float32 to {exact:.2f}",
    )
    return seen


def _half(toy: Toy, dtype: str, method: str) -> str:
    device = best_device()
    if dtype == "bfloat16" and device.type != "cpu" and fastest_type(device) != dtype:
        raise NotHereError("the device has no bfloat16")
    return _learns(toy, method, amp=dtype, dtype="float32" if method == "full" else dtype)


def _quantized(toy: Toy, dtype: str) -> str:
    if not find_spec("bitsandbytes"):
        raise NotHereError("bitsandbytes is not installed")
    return _learns(toy, dtype=dtype)


def _packed_attention(toy: Toy) -> str:
    return f"{_same_weights(toy.run(backend='fast'), toy.run(backend='reference'))} of the reference backend"


def _generation(toy: Toy) -> str:
    fast, reference = (toy.run(backend=name).read_predictions() for name in ("fast", "reference"))
    same = sum(one.output == other.output for one, other in zip(fast, reference, strict=True))
    seen = f"{same} of {len(fast)} outputs are those of transformers' generate"
    _require(same == len(fast), f"only {seen}")
    return seen


def _speedup(toy: Toy, name: str) -> str:
    """A run records a speed-up that fails the start-up check against the reference."""
    device = best_device()
    if name == "varlen" and not device_has_varlen(device):
        raise NotHereError("it needs an NVIDIA GPU from Ampere on")
    if device.type != "cuda":
        raise NotHereError("it needs an NVIDIA GPU")
    fallbacks = toy.run(model=_FASTEST, backend="fast").read_result().fallbacks
    _require(name not in fallbacks, fallbacks.get(name, ""))
    return "agrees with the reference backend"


def _resume(toy: Toy) -> str:
    train = {"optimizer_options": {"momentum": 0.9}, "lr": 0.05}  # So that the optimizer has a state to lose.
    folder = toy.prepare("resumed", train=train)
    with Recorder(toy.folder / "unfinished.jsonl") as recorder:
        monitor = Monitor(folder, recorder, SINGLE_PROCESS, best_device())
        apply_method(runtime := Runtime(folder.read_spec(), monitor))
        trainer = ResumableTrainer(make_trainer(runtime, runtime.training), folder.checkpoints(), monitor)
        trainer.train(_STEPS_BEFORE_THE_BREAK, lambda _: Progress(phase="train"))
        trainer.save()
    resumed = toy.run("resumed", train=train)
    _require(resumed.read_result().resumed_from_step == _STEPS_BEFORE_THE_BREAK, "the run started over")
    return f"{_same_weights(resumed, toy.run(train=train))} of an unbroken run"


def _memory_retry(toy: Toy) -> str:
    def overfill(module: Any, _: Any, output: Any) -> None:
        """Ask the device for far too much, so that the error is its own."""
        in_a_step = isinstance(module, torch.nn.Embedding) and module.training
        if in_a_step and output.shape[:-1].numel() > _TOKENS_THAT_FIT:
            torch.empty(1 << 50, dtype=torch.uint8, device=output.device)

    with register_module_forward_hook(overfill):
        tight = toy.run("tight")
    _require(bool(tight.read_result().retries), "no step was cut into smaller passes")
    return f"in smaller passes, {_same_weights(tight, toy.run())} of whole steps"


def _loss(run: JobFolder) -> float:
    loss = run.read_result().validation_loss
    assert loss is not None, "a finished run has one"
    return loss


def _same_weights(run: JobFolder, expected: JobFolder) -> str:
    ours, theirs = (load_file(each.weights / "adapter_model.safetensors") for each in (run, expected))
    error = max(float((ours[name] - weight).norm() / weight.norm()) for name, weight in theirs.items())
    _require(error <= _WEIGHTS_TOLERANCE, f"the trained weights differ by {error:.2%}")
    return f"the weights are within {error:.0e} of those" if error else "the weights are those"


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise TuneoffError(otherwise)


CHECKS: dict[str, Callable[[Toy], str]] = {
    "whole study": _whole_study,
    "float32": _learns,
    "bfloat16": partial(_half, dtype="bfloat16", method="lora"),
    "bfloat16, full": partial(_half, dtype="bfloat16", method="full"),
    "float16": partial(_half, dtype="float16", method="lora"),
    "float16, full": partial(_half, dtype="float16", method="full"),
    "int8": partial(_quantized, dtype="int8"),
    "int4": partial(_quantized, dtype="int4"),
    "packed attention": _packed_attention,
    "variable-length attention": partial(_speedup, name="varlen"),
    "fused norms": partial(_speedup, name="fused_norms"),
    "generation": _generation,
    "checkpoint and resume": _resume,
    "memory retry": _memory_retry,
    "export": partial(_export, merge=False),
    "merged export": partial(_export, merge=True),
}
