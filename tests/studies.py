"""A small task that a tiny random model can learn, and ways to run studies on it."""

import csv
import random
from pathlib import Path

from safetensors.torch import load_file

from tuneoff import tasks
from tuneoff.jobs.execute import execute
from tuneoff.spec import load_study
from tuneoff.spec.section import merge
from tuneoff.store import JobFolder, Store, StudyFolder
from tuneoff.study.planning import make_plan

COLOURS = {"sky": "blue", "leaf": "green", "rose": "red"}
_FILLERS = ["the", "what", "is", "it", "one", "two", "three", "of", "colour"]


def write_colours(path, rows=60):
    """Rows of unequal length whose label follows from their last word."""
    draw = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for number in range(rows):
            thing = list(COLOURS)[number % 3]
            words = [*draw.choices(_FILLERS, k=draw.randint(0, 5)), str(number), thing]
            writer.writerow([" ".join(words), COLOURS[thing]])
    return path


def study(model, data, /, **overrides):
    settings = {
        "model": {"name": str(model), "dtype": "float32"},
        "data": {"train": str(data), "prompt": "Question: {text}\nAnswer:", "target": " {label}"},
        "train": {"steps": 3, "batch_size": 4, "lr": 1e-3},
        "generate": {"max_new_tokens": 4},
        "forgetting": False,
        "candidates": ["lora"],
        "baselines": ["untrained"],
        "seeds": 1,
    }
    return merge(settings, overrides)


def plan(settings, out, *overrides):
    loaded = load_study(settings, overrides)
    return make_plan(loaded, tasks.load_task(loaded.data), StudyFolder(out))


def refusal(settings, out):
    """Why planning refuses the study's candidates."""
    return " ".join(problem.message for problem in plan(settings, out).problems if problem.level == "error")


def prepared_run(settings, out, seed=0, search=False):
    """The folder of the first candidate's run or search, holding its spec."""
    planned = plan(settings, out, f"seeds=[{seed}]")
    assert planned.candidates, planned.problems
    candidate = planned.candidates[0]
    return Store(StudyFolder(out)).prepare(candidate.search if search else candidate.runs()[0])


def run_here(settings, out, seed=0):
    """Carry out the first candidate's run in this process, which spares a worker's start-up."""
    folder = prepared_run(settings, out, seed)
    return folder, execute(folder)


def saved_weights(folder):
    (path,) = folder.weights.glob("*.safetensors")
    return load_file(path)


def same_weights(one, other):
    ours, theirs = saved_weights(one), saved_weights(other)
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def final_runs(comparison):
    """Of a Comparison or of its JSON."""
    document = comparison if isinstance(comparison, dict) else comparison.to_dict()
    return [JobFolder(Path(run)) for candidate in document["candidates"] for run in candidate["runs"]]
