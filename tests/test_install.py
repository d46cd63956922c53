"""tuneoff as pip installs it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHORT = [
    "train.steps=2",
    "train.lr=1e-3",
    "seeds=1",
    "candidates=[lora]",
    "data.limit={validation: 4, test: 4}",
]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments, "--no-deps"], check=True)


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(tmp_path, source):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    given = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    pip("install", given, "--target", tmp_path / "site")
    overrides = [word for each in SHORT for word in ("--set", each)]
    ended = subprocess.run(
        [sys.executable, tmp_path / "site/bin/tuneoff", "demo", "--json", *overrides],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        check=True,
    )
    assert json.loads(ended.stdout)["verdict"]["pick"] == "lora"
    assert str(ROOT) not in (tmp_path / "tuneoff-demo/study.json").read_text()
    assert (tmp_path / "tuneoff-demo/report.html").exists()
