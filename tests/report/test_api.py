import shlex
import shutil
import subprocess
import sys

import pytest
from compare.stored import right, store_study
from report.showcase import write_log

from tuneoff import InputError, compare_runs
from tuneoff.report import save_report, write_report


@pytest.fixture
def stored(tmp_path):
    costs = {"big": {"peak_memory_bytes": 3 << 30}, "small": {"peak_memory_bytes": 1 << 30}}
    candidates = {"big": [right(36, of=40)] * 2, "small": [right(8, of=40)] * 2}
    return store_study(tmp_path / "my study", candidates, results=costs)


@pytest.mark.parametrize(
    ("name", "start"), [("r.html", "<!doctype html>"), ("new/R.MD", "# 2 candidates"), ("r.csv", '"name",')]
)
def test_the_extension_chooses_the_format(stored, tmp_path, name, start):
    assert write_report(stored, out=tmp_path / name).read_text().lstrip().startswith(start)


def test_a_saved_comparison_gives_the_same_file_as_its_folder(stored, tmp_path):
    saved = save_report(compare_runs(stored), tmp_path / "a.html")
    assert saved.read_bytes() == write_report(stored, out=tmp_path / "b.html").read_bytes()


def test_a_limit_changes_the_pick_and_is_in_the_command_that_makes_the_report_again(stored, tmp_path):
    text = write_report(stored, out=tmp_path / "r.md", margin=0.1, max_memory="2GiB").read_text()
    assert "| small (pick) |" in text
    assert "big cannot be the pick: memory 3.0 GiB over 2.0 GiB." in text
    [command] = [line for line in text.splitlines() if line.startswith("tuneoff report")]
    flags = f"--margin 0.1 --prefer memory --max-memory {2 << 30} -o report.html"
    assert shlex.split(command) == ["tuneoff", "report", "my study", *flags.split()]


@pytest.mark.parametrize(
    ("out", "cure"),
    [("r.pdf", "End the name in .html"), (".", "is a folder"), ("my study/study.json/r.md", "Cannot write")],
)
def test_an_output_that_will_not_do_is_refused_with_the_cure(stored, tmp_path, out, cure):
    with pytest.raises(InputError, match=cure):
        write_report(stored, out=tmp_path / out)


def test_a_report_never_replaces_its_own_input(tmp_path):
    log = write_log(tmp_path / "log.csv", [1.0])
    with pytest.raises(InputError, match="one of the inputs"):
        write_report(log, out=log)


def test_a_missing_input_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        write_report(tmp_path / "absent.jsonl", out=tmp_path / "r.html")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["r.html", "r.md", "r.csv"])
def test_a_study_in_which_nothing_finished_still_has_a_report(tmp_path, name):
    stored = store_study(tmp_path / "s", {"a": ["diverged"], "b": ["pending"], "c": []})
    assert "It diverged." in write_report(stored, out=tmp_path / name).read_text()


def test_damaged_runs_cost_only_their_own_parts(stored, tmp_path):
    next(stored.glob("runs/big*")).joinpath("metrics.jsonl").write_text('{"_kind": "header"}\n[]\n')
    shutil.rmtree(next(stored.glob("runs/small*")))
    text = write_report(stored, out=tmp_path / "r.md").read_text()
    assert "| big (pick) | 0.900 |" in text
    assert "| small (" in text


def test_writing_a_report_loads_neither_torch_nor_plotly(stored, tmp_path):
    program = (
        "import sys; from tuneoff.report import write_report; write_report(sys.argv[1], out=sys.argv[2]);"
        "print({'torch', 'transformers', 'plotly.graph_objects'} & sys.modules.keys())"
    )
    ended = subprocess.run([sys.executable, "-c", program, stored, tmp_path / "r.html"], capture_output=True)
    assert ended.stdout.strip() == b"set()", ended.stderr
