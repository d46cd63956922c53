"""Whole studies with this checkout and with a release, through the command line.

    python -m benchmarks.release [WORK ...] [--revision 43988f9] [--rounds N]

The two take turns, each in a new folder. Exits with 1 if a target is missed, or if a candidate's mean score
lies below the release's interval.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.study import instructed_study
from benchmarks.works import MODEL, data_folder, intents, spread, wall_seconds
from tuneoff.store import JobFolder

ROOT = Path(__file__).parent.parent
PASSAGES = 25
QUESTIONS = ["What is the problem?", "What do the authors propose?", "What is it tested on?", "Does it work?"]


@dataclass(frozen=True)
class Work:
    title: str
    study: Callable[[Path], dict]
    speed: float
    rounds: int = 3
    only_generation: bool = False


def tuned(_folder):
    train = {"steps": 24, "batch_size": 8, "lr": "auto"}
    data = intents("clinc-banking")
    return {"model": MODEL, "data": data, "train": train, "candidates": ["lora", "ia3"], "seeds": 3}


def passages(folder):
    """Abstracts with four questions each. Only the time counts, so a title stands for every answer."""
    files = {}
    for split in ("train", "validation", "test"):
        with (data_folder("scitldr") / f"{split}.jsonl").open() as lines:
            papers = list(map(json.loads, islice(lines, PASSAGES if split == "test" else 1)))
        rows = [
            {"passage": " ".join(paper["source"]), "question": question, "answer": paper["title"]}
            for question in QUESTIONS
            for paper in papers
        ]
        files[split] = folder / f"{split}.jsonl"
        files[split].write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {
        "model": MODEL,
        "data": files | {"prompt": "{passage}\nQuestion: {question}\nAnswer:", "target": " {answer}"},
        "metric": "f1",
        "train": {"steps": 1, "batch_size": 1, "lr": 1e-4},
        "generate": {"max_new_tokens": 8, "stop": ["\n"]},
        "candidates": ["lora"],
        "seeds": 1,
        "forgetting": False,
    }


WORKS = {
    "tuned": Work("A tuned study of short examples", tuned, 1.5),
    "passages": Work("Short answers to four questions on each passage", passages, 2, only_generation=True),
    "instructed": Work("A study behind a shared instruction", lambda _: instructed_study(30), 1.3, rounds=1),
}


def run(work, source):
    """The seconds, and each candidate's score. The first release has only the untrained baseline."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        baselines = {"baselines": ["untrained"]} if (source / "tuneoff/sources").is_dir() else {}
        (folder / "study.json").write_text(json.dumps(work.study(folder) | baselines, default=str))
        command = [sys.executable, "-m", "tuneoff", "run", "study.json", "--out", "out", "--json"]
        started = time.perf_counter()
        printed = subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(source)})
        seconds, candidates = time.perf_counter() - started, json.loads(printed)["candidates"]
        print(f"{source}: {seconds:.0f} s, of which {phases(folder / 'out')}", file=sys.stderr)
    scores = {candidate["name"]: candidate["score"] for candidate in candidates}
    return candidates[0]["test_seconds"] if work.only_generation else seconds, scores


def phases(out):
    """Where a study's time went. A search's steps are in no phase, so searches count as a whole."""
    seconds = Counter()
    for job in map(JobFolder, (out / "runs").iterdir()):
        if "-search-" in job.path.name:
            seconds["searches"] += wall_seconds(job)
        else:
            seconds.update({name: phase.seconds or 0 for name, phase in job.read_result().phases.items()})
    return ", ".join(f"{name} {total:.1f}" for name, total in seconds.most_common())


def judge(work, released, rounds):
    """Print a row of the table, and return whether all is well."""
    ours, theirs = [], []
    for _ in range(rounds or work.rounds):
        (seconds, scores), (their_seconds, their_scores) = run(work, ROOT / "src"), run(work, released)
        ours.append(seconds)
        theirs.append(their_seconds)
    speed = [old / new for new, old in zip(ours, theirs, strict=True)]
    as_good = all(scores[name]["mean"] >= old["low"] for name, old in their_scores.items())
    well = median(speed) >= work.speed and as_good
    cells = [
        work.title,
        spread(ours, ".0f"),
        spread(theirs, ".0f"),
        spread(speed, ".2f"),
        f"{work.speed}: {'met' if well else 'MISSED'}",
        ", ".join(
            f"{name} {scores[name]['mean']:.3f} ({old['mean']:.3f})" for name, old in their_scores.items()
        ),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(WORKS), metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--revision", default="43988f9")
    parser.add_argument("--rounds", type=int, help="by default three, and one of the longest work")
    arguments = parser.parse_args()
    print(
        "| Work | Seconds | The release's | Speed-up | Target | Scores (the release's) |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", arguments.revision, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        verdicts = [judge(WORKS[name], Path(released, "src"), arguments.rounds) for name in arguments.works]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
