"""A Recorder in a loop of your own: a tiny model learns to count. Needs no download.

python examples/plain_loop.py [FOLDER]
"""

import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tuneoff import toolkit
from tuneoff.telemetry import Recorder, read_metrics

STEPS = 60
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "plain-loop")
device = toolkit.best_device()
toolkit.seed_everything(0)

config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
)
model = LlamaForCausalLM(config).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)


def new_batch(size):
    rows = [range(start, start + 8 + start % 8) for start in torch.randint(48, [size]).tolist()]
    batch = {
        "input_ids": toolkit.pad_sequences(rows),
        "attention_mask": toolkit.pad_sequences([1] * len(row) for row in rows),
        "labels": toolkit.pad_sequences(rows, padding_value=-100),
    }
    return toolkit.to_tensors(batch, device=device)


with Recorder(
    folder / "metrics.jsonl",
    sinks=["console"],
    total_steps=STEPS,
    flops_per_token=toolkit.flops_per_token(model, sequence_length=15),
    peak_flops=toolkit.measure_peak_flops(device, model.dtype, seconds=0.2),
) as rec:
    for step in range(1, STEPS + 1):
        batch = new_batch(8)
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        rec.step(
            loss=loss,
            samples=8,
            tokens=batch["attention_mask"].sum(),
            trained_tokens=(batch["labels"][:, 1:] != -100).sum(),
            computed_tokens=batch["input_ids"].numel(),
            lr=optimizer.param_groups[0]["lr"],
        )
        if step % 30 == 0:
            with rec.phase("validate"), torch.no_grad():
                rec.log(validation_loss=model(**new_batch(64)).loss)

rows, summary = read_metrics(folder / "metrics.jsonl"), rec.summary()
print(f"Loss went from {rows[0]['loss']:.2f} to {rows[-1]['loss']:.2f} in {summary.train.seconds:.2f} s.")
