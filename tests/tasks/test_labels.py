import pytest

from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task, tokenize
from tuneoff.tasks.tokens.labels import label_tokens

import tiny


@pytest.mark.parametrize("loss_on", ["target", "all"])
def test_labels_are_the_distinct_whole_targets_with_their_stop_token(tmp_path, loss_on):
    labels = ["red", "blue", "red sky", "one two three " * 5 + "yes"] * 10
    rows = [f"{'what is it ' * (number % 7)}{number},{label}\n" for number, label in enumerate(labels)]
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(rows))
    task = load_task(DataSettings(train=str(tmp_path / "rows.csv"), prompt="{text}:", target=" {label}"))
    tokenizer = tiny.tokenizer()
    split = tokenize(task, tokenizer, tmp_path / "tokens", loss_on=loss_on, max_length=12).splits["train"]
    whole = [tuple(tokenizer.encode(f" {label}<eos>")) for label in ("red", "blue", "red sky")]
    assert label_tokens(split) == tuple(sorted(whole))
