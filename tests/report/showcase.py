"""Invented studies and logs with everything that a report can show, written through the real store."""

import csv
import itertools
import json
import math
import random
import re

from compare.stored import EXACT, right, store_run, store_study

from tuneoff import run_study
from tuneoff.spec import Classical, Seen
from tuneoff.store import Manifest, PlannedCandidate, Prediction, Search, StudyFolder, Trial
from tuneoff.telemetry import Recorder

HOSTILE = '</script><img src=x onerror="window.hacked=1"><a href="#x">%{x}</a>|[a](b) *c* &amp;'
_LABELS = ("card_arrival", "lost_card", "exchange_rate", "top_up_failed", "pending_transfer")


def page_data(path):
    """What a page's script is given."""
    text = path.read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', text)[1])


def write_log(path, losses, *, step_seconds=0.5, validation=None, **options):
    """One row a step. `validation` holds what to log after which steps, in a phase of 3 s."""
    now = [0.0]
    with Recorder(path, log_interval=1, clock=lambda: now[0], device="cpu", **options) as recorder:
        for step, loss in enumerate(losses, 1):
            now[0] += step_seconds
            recorder.step(loss=loss, samples=8, tokens=100, lr=1e-3)
            if step in (validation or {}):
                with recorder.phase("validate"):
                    now[0] += 3
                    recorder.log(**validation[step])
    return path


def answered(out, name, answers, **settings):
    """A finished run. Each answer is a score, or the fields of its prediction."""
    rows = [answer if isinstance(answer, dict) else {"score": answer} for answer in answers]
    folder = store_run(out, name, [row["score"] for row in rows], **settings)
    folder.write_predictions(
        Prediction(**{"id": str(item), "split": "test", "output": f"{name} {item}", "reference": "r"} | row)
        for item, row in enumerate(rows)
    )
    return folder


def searched(out, name, trials, lr, *, at_edge=False):
    """The folder name of a search. Each trial is a learning rate, a step and a loss."""
    found = [Trial(lr=rate, step=step, validation_loss=loss) for rate, step, loss in trials]
    search = Search(trials=found, lr=lr, at_edge=at_edge)
    return store_run(out, name, [0.0], kind="search", search=search).path.name


def showcase(out, last_name="prompt"):
    """Four candidates with three seeds, of which `lora` wins, and one that ran out of memory."""
    plans = {"lora": (0.9, 1e-3), "full": (0.8, 1e-4), "ia3": (0.68, 1e-2), last_name: (0.4, 1e-1)}
    candidates = []
    for place, (name, (skill, lr)) in enumerate(plans.items()):
        runs = [_showcase_run(out, name, skill, place, seed).path.name for seed in range(3)]
        rates = [lr * 10 ** (power / 2) for power in range(-2, 1 if name == last_name else 3)]
        trials = [(rate, 10, 2 - 2 * skill + math.log10(rate / lr) ** 2) for rate in rates[:4]]
        trials += [(rate, 10, None) for rate in rates[4:]] + [(lr, 20, 1 - skill)]
        search = searched(out, name, trials, lr, at_edge=name == last_name)
        candidates.append(PlannedCandidate(name=name, runs=runs, search=search))
    candidates.append(PlannedCandidate(name="huge", runs=[store_run(out, "huge", "out_of_memory").path.name]))
    baseline = answered(out, "untrained", _answers(0.08, random.Random(9), "?"), kind="untrained")
    manifest = Manifest(
        study={"model": {"name": "some/model"}, "seeds": [0, 1, 2]},
        metric=EXACT,
        margin=0.03,
        baseline=baseline.path.name,
        candidates=candidates,
        warnings=["2 test rows also occur in train."],
        command=["run", "my study.yaml", "--out", "out"],
    )
    StudyFolder(out).write_manifest(manifest)
    return out


