"""Training and generation on a random model of Llama-3.2-3B's shape, beside a plain loop and `generate`.

    python -m benchmarks.gpu.speed FOLDER ROUNDS

The contenders take turns, and each loads the model anew. Exits with 1 if one fails, or if the losses differ.
"""

import csv
import dataclasses
import json
import string
import sys
import time
import traceback
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.speed import ours, rivals
from tuneoff.backends import GenerationRequest
from tuneoff.backends.drafts import Drafter
from tuneoff.model.examples import Tokens
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.store import StudyFolder
from tuneoff.study.doctor.toy import Toy, byte_tokenizer
from tuneoff.tasks import Tokenized
from tuneoff.telemetry.peaks import data_sheet_peak
from tuneoff.toolkit import best_device, device_name, free_memory, measure_peak_flops, pad_sequences

DEVICE = best_device()
REHEARSAL = DEVICE.type == "cpu"
LLAMA_3B = {
    "vocab_size": 128_256,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
}
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
# The lengths are about those of GSM8K's questions and worked answers.
PROMPT_TOKENS, EXAMPLE_TOKENS, MEDIAN_OUTPUT_TOKENS, MOST_OUTPUT_TOKENS = (40, 120), (128, 368), 90, 256
ROWS, BATCH_SIZE = 400, 32
STEPS, PROMPTS = (3, 20) if REHEARSAL else (9, 200)
LOSS_TOLERANCE = 0.02
OUT_OF_MEMORY = "out of memory"


class NoDrafts(Drafter):
    """A random model soon repeats itself, which would flatter speculative decoding."""

    def draft(self):
        return []


def write_model(folder):
    shape = TINY if REHEARSAL else LLAMA_3B
    config = LlamaConfig(**shape, tie_word_embeddings=True, bos_token_id=None, eos_token_id=0)
    torch.manual_seed(0)
    with DEVICE:
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)


def write_rows(path):
    """Random letters, of which each is one token."""
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["question", "answer"])
        for _ in range(ROWS):
            text = "".join(random.choice(list(string.ascii_letters), random.integers(*EXAMPLE_TOKENS)))
            cut = random.integers(*PROMPT_TOKENS)
            writer.writerow([text[:cut], text[cut:]])


def prepare(folder, method="lora", **train):
    same_as_the_plain_loop = {"optimizer": "AdamW", "lr": 1e-4, "schedule": "constant", "warmup": 0}
    return Toy(folder).prepare(
        model={"name": str(folder / "llama"), "dtype": "auto"},
        data={"train": str(folder / "rows.csv"), "prompt": "{question}", "target": "{answer}"},
        train={"steps": STEPS, "batch_size": BATCH_SIZE, "loss_on": "all"} | same_as_the_plain_loop | train,
        generate={"batch_size": 50},
        candidates=[method],
        metric="exact",
    )


def steps_of(run):
    return np.arange(STEPS * run.read_spec().source.train.batch_size).reshape(STEPS, -1).tolist()


def our_training(run):
    return ours.train(run, steps_of(run))


def plain_training(run):
    spec = run.read_spec()
    split = Tokenized.load(StudyFolder.around(run).data(spec.tokens.folder)).splits["train"]
    batches = [[Tokens.of(split, index) for index in step] for step in steps_of(run)]
    return rivals.plain_loop(spec.source, batches, micro_batch_size=16)


def requests():
    """A random model has no end to its answers, so each request gets a length of its own."""
    random = np.random.default_rng(1)
    limits = random.lognormal(np.log(MEDIAN_OUTPUT_TOKENS), 0.45, PROMPTS).clip(1, MOST_OUTPUT_TOKENS)
    return [
        GenerationRequest(random.integers(1, 257, random.integers(*PROMPT_TOKENS)), int(limit))
        for limit in limits
    ]


def our_generation(folder):
    with ours.set_up(folder) as run:
        path = dataclasses.replace(run.generation_backend.path, drafter=NoDrafts)
        with run.evaluating("test"):
            started = time.perf_counter()
            tokens = sum(len(new) for _, new in path.generate(requests(), lambda _: False))
            seconds = time.perf_counter() - started
        fallbacks = run.monitor.end_stage("generate").fallbacks
    return {"seconds": seconds, "tokens": tokens, "fallbacks": fallbacks}


