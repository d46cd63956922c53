import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.toolkit import show_masks

import tiny

TOKENIZER = tiny.tokenizer()
A, NEWLINE = TOKENIZER.encode("a\n")


def roles(text):
    return [line.split("  ")[-1] for line in text.splitlines()[1:-1]]


def test_a_stop_token_is_told_from_padding_with_the_same_id():
    batch = {
        "input_ids": torch.tensor([[A] * 4, [A, NEWLINE, 0, 0]]),
        "labels": torch.tensor([[A] * 4, [-100, NEWLINE, 0, -100]]),
        "attention_mask": torch.tensor([[1] * 4, [1, 1, 1, 0]]),
    }
    text = show_masks(batch, TOKENIZER, row=1)
    assert roles(text) == ["masked", "trained", "trained", "padding"]
    assert text.splitlines()[2].split() == ["1", r"'\n'", str(NEWLINE), str(NEWLINE), "trained"]
    assert text.endswith("4 tokens: 1 masked, 2 trained, 1 padding")


def test_padding_that_has_a_label_stands_out():
    example = {"input_ids": [0, A], "labels": [0, A], "attention_mask": [0, 1]}
    assert roles(show_masks(example, TOKENIZER)) == ["trained padding", "trained"]


def test_ragged_rows_without_labels_or_a_mask_are_shown():
    assert roles(show_masks({"input_ids": [[A], [A, A]]}, TOKENIZER, row=-1)) == ["masked", "masked"]


@pytest.mark.parametrize(
    ("batch", "row", "message"),
    [
        ({"text": ["a"]}, 0, "no 'input_ids'"),
        ({"input_ids": [[A]]}, 1, "no row 1"),
        ({"input_ids": [[A, A]], "labels": [[A]]}, 0, "equally long"),
    ],
)
def test_a_bad_batch_gets_a_short_message(batch, row, message):
    with pytest.raises(InputError, match=message):
        show_masks(batch, TOKENIZER, row)
