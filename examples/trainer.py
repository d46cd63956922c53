"""The same log from a transformers Trainer, in one line. Needs no download.

python examples/trainer.py [FOLDER]
"""

import sys
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

from tuneoff.telemetry import read_log
from tuneoff.toolkit.trainer import MonitorCallback

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "trainer")
set_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
)
counting = [list(range(start, start + 12)) for start in range(48)]
examples = [{"input_ids": ids, "labels": ids} for ids in counting]

Trainer(
    model=LlamaForCausalLM(config),
    args=TrainingArguments(
        folder,
        max_steps=40,
        learning_rate=3e-3,
        eval_strategy="steps",
        eval_steps=20,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=examples[::2],
    eval_dataset=examples[1::2],
    callbacks=[MonitorCallback(folder / "metrics.jsonl", sinks=["console"])],
).train()

summary = read_log(folder / "metrics.jsonl").summary
print(f"{summary.tokens:,} tokens in {summary.train.seconds:.2f} s of steps.")
print(f"Evaluation took another {summary.phases['evaluate'].seconds:.2f} s.")