@torch.inference_mode()
def plain_generation(folder):
    """On the bare model, which is as fast as a merged one. A batch ends with its longest answer."""
    spec, asked = folder.read_spec(), sorted(requests(), key=lambda request: len(request.prompt))
    model, size = rivals.bare_model(spec.source), spec.predict.generate.batch_size

    def generate(batch, limit):
        ids, mask = (
            pad_sequences([part(request.prompt) for request in batch], padding_side="left").to(DEVICE)
            for part in (np.asarray, np.ones_like)
        )
        options = {"max_new_tokens": limit, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
        return model.generate(input_ids=ids, attention_mask=mask, **options)[:, ids.shape[1] :].tolist()

    generate(asked[:size], 2)  # Ours was warmed up by its check.
    started, tokens = time.perf_counter(), 0
    for batch in (asked[start : start + size] for start in range(0, len(asked), size)):
        outputs = generate(batch, max(request.limit for request in batch))
        tokens += sum(len(new[: request.limit]) for new, request in zip(outputs, batch, strict=True))
    return {"seconds": time.perf_counter() - started, "tokens": tokens}


def with_cudnn(work):
    """transformers as it comes. The rest run as a worker does, without cuDNN's attention."""
    torch.backends.cuda.enable_cudnn_sdp(True)
    return work()


def measure(name, work):
    """The work's measures, or why there are none. One failure must not cost the others their minutes."""
    free_memory()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        found = work()
    except Exception as error:
        traceback.print_exc()
        return {"error": OUT_OF_MEMORY if is_out_of_memory(error) else describe(error)}
    print(f"{name}: {found['tokens'] / found['seconds']:,.0f} tokens a second", flush=True)
    return found


def summary(rounds, peak_flops):
    if failed := [found for found in rounds if "error" in found]:
        return failed[0]
    speeds, last = [found["tokens"] / found["seconds"] for found in rounds], rounds[-1]
    figures = {"tokens_per_second": median(speeds), "each_round": speeds}
    if "flops_per_token" in last:
        figures["mfu"] = median(speeds) * last["flops_per_token"] / peak_flops
    return figures | {key: last[key] for key in ("peak_memory_bytes", "fallbacks", "retries") if key in last}


def ratios(own, theirs):
    pairs = zip(own, theirs, strict=True)
    return [other["seconds"] / one["seconds"] for one, other in pairs if "error" not in one | other]


def benchmark(folder, rounds):
    write_model(folder / "llama")
    write_rows(folder / "rows.csv")
    lora, small = prepare(folder), prepare(folder, batch_size=8)
    in_turns = {
        "lora": partial(our_training, lora),
        "lora, plain loop": partial(plain_training, lora),
        "generation": partial(our_generation, lora),
        "generation, generate": partial(plain_generation, lora),
    }
    once = {
        "lora, batch of 8": partial(our_training, small),
        "lora, batch of 8, plain loop": partial(plain_training, small),
        "lora, plain loop with cuDNN": partial(with_cudnn, partial(plain_training, lora)),
        "full": partial(our_training, prepare(folder, "full")),
    }
    if find_spec("bitsandbytes"):
        once["qlora"] = partial(our_training, prepare(folder, "qlora"))
    if not REHEARSAL:
        once["lora, compiled"] = partial(our_training, prepare(folder, compile=True))
    found = {name: [] for name in in_turns | once}
    for name, work in [*in_turns.items()] * rounds + [*once.items()]:
        found[name].append(measure(name, work))

    peak = data_sheet_peak(device_name(DEVICE)) or measure_peak_flops()
    own, plain = (found[name][-1].get("losses") for name in ("lora", "lora, plain loop"))
    return {
        "hardware": device_name(DEVICE),
        "rehearsal": REHEARSAL,
        "peak_flops": dataclasses.asdict(peak),
        "times_the_plain_loop": ratios(found["lora"], found["lora, plain loop"]),
        "times_generate": ratios(found["generation"], found["generation, generate"]),
        "loss_gap": own and plain and float(np.abs(np.divide(own, plain) - 1).max()),
        "works": {name: summary(each, peak.flops_per_second) for name, each in found.items()},
    }


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = benchmark(Path(sys.argv[1]), int(sys.argv[2]))
    print(json.dumps(result))
    # A smaller card has no room for some of the works, and that is a result.
    failed = any(work.get("error", OUT_OF_MEMORY) != OUT_OF_MEMORY for work in result["works"].values())
    sys.exit(failed or not (result["loss_gap"] or 0) <= LOSS_TOLERANCE)
