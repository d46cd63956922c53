import os
import subprocess
import sys
import threading
from functools import partial
from operator import eq

import pytest

from tuneoff import InputError
from tuneoff.spec import load_study
from tuneoff.spec.objects import NamedFunction
from tuneoff.tasks import get_metric
from tuneoff.tasks.scoring.custom import handed_over, pickles_of
from tuneoff.tasks.scoring.handover import leave_pickles, lending_pickles

CELL = """
import dataclasses, enum, functools, re
import numpy as np
import pandas as pd
import pydantic

STOP = {"the", "a", "an", "of", "to"}
SPACE = re.compile(r"\\s+")
WEIGHTS = np.array([1.0, 2.0])
TABLE = pd.DataFrame({"word": ["x", "y"], "worth": [3, 4]})
UNUSED = 1

class Mode(enum.Enum):
    LAX = 10

class Rubric(pydantic.BaseModel):
    base: int = 1

@functools.cache
def length(text):
    return 1 + length(text[1:]) if text else 0

def words(text):
    return [word for word in SPACE.split(text) if word not in STOP and word not in {"um", "er", "ah"}]

@dataclasses.dataclass
class Bonus:
    size: int = 100

    def __call__(self):
        return self.size * Rubric().base * Mode.LAX.value * int(WEIGHTS[0])

def scaled(factor):
    bonus = Bonus()
    def score(output, reference, extra=5):
        return factor * length("".join(words(output))) + bonus() + extra + TABLE.worth.sum()
    return score

score = scaled(2)
"""
CHANGES = [
    ('"of", "to"', '"of"'),
    (r"\s+", r"\s"),
    ("[1.0, 2.0]", "[1.0, 2.5]"),
    ("[3, 4]", "[3, 5]"),
    ("LAX = 10", "LAX = 11"),
    ("base: int = 1", "base: int = 2"),
    ("1 + length", "2 + length"),
    ('"er"', '"erm"'),
    ("size: int = 100", "size: int = 101"),
    ("self.size *", "self.size +"),
    ("extra=5", "extra=5.0"),
    ("scaled(2)", "scaled(3)"),
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def metric_of(function):
    return get_metric(NamedFunction.of(function))


def run_cell(source):
    exec(source, names := {"__name__": "__main__"})
    return names


def python(source, hash_seed):
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    return subprocess.check_output([sys.executable, "-c", source], env=environment, text=True).strip()


def test_a_new_interpreter_finds_the_same_fingerprint_and_a_worker_the_same_score(tmp_path):
    elsewhere = python(
        f"{CELL}\nfrom tuneoff.spec.objects import NamedFunction\nfrom tuneoff.tasks import get_metric\n"
        "print(get_metric(NamedFunction.of(score)).fingerprint)",
        hash_seed=1,
    )
    metric = metric_of(run_cell("\n\n# Moved down.\n" + CELL.replace("UNUSED = 1", "UNUSED = 2"))["score"])
    assert metric.fingerprint == elsewhere
    with lending_pickles(pickles_of([metric]), tmp_path):
        in_worker = python(
            "from tuneoff.tasks.scoring.custom import handed_over\n"
            f"print(handed_over({metric.name!r}, {elsewhere!r}).judge('the big um cat', '').score)",
            hash_seed=2,
        )
    assert float(in_worker) == metric.judge("the big um cat", "").score == 2 * 6 + 1000 + 5 + 7


def test_every_change_to_what_a_function_uses_changes_its_fingerprint():
    cells = [CELL, *(CELL.replace(old, new) for old, new in CHANGES)]
    assert len({metric_of(run_cell(cell)["score"]).fingerprint for cell in cells}) == len(cells)


def test_a_captured_model_counts_by_its_weights():
    import torch

    def scorer(seed):
        torch.manual_seed(seed)
        model = torch.nn.Linear(2, 1, dtype=torch.bfloat16)
        return lambda output, reference: model.weight.sum().item()

    first, same, other = (metric_of(each).fingerprint for each in [scorer(0), scorer(0), scorer(1)])
    assert first == same != other


def test_scoring_leaves_the_users_own_objects_as_they_were():
    names = run_cell(
        "SEEN, WORTH = [], 1\nclass Judge:\n    def __call__(self, output, reference):\n"
        "        SEEN.append(output)\n        return WORTH\n"
    )
    before = metric_of(names["Judge"]())
    assert (before.judge("a", "b").score, names["SEEN"]) == (1, [])
    assert metric_of(names["Judge"]()).fingerprint == before.fingerprint
    names["WORTH"] = 2
    assert (metric_of(names["Judge"]()).judge("a", "b").score, before.judge("a", "b").score) == (2, 1)


@pytest.mark.parametrize(
    "cell",
    [
        "from worths import worth\nscore = lambda output, reference: worth()",
        "import worths\nscore = lambda output, reference: worths.worth()",
        "def score(output, reference):\n    from worths import worth\n    return worth()",
    ],
)
def test_the_users_modules_count_and_travel_with_the_function(cell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    metrics = []
    for worth in (1, 22):
        (tmp_path / "worths.py").write_text(f"WORTH = {worth}\ndef worth():\n    return WORTH\n")
        metrics.append(metric_of(run_cell(cell)["score"]))
        sys.modules.pop("worths", None)
    (tmp_path / "worths.py").unlink()
    with lending_pickles(pickles_of(metrics), tmp_path):
        assert [handed_over(each.name, each.fingerprint).judge("", "").score for each in metrics] == [1, 22]


def test_callables_get_names_that_tell_them_apart_and_may_take_the_row():
    def within(output, reference, tolerance):
        return abs(float(output) - float(reference)) <= tolerance

    class Judge:
        def __call__(self, output, reference, row):
            return row["worth"]

    given = [lambda o, r: 3, "exact", lambda o, r: 4, partial(within, tolerance=1), Judge(), eq, eq]
    names = load_study(load_study({"model": "m", "data": {"train": "a.csv"}, "metric": given})).metric
    titles = [name.removeprefix("python:") for name in names]
    assert titles == ["lambda", "exact", "lambda-2", "within", "Judge", "eq"]
    assert [get_metric(name).judge("1", "2", {"worth": 5}).score for name in names] == [3, 0, 4, 1, 5, 0]


def test_what_cannot_be_pickled_is_named():
    client = {"lock": threading.Lock()}
    with pytest.raises(InputError, match=r"python:lambda: `client` cannot be pickled"):
        metric_of(lambda output, reference: bool(client))


def test_a_name_alone_loads_no_pickle(tmp_path):
    metric = metric_of(eq)
    with (
        lending_pickles(pickles_of([metric]), tmp_path),
        pytest.raises(InputError, match="Pass that function"),
    ):
        get_metric(metric.name)


def test_a_pickle_is_private_and_outlives_another_study_of_the_same_function(cache, tmp_path):
    metric = metric_of(eq)
    leave_pickles(pickles_of([metric]), tmp_path / "prepared")
    with lending_pickles(pickles_of([metric]), tmp_path / "run"):
        pass
    (file,) = cache.glob("tuneoff/metrics/*/*")
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0
    leave_pickles({}, tmp_path / "prepared")
    with pytest.raises(InputError, match="does not hold"):
        handed_over(metric.name, metric.fingerprint)
