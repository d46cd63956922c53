"""Read the token files of format 1, where `SPLIT.COLUMN.bin` holds the values of every row end to end."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tuneoff.files import digest

if TYPE_CHECKING:
    from tuneoff.tasks.tokens.files import Tokenized


def read_split(folder: Path, split: str) -> pa.Table:
    def column(name: str, dtype: str = "<i8") -> Any:
        return np.fromfile(folder / f"{split}.{name}.bin", dtype)

    def rows(name: str, dtype: str, lengths: str) -> Any:
        return pa.LargeListArray.from_arrays(np.cumsum(np.r_[0, column(lengths)]), column(name, dtype))

    def texts(name: str) -> list[str]:
        return [np.array(row.values).tobytes().decode() for row in rows(f"{name}s", "u1", f"{name}_bytes")]

    ids = texts("id")
    return pa.table(
        {"id": ids, "reference": texts("reference"), "alternatives": [[]] * len(ids)}
        | {"tokens": rows("tokens", "<i4", "lengths"), "trained": rows("trained", "?", "lengths")}
        | {name: column(f"{name}s") for name in ("prompt_length", "uncut_length", "target_length")}
    )


def digest_of(tokens: "Tokenized") -> str:
    """The digest that these tokens had in format 1, by which a study that lost its `data` knows them."""
    files: dict[str, str] = {}
    for name, split in tokens.splits.items():
        rows = range(len(split))
        columns = {"tokens": b"".join(split.tokens(row).astype("<i4").tobytes() for row in rows)}
        columns["trained"] = b"".join(split.trained(row).tobytes() for row in rows)
        for column, texts in (("id", split.ids), ("reference", split.references)):
            columns[f"{column}s"] = "".join(texts).encode()
            columns[f"{column}_bytes"] = np.array([len(text.encode()) for text in texts], "<i8").tobytes()
        for column in ("lengths", "prompt_lengths", "uncut_lengths", "target_lengths"):
            columns[column] = getattr(split, column).tobytes()
        files |= {f"{name}.{key}.bin": hashlib.sha256(data).hexdigest() for key, data in columns.items()}
    facts = {"stop_token_ids": tokens.stop_token_ids, "default_max_new_tokens": tokens.default_max_new_tokens}
    return digest([{"version": 1} | facts, files])
