import runpy
from pathlib import Path

import pytest

from tuneoff.spec import Study
from tuneoff.spec.section import Section

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def generated():
    return runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()


@pytest.mark.parametrize("name", ["study.schema.json", "docs/study.md", "docs/commands.md"])
def test_a_generated_file_says_what_the_code_does(generated, name):
    path = ROOT / name
    assert path.read_text(encoding="utf-8") == generated[path], "Run `python docs/generate.py`."


def test_every_key_of_a_study_has_a_row(generated):
    modules = ("tuneoff.spec.study", "tuneoff.spec.data")
    sections = [kind for kind in Section.__subclasses__() if kind.__module__ in modules]
    assert Study in sections
    for section in sections:
        for key, field in section.model_fields.items():
            row = f"| `{key}` |", f"| {' '.join(field.description.split())} |"
            lines = generated[ROOT / "docs/study.md"].splitlines()
            assert any(line.startswith(row[0]) and line.endswith(row[1]) for line in lines), key
