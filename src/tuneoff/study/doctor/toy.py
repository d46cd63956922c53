"""A tiny random Llama and a task for it, from which whole runs are made in a second and with no download."""

import csv
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from tuneoff.errors import TuneoffError
from tuneoff.jobs.execute import execute
from tuneoff.spec import load_study
from tuneoff.spec.section import merge
from tuneoff.store import JobFolder, Store, StudyFolder
from tuneoff.study.planning import make_plan
from tuneoff.tasks import load_task

_ROWS = 60
_ANSWERS = {"sky": "blue", "leaf": "green", "rose": "red"}
_SHAPE = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    # With the usual small weights attention is nearly uniform, and a fault in it would barely show.
    "initializer_range": 0.1,
}


def byte_tokenizer() -> Any:
    """One token for each byte, and `<eos>` as id 0."""
    symbols = ["<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<eos>")


class Toy:
    """Makes studies and runs under one folder. Keyword arguments override the settings of its study."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def study(self, **overrides: Any) -> dict[str, Any]:
        settings = {
            "model": {"name": str(self._model), "dtype": "float32"},
            "data": {"train": str(self._rows), "prompt": "The colour of {thing} is", "target": " {colour}"},
            # Adam would blow the rounding in a gradient near zero up to a whole step.
            "train": {"steps": 8, "batch_size": 4, "optimizer": "SGD", "lr": 0.3},
            "generate": {"max_new_tokens": 8, "batch_size": 4},
            "forgetting": False,
            "candidates": ["lora"],
            "baselines": ["untrained"],
            "seeds": 1,
        }
        return merge(settings, overrides)

    def prepare(self, place: str = "runs", **overrides: Any) -> JobFolder:
        """The folder of the first candidate's run. Runs of the same settings and `place` share one."""
        study, folder = load_study(self.study(**overrides)), StudyFolder(self.folder / place)
        plan = make_plan(study, load_task(study.data), folder)
        if not plan.candidates:
            raise TuneoffError(" ".join(each.message for each in plan.problems if each.level == "error"))
        store, spec = Store(folder), plan.candidates[0].run
        return store.folder(spec) if store.folder(spec).exists() else store.prepare(spec)

    def run(self, place: str = "runs", **overrides: Any) -> JobFolder:
        """Carry the run out in this process, unless that is done. Raises if it does not finish."""
        run = self.prepare(place, **overrides)
        result = execute(run)
        if result.status == "canceled" and not result.bad_input:
            raise KeyboardInterrupt
        if result.status != "done":
            raise TuneoffError(f"the run ended as {result.status}: {result.cause}")
        return run

    @cached_property
    def _model(self) -> Path:
        folder, tokenizer = self.folder / "model", byte_tokenizer()
        torch.manual_seed(0)
        config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, bos_token_id=None, **_SHAPE)
        LlamaForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    @cached_property
    def _rows(self) -> Path:
        path, things = self.folder / "colours.csv", list(_ANSWERS.items())
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["thing", "colour"])
            for number in range(_ROWS):
                thing, colour = things[number % len(things)]
                writer.writerow([f"{number} {'big ' * (number % 4)}{thing}", colour])
        return path
