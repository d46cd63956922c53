"""Write a commented study for a data file."""

import json
import os
import re
from pathlib import Path

from tuneoff.errors import InputError
from tuneoff.files import write_text
from tuneoff.report import printable
from tuneoff.spec import ModelSettings
from tuneoff.spec.data import HUB_PREFIX
from tuneoff.tasks import BUILT_IN_METRICS, Proposal, propose
from tuneoff.tasks.formats import PLAIN_TEXT

_MOST_HELD_OUT_ROWS = {"validation": 500, "test": 2000}


def draft_study(
    data: Path,
    model: str,
    path: Path,
    *,
    prompt: str | None = None,
    target: str | None = None,
    overwrite: bool = False,
) -> Proposal:
    """Write a study to `path` that runs as it stands, and return what was found in the data."""
    if path.exists() and data.exists() and path.samefile(data):
        raise InputError(f"{path} is the data itself. Name another file with -o.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Name another file with -o, or pass --force to replace it.")
    proposal = propose(data, prompt, target)
    chat_lines = [] if proposal.format == PLAIN_TEXT else _chat_lines(model, proposal.prompt or "")
    folder = path.absolute().parent
    model = _from(folder, Path(model)) if Path(model).is_dir() else model
    roles = ", ".join(f"{name} ({role})" for name, role in proposal.roles.items())
    lines = [
        *_comment(f"{data.name}: {proposal.rows:,} rows, with {roles}."),
        "# Audit this study with `tuneoff check`, then start it with `tuneoff run`.",
        f"model: {_quoted(model)}",
        "",
        *_data_lines(proposal, data, folder),
        *chat_lines,
        "",
        *_comment(f"Chosen because {proposal.metric_reason.rstrip('.')}."),
        f"# The choices: {', '.join(BUILT_IN_METRICS)},",
        "# or your own as file.py:function. Of a list such as [macro-f1, exact], the first decides.",
        f"metric: {proposal.metric}",
        "",
        "train:",
        "  # epochs: 3      # Or `steps`. Without either, the length follows the size of the data.",
        "  batch_size: 8",
        "  lr: auto         # Search for each candidate's own learning rate. Or a number, or a list.",
        "",
        "candidates:        # `tuneoff methods` lists them all.",
        "  - lora",
        "  - ia3",
        "  - full",
        "  # - {name: lora-r64, method: lora, options: {r: 64}}",
        "",
        "baselines: auto    # Those of untrained, few-shot, majority and tfidf that suit. Or false.",
        "seeds: auto        # Three each, then more until the verdict is decided. Or a count.",
        "margin: 0.03       # A difference in score that does not matter to you.",
    ]
    write_text(path, "\n".join(lines) + "\n")
    return proposal


def _data_lines(proposal: Proposal, data: Path, folder: Path) -> list[str]:
    lines = ["data:", f"  train: {_quoted(_from(folder, data))}"]
    for split, file in (("validation", proposal.validation), ("test", proposal.test)):
        held_out = f"  # {split}: FILE   # Without a file, this split is held out from train."
        lines.append(f"  {split}: {_quoted(_from(folder, file))}" if file else held_out)
    if proposal.prompt is None or proposal.target is None:
        lines.append(
            f"  # The format is recognised ({proposal.format}), so it needs no `prompt` or `target`."
        )
    else:
        lines += [
            "  # {column} stands for a row's value. The model is given the prompt and learns the target.",
            f"  prompt: {_quoted(proposal.prompt)}",
            f"  target: {_quoted(proposal.target)}",
        ]
    if proposal.references:
        lines.append(
            f"  references: {_quoted(proposal.references)}   # Any of these answers counts as right."
        )
    if proposal.group:
        lines.append(f"  group: {_quoted(proposal.group)}   # Rows that share this value stay in one split.")
    limits = ", ".join(f"{split}: {rows}" for split, rows in _MOST_HELD_OUT_ROWS.items())
    return [*lines, f"  limit: {{{limits}}}   # At most this many rows, as a fixed random sample."]


def _chat_lines(model: str, prompt: str) -> list[str]:
    """Turn `chat` on for a model with a chat template, unless the prompt spells its special tokens itself."""
    from tuneoff.model import load_tokenizer

    try:
        tokenizer = load_tokenizer(ModelSettings(name=model))
    except InputError:  # A study may be drafted far from its model. `check` will name the cause.
        return ["  # chat: true     # The model could not be read. Set this if it has a chat template."]
    if not tokenizer.chat_template or any(token in prompt for token in tokenizer.all_special_tokens):
        return []
    return ["  chat: true       # Prompts and targets go through the model's chat template."]


def _from(folder: Path, path: Path) -> str:
    """Relative where the file lies below the study, so that the two can move together."""
    if path.as_posix().startswith(HUB_PREFIX):
        return path.as_posix()
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its name, and with it the file's format)
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _quoted(text: str) -> str:
    """JSON's quoting is YAML's too, except for the characters that YAML wants escaped as well."""
    quoted = json.dumps(text, ensure_ascii=False)
    return re.sub(
        "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match.group()):04x}", quoted
    )


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in printable(text).splitlines()]
