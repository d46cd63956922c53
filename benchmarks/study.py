"""A whole study of work C, against a script of the same protocol with TRL and `generate`.

    python -m benchmarks.study [--steps 30]

Ours is `tuneoff run` from start to end: a search of five rates, three seeds and the untrained model. The
script trains every rate to the end and validates it, then trains and tests the same seeds, and tests the
untrained model. One of its runs is timed, and its parts are multiplied. Exits with 1 below the target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from benchmarks.speed.table import WORKS
from benchmarks.works import wall_seconds
from tuneoff.store import JobFolder, StudyFolder

TARGET = 7
RATES = 5
SEEDS = 3


def instructed_study(steps):
    train = {"steps": steps, "batch_size": 16, "lr": "auto", "bucket_factor": 50}
    return WORKS["C"].study("auto") | {"train": train, "seeds": SEEDS, "generate": WORKS["E"].generate}


def ours(steps, folder):
    study = instructed_study(steps) | {"baselines": ["untrained"]}
    (folder / "study.json").write_text(json.dumps(study, default=str))
    command = [
        sys.executable,
        "-m",
        "tuneoff",
        "run",
        folder / "study.json",
        "--out",
        folder / "out",
        "--json",
    ]
    started = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - started, json.loads(printed)["candidates"][0]


def one_scripted_run(run, search):
    """The same steps, schedule and prompts as this final run of ours, and the search's largest sample."""
    seconds = {}

    @contextmanager
    def timed(part):
        started = time.perf_counter()
        yield
        seconds[part] = time.perf_counter() - started

    with timed("imports"):
        import trl.trainer.sft_trainer  # noqa: F401

        from benchmarks.speed import rivals
    from tuneoff.jobs.search import bracket_of, sample_size
    from tuneoff.model.examples import Tokens, step_order
    from tuneoff.tasks import Tokenized

    job = run.read_spec()
    spec = job.source
    data = Tokenized.load(StudyFolder.around(run).data(job.tokens.folder))
    train, validation, test = (data.splits[name] for name in ("train", "validation", "test"))
    order = step_order(train.lengths, spec.train.batch_size, spec.seed, spec.train.bucket_factor)
    steps = list(islice(order, spec.steps))
    rows = min(sample_size(search, bracket_of(search).rungs[-1]), len(validation))
    sample = [Tokens.of(validation, index) for index in range(rows)]
    with timed("train"):
        batches = [[Tokens.of(train, index) for index in step] for step in steps]
        schedule = {"lr_scheduler_type": spec.train.schedule, "warmup_steps": spec.train.warmup}
        trainer = rivals.sft_trainer(spec, batches, run.path, per_device_eval_batch_size=16, **schedule)
        trainer.train()
    with timed("validate"):
        trainer.evaluate(rivals.as_dataset(sorted(sample, key=len)))
    with timed("test"):
        model, prompts = trainer.model.merge_and_unload().eval(), list(map(test.prompt, range(len(test))))
        outputs = rivals.answers(model, job.predict.generate, prompts, data.stop_token_ids)
    texts = trainer.processing_class.batch_decode(outputs, skip_special_tokens=True)
    right = [
        text.strip() == reference.strip() for text, reference in zip(texts, test.references, strict=True)
    ]
    return seconds, sum(right) / len(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, candidate = ours(steps, Path(scratch))
        run = JobFolder(Path(candidate["runs"][0]))
        tried = len({trial["lr"] for trial in candidate["search"]["trials"]})
        print(f"tuneoff: {seconds:.0f} s on {candidate['hardware'][0]}, with {tried} rates tried.")
        for each in sorted(run.path.parent.iterdir()):
            print(f"  {each.name}: {wall_seconds(JobFolder(each)):.0f} s")
        print(f"Its first seed scored {run.read_result().score:.3f} at {candidate['lr']:g}.", flush=True)
        search = JobFolder(next(run.path.parent.glob("*-search-*"))).read_spec()
        parts, score = fresh.submit(one_scripted_run, run, search).result()
    counts = {"imports": 1, "train": RATES + SEEDS, "validate": RATES, "test": SEEDS + 1}
    scripted = sum(count * parts[part] for part, count in counts.items())
    terms = " + ".join(f"{count} x {parts[part]:.0f} s ({part})" for part, count in counts.items())
    print(f"The script: {terms} = {scripted:.0f} s. That seed scored {score:.3f}.")
    met = scripted / seconds >= TARGET
    print(f"{scripted / seconds:.2f}x. Target {TARGET}x: {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
