"""One measurement, in a process of its own: python -m benchmarks.speed.measure WORK CONTENDER FOLDER"""

import json
import os
import sys
from itertools import islice
from pathlib import Path

# Before TRL loads: nothing here may leave the machine.
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

import torch

from benchmarks.speed import ours, rivals
from benchmarks.speed.table import WORKS
from tuneoff.model.examples import Tokens, step_order
from tuneoff.store import JobFolder, StudyFolder
from tuneoff.tasks import Tokenized


def steps_of(spec, split):
    """A run meets its longest step sooner or later, so that one goes first, untimed, to set the peak.

    The timed steps are spread evenly over the lengths of one bucket.
    """
    settings = spec.train
    order = step_order(split.lengths, settings.batch_size, spec.seed, settings.bucket_factor)
    bucket = sorted(islice(order, settings.bucket_factor), key=lambda step: split.lengths[step].sum())
    timed = [bucket[(2 * part + 1) * len(bucket) // (2 * spec.steps)] for part in range(spec.steps)]
    return [step.tolist() for step in (bucket[-1], *timed)]


def measure(work, contender, folder, overrides):
    if contender == "prepare":
        return ours.prepare(work, folder, overrides)
    run = JobFolder(folder / "runs" / ("reference" if contender == "reference" else "fast"))
    job = run.read_spec()
    spec = job.source
    data = Tokenized.load(StudyFolder(folder).data(job.tokens.folder))
    if work.generate:
        prompts = [data.splits["test"].prompt(index) for index in range(len(data.splits["test"]))]
        if contender == "ties":
            return rivals.ties(spec, folder, prompts)
        settings, stop_ids = job.predict.generate, data.stop_token_ids
        if contender == "ctranslate2":
            return rivals.ctranslate2(spec, settings, folder, prompts, stop_ids)
        if contender.startswith("generate-"):
            settings = settings.model_copy(update={"batch_size": int(contender.removeprefix("generate-"))})
            return rivals.generate(spec, settings, folder / "adapter", prompts, stop_ids)
        return ours.generate(run, folder / "adapter", prompts)
    steps = steps_of(spec, data.splits["train"])
    if contender in ("ours", "reference"):
        return ours.train(run, steps)
    batches = [[Tokens.of(data.splits["train"], index) for index in step] for step in steps]
    if contender == "plain":
        return rivals.plain_loop(spec, batches)
    options = {
        "padding_free": "padding-free" in contender,
        "activation_checkpointing": "checkpoint" in contender,
    }
    return rivals.trl(spec, batches, folder, **options)


if __name__ == "__main__":
    torch.backends.cuda.enable_cudnn_sdp(False)  # As our worker does, for every contender.
    name, contender, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3], sys.argv[1])
    found = measure(WORKS[name], contender, folder, sys.argv[4:])
    (folder / f"{contender}.json").write_text(json.dumps(found))
