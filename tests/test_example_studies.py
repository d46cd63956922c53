import json
from pathlib import Path

import pytest

from tuneoff import check_study
from tuneoff.spec import load_study

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS = {
    "classification": lambda at: {"text": f"message {at}", "category": f"intent_{at % 3}"},
    "chat": lambda at: {
        "messages": [{"role": "user", "content": f"Say {at}."}, {"role": "assistant", "content": f"{at}"}]
    },
    "gsm8k": lambda at: {"question": f"What is {at} + 1?", "answer": f"Add one.\n#### {at + 1}"},
    "metamathqa": lambda at: {"query": f"What is {at} + 1?", "response": f"The answer is: {at + 1}"},
}


@pytest.mark.parametrize("name", ROWS)
def test_an_example_passes_the_audit_on_rows_with_its_columns(name, llama, tmp_path):
    study = load_study(EXAMPLES / f"{name}.yaml").model_dump(exclude_unset=True)
    for number, split in enumerate(("train", "validation", "test")):
        if split in study["data"]:
            path = tmp_path / f"{split}.jsonl"
            path.write_text("".join(json.dumps(ROWS[name](100 * number + at)) + "\n" for at in range(30)))
            study["data"][split] = path
    audit = check_study(study | {"model": llama, "forgetting": False})
    assert [problem.message for problem in audit.problems if problem.level == "error"] == []
    assert [row.valid for row in audit.candidates] == [True] * len(study["candidates"])
