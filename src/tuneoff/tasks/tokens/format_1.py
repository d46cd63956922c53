"""Read the token files of format 1, where `SPLIT.COLUMN.bin` holds the values of every row end to end."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa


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
