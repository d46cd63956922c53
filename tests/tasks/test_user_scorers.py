import hashlib
import importlib
import os
import sys

import pytest

from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.tasks import get_metric

RETURN = "def score(a, b): return VALUE"
ON_PATH = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n"
# In each, the first file is the scorer and the last one sets the score.
PROJECTS = {
    "direct": {"s.py": f"from helper import VALUE\n{RETURN}", "helper.py": ""},
    "indirect": {"s.py": f"from a import VALUE\n{RETURN}", "a.py": "from b import *", "b.py": "import a"},
    "in a function": {"s.py": "def score(a, b):\n import helper\n return helper.VALUE", "helper.py": ""},
    "re-exported": {"s.py": "from helper import score", "helper.py": RETURN},
    "from a package": {
        "s.py": "def score(a, b):\n from kit import deep\n return deep.VALUE",
        "kit/__init__.py": "",
        "kit/deep/__init__.py": "from ..last import VALUE",
        "kit/last.py": "",
    },
    "from a namespace": {"s.py": f"from kit.deep.last import VALUE\n{RETURN}", "kit/deep/last.py": ""},
    "inside a package": {
        "kit/s.py": f"from .a import VALUE\n{RETURN}",
        "kit/__init__.py": "",
        "kit/a.py": "from kit.b import VALUE",
        "kit/b.py": "",
    },
    "by import_module": {
        "s.py": "import importlib\ndef score(a, b): return importlib.import_module('helper').VALUE",
        "helper.py": "",
    },
    "by a computed name": {"s.py": f"VALUE = __import__('hel' + 'per').VALUE\n{RETURN}", "helper.py": ""},
    "from an added folder": {"s.py": f"{ON_PATH}from helper import VALUE\n{RETURN}", "lib/helper.py": ""},
    "later from an added folder": {
        "s.py": f"{ON_PATH}def score(a, b):\n import helper\n return helper.VALUE",
        "lib/helper.py": "",
    },
}


def write_project(folder, files, value):
    """Returns the scorer's name. All files get one time, as after edits within a second."""
    *_, last = files
    for name, source in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source + f"\nVALUE = {value}" * (name == last))
        os.utime(path, (1e9, 1e9))
    return f"{folder / next(iter(files))}:score"


def score(metric):
    return metric.judge("a", "b").score


@pytest.mark.parametrize("kind", PROJECTS)
def test_a_scorer_runs_the_modules_that_its_fingerprint_covers(kind, tmp_path):
    files, path = PROJECTS[kind], list(sys.path)
    first = get_metric(write_project(tmp_path / "one", files, 1))
    copy = get_metric(write_project(tmp_path / "copy", files, 1))
    edited = get_metric(write_project(tmp_path / "one", files, 2))
    other = get_metric(write_project(tmp_path / "other", files, 3))
    assert [score(each) for each in (first, edited, other, copy, first)] == [1, 2, 3, 1, 1]
    assert first.fingerprint == copy.fingerprint
    assert len({first.fingerprint, edited.fingerprint, other.fingerprint}) == 3
    assert set(first.files) == {tmp_path / "one" / name for name in files}
    assert sys.path == path


def test_a_module_that_the_program_has_imported_is_read_again_and_left_alone(tmp_path, monkeypatch):
    files = {"own_scorer.py": f"from own_helper import VALUE\n{RETURN}", "own_helper.py": ""}
    write_project(tmp_path, files, 1)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    imported = importlib.import_module("own_scorer")
    before = get_metric("own_scorer:score")
    write_project(tmp_path, files, 2)
    after = get_metric("own_scorer:score")
    elsewhere = get_metric(write_project(tmp_path / "elsewhere", files, 3))
    assert [score(before), score(after), score(elsewhere)] == [1, 2, 3]
    assert before.fingerprint != after.fingerprint
    assert sys.modules.pop("own_scorer") is imported
    assert sys.modules.pop("own_helper").VALUE == 1


def test_installed_modules_and_unused_files_are_no_part_of_a_fingerprint(write):
    source = "import os.path, numpy, tuneoff.tasks\ndef score(a, b):\n import absent\n"
    write("unused.py", "")
    write("numpy.py", "raise RuntimeError")
    path = write("s.py", source)
    metric = get_metric(f"{path}:score")
    assert metric.fingerprint == digest([[hashlib.sha256(source.encode()).hexdigest()], "score"])
    assert metric.files == (path,)
    assert get_metric("operator:eq").files == get_metric("exact").files == ()


def test_a_module_that_no_fingerprint_could_cover_is_refused(tmp_path):
    files = {"s.py": "import kit\ndef score(a, b): return __import__('kit.' + a)", "kit/a.py": ""}
    with pytest.raises(InputError, match=r"kit\.a is imported by a computed name"):
        score(get_metric(write_project(tmp_path, files, 1)))