def raced(out, tfidf=0.55):
    """Two methods on three amounts of data. Three are dropped after three seeds, and one after four."""
    plans = {
        ("lora", 3200): [0.80, 0.83, 0.78, 0.81, 0.80, 0.81, 0.80],
        ("ia3", 3200): [0.81, 0.80, 0.80, 0.79, 0.81, 0.80, 0.80],
        ("lora", 800): [0.72, 0.79, 0.69, 0.73],
        ("ia3", 800): [0.58, 0.57, 0.59],
        ("lora", 200): [0.45, 0.47, 0.44],
        ("ia3", 200): [0.31, 0.30, 0.33],
    }
    written, candidates = [], []
    for (method, rows), shares in plans.items():
        name, seen = f"{method}-train{rows}", Seen(rows=rows, examples=3 * rows, digest=str(rows))
        costs = {"peak_memory_bytes": (1400 if method == "lora" else 1100) << 20, "train_seconds": rows / 8}
        runs = [
            store_run(out, name, right(round(1000 * share), of=1000), seed=seed, spec={"seen": seen}, **costs)
            for seed, share in enumerate(shares)
        ]
        written.append({"name": name, "method": method, "data": {"limit": {"train": rows}}})
        candidates.append(PlannedCandidate(name=name, runs=[run.path.name for run in runs]))
    baselines = []
    for name, share in (("untrained", 0.0), ("majority", 0.02), ("tfidf", tfidf)):
        source = {} if name == "untrained" else {"source": Classical(classical=name, data_digest="rows")}
        run = store_run(out, name, right(round(1000 * share), of=1000), kind="untrained", spec=source)
        baselines.append(PlannedCandidate(name=name, runs=[run.path.name]))
    manifest = Manifest(
        study={"candidates": written},
        metric=EXACT,
        margin=0.03,
        max_seeds=10,
        baseline=baselines[0].runs[0],
        baselines=baselines,
        candidates=candidates,
    )
    StudyFolder(out).write_manifest(manifest)
    return out


def of_outputs(folder, references, outputs, *, train=(), rows=None, data=None, **study):
    """Run a real study of files of outputs. `train` holds texts with targets, and `rows` more test fields."""
    folder.mkdir(exist_ok=True)

    def write(name, records):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
        return str(folder / name)

    test = [
        {"text": f"question {at}", "label": label, **(rows[at] if rows else {})}
        for at, label in enumerate(references)
    ]
    data = {"test": write("test.csv", test), "prompt": "{text}", "target": "{label}", **(data or {})}
    if train:
        learnt = [test[0] | {"text": text, "label": label} for text, label in train]
        data |= {"train": write("train.csv", learnt), "validation": data["test"]}
    candidates = [
        {"name": name, "outputs": write(f"{at}.csv", [{"output": text} for text in texts])}
        for at, (name, texts) in enumerate(outputs.items())
    ]
    run_study({"data": data, "candidates": candidates, **study}, folder / "out", quiet=True)
    return folder / "out"


def crowd(out, count):
    """Candidates with long names and one seed each. The last has the best score."""
    names = [f"lora/llama-3.2-3B-target-mlp-rank{rank}" for rank in range(count)]
    costs = {name: {"peak_memory_bytes": (2000 + rank * 37 % 900) << 20} for rank, name in enumerate(names)}
    return store_study(out, {name: [right(rank, of=80)] for rank, name in enumerate(names)}, results=costs)


def _showcase_run(out, name, skill, place, seed):
    draw = random.Random(10 * place + seed)
    seconds = {"train": (40, 95, 33, 45)[place], "load": 4, "validate": 6, "test": 12 + 9 * place}
    folder = answered(
        out,
        name,
        _answers(skill, draw, name),
        seed=seed,
        train_seconds=seconds["train"],
        total_seconds=sum(seconds.values()) + 2,
        phases={phase: {"seconds": spent} for phase, spent in seconds.items()},
        peak_memory_bytes=(1400, 3300, 1150, 1500)[place] << 20,
        checkpoint_bytes=(9000, 520_000, 150, 50)[place] << 10,
        trainable_parameters=(2_400_000, 135_000_000, 38_000, 12_000)[place],
        forgetting=(0.06, 0.31, -0.01, 0.12)[place],
        fallbacks={"train": "virtual tokens cannot be packed"} if place == 3 else {},
    )
    losses = [1 - skill + 4 * math.exp(-step * skill / 4) * draw.uniform(0.8, 1.2) for step in range(20)]
    validation = {step: {"validation_loss": 1.1 * losses[step - 1]} for step in (5, 10, 15, 20)}
    write_log(folder.metrics, losses, step_seconds=seconds["train"] / 20, validation=validation)
    return folder


def _answers(skill, draw, ramble):
    for item, label in zip(range(200), itertools.cycle(_LABELS)):
        if item * 37 % 200 / 200 + draw.gauss(0, 0.05) + 0.3 * (item % 23 == len(ramble)) < skill:
            yield {"score": 1.0, "output": label, "reference": label}
        elif item % 7 == 0:
            yield {"score": 0.0, "output": f"I think {ramble} is", "reference": label, "cut_off": True}
        elif item % 11 == 0:
            yield {"score": 0.0, "output": "", "reference": label, "parsed": False}
        else:
            yield {"score": 0.0, "output": _LABELS[(item + 1) % 5], "reference": label}
