"""Showing which tokens of a batch are trained."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tuneoff.errors import InputError
from tuneoff.telemetry.values import plain
from tuneoff.toolkit.tensors import shape_of
from tuneoff.toolkit.text import table


def show_masks(batch: Mapping[str, Any], tokenizer: Any, row: int = 0, *, ignore_index: int = -100) -> str:
    """A table of one row's tokens, with each one's id and label and whether it is trained, masked or padding.

    `batch` holds `input_ids`, and may hold `labels` and `attention_mask`, for many rows or just one.
    Padding is told by the attention mask and never by id, since the pad token is often the stop token.
    """
    if "input_ids" not in batch:
        raise InputError(f"The batch has no 'input_ids', only: {', '.join(map(str, batch))}.")
    ids = _row(batch, "input_ids", row)
    labels = _row(batch, "labels", row) if batch.get("labels") is not None else [None] * len(ids)
    # A mask with more dimensions says who attends to whom, not what is padding.
    has_mask = len(shape_of(batch.get("attention_mask"))) in (1, 2)
    attended = _row(batch, "attention_mask", row) if has_mask else [1] * len(ids)
    if not len(ids) == len(labels) == len(attended):
        raise InputError(
            f"Row {row} has {len(ids)} input_ids, {len(labels)} labels and {len(attended)} mask values. "
            "They must be equally long."
        )

    rows = []
    for position, (token, label, real) in enumerate(zip(ids, labels, attended, strict=True)):
        if label not in (None, ignore_index):
            role = "trained" if real else "trained padding"
        else:
            role = "masked" if real else "padding"
        text = repr(tokenizer.decode([token])) if token >= 0 else "-"
        rows.append((position, text, token, "-" if label is None else label, role))
    counts = ", ".join(f"{count} {role}" for role, count in Counter(row[-1] for row in rows).items())
    lines = table([("position", "token", "id", "label", "role"), *rows], "><>><")
    return "\n".join([*lines, f"{len(rows)} tokens: {counts}"])


def _row(batch: Mapping[str, Any], key: str, row: int) -> list[Any]:
    rows = batch[key] if len(shape_of(batch[key])) > 1 else [batch[key]]
    if not -len(rows) <= row < len(rows):
        raise InputError(f"There is no row {row} of {key!r}: the batch has {len(rows)}.")
    return [plain(value) for value in rows[row]]
