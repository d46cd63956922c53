"""Find the tokens that a model never learnt, from a few rows of its checkpoint."""

import json
import logging
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import torch
from huggingface_hub import HfFileSystem, try_to_load_from_cache

from tuneoff.spec import ModelSettings
from tuneoff.tasks.tokens import Vocabulary

_MARKUP = re.compile(r"<.+>|\[.+\]")
_NUMBERED = re.compile(r"\d")
_SAMPLE_ROWS = 16
_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_SAME_ROW = 0.05
"""The distance, as a share of an ordinary row's length, within which two rows cannot be told apart."""


def read_vocabulary(settings: ModelSettings, skeleton: Any, tokenizer: Any) -> Vocabulary:
    """A token is untrained if its row of the output layer is zero, or the same as another token's.

    Tokens that training never met get the same updates, and so end up alike.
    """
    size = skeleton.get_input_embeddings().num_embeddings
    added = {at: token.content for at, token in tokenizer.added_tokens_decoder.items() if at < size}
    markup = [at for at in sorted(added) if _MARKUP.fullmatch(added[at])]
    # Thousands may be reserved, as <unused7> is. A few of them do, to compare with.
    used = f"{tokenizer.chat_template}{tokenizer.eos_token}"
    numbered = [at for at in markup if _NUMBERED.search(added[at]) and added[at] not in used]
    tokens = sorted({*markup} - {*numbered[:-_SAMPLE_ROWS]})
    ordinary = range(size // 8, min(size, size // 8 + _SAMPLE_ROWS))
    ids = sorted({*tokens, *ordinary, size - 1})
    try:
        rows = dict(zip(ids, _output_rows(settings, skeleton, size, ids), strict=True))
    except Exception as error:  # Loading the weights says what is wrong with them, and better.
        logging.getLogger(__name__).debug("The output layer of %s was not read: %r", settings.name, error)
        return Vocabulary(size, is_unread=True)
    near = _SAME_ROW * torch.stack([rows[at] for at in ordinary]).norm(dim=1).median()
    others = torch.stack([*rows.values(), torch.zeros_like(rows[ids[0]])])
    return Vocabulary(size, tuple(at for at in tokens if ((others - rows[at]).norm(dim=1) < near).sum() > 1))


def _output_rows(settings: ModelSettings, skeleton: Any, size: int, ids: list[int]) -> Iterator[torch.Tensor]:
    """Rows of the output layer, or of the embedding where the checkpoint ties the two."""
    names = {module: name.rpartition(".")[2] for name, module in skeleton.named_modules()}
    for layer in (skeleton.get_output_embeddings(), skeleton.get_input_embeddings()):
        suffix = f".{names[layer]}.weight"
        for shard in _shards_with(settings, suffix):
            with _open(settings, shard) as file:
                header_size = int.from_bytes(file.read(8), "little")
                for name, entry in json.loads(file.read(header_size)).items():
                    if f".{name}".endswith(suffix) and entry["shape"][0] == size:
                        yield from _read_rows(file, 8 + header_size, entry, ids)
                        return


def _read_rows(
    file: IO[bytes], data_start: int, entry: dict[str, Any], ids: list[int]
) -> Iterator[torch.Tensor]:
    """Rows of one tensor of a safetensors file, with one read for each run of neighbours."""
    dtype, width = _DTYPES[entry["dtype"]], entry["shape"][1]
    for _, run in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]):
        first, *rest = (at for _, at in run)
        file.seek(data_start + entry["data_offsets"][0] + first * width * dtype.itemsize)
        data = bytearray(file.read((1 + len(rest)) * width * dtype.itemsize))
        yield from torch.frombuffer(data, dtype=dtype).view(-1, width).float()


def _shards_with(settings: ModelSettings, suffix: str) -> list[str]:
    if _local(settings, "model.safetensors"):
        return ["model.safetensors"]
    try:
        with _open(settings, "model.safetensors.index.json") as file:
            shards = json.load(file)["weight_map"]
    except FileNotFoundError:
        return ["model.safetensors"]
    return sorted({shard for name, shard in shards.items() if f".{name}".endswith(suffix)})


def _open(settings: ModelSettings, name: str) -> IO[bytes]:
    """Open a file of the model. One that is only on the Hub is read in ranges, and not downloaded."""
    if path := _local(settings, name):
        return path.open("rb")
    if Path(settings.name).is_dir():
        raise FileNotFoundError(name)
    remote: IO[bytes] = HfFileSystem().open(
        f"{settings.name}/{name}", revision=settings.revision, cache_type="none"
    )
    return remote


def _local(settings: ModelSettings, name: str) -> Path | None:
    folder = Path(settings.name)
    found = (
        folder / name
        if folder.is_dir()
        else try_to_load_from_cache(settings.name, name, revision=settings.revision)
    )
    return Path(found) if isinstance(found, str | Path) and Path(found).is_file() else None
