"""What llama.cpp needs beside the converted model, to stop and to choose as the study did."""

import shlex
from pathlib import Path

from tuneoff.exports.record import Usage
from tuneoff.files import write_text

_GRAMMAR = "labels.gbnf"
_BACKSLASHES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def write_grammar(folder: Path, usage: Usage) -> None:
    """Write the grammar of the labels, if the model was held to them."""
    if usage.labels:
        write_text(folder / _GRAMMAR, f"root ::= {' | '.join(map(quoted, usage.labels))}\n")


def llama_server_command(usage: Usage) -> str:
    """The command that serves `model.gguf` with what the converter does not carry over."""
    words = ["llama-server", "--model", "model.gguf", "--predict", str(usage.max_new_tokens)]
    # The converter takes the tokenizer's one end of text, which need not be the token that was trained.
    for kind, token in zip(("eot", "eom"), usage.stop_token_ids, strict=False):
        words += ["--override-kv", f"tokenizer.ggml.{kind}_token_id=int:{token}"]
    for stop in usage.stop_strings:
        words += ["--reverse-prompt", stop.translate(_BACKSLASHES)]
    return shlex.join(words + ["--grammar-file", _GRAMMAR] * bool(usage.labels))


def quoted(text: str) -> str:
    """A string literal that Go and GBNF both read, with no quote inside that could end a Modelfile's."""
    escaped = text.translate(_BACKSLASHES)
    return '"' + "".join(c if c.isprintable() and c != '"' else f"\\U{ord(c):08x}" for c in escaped) + '"'
