"""What people use today, at its best settings, on the same tokens and from the same initial adapter."""

import json
import time

import numpy as np
import torch
from peft import PeftModel, get_peft_config, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from tuneoff.toolkit import best_device, free_memory, pad_sequences, parse_dtype, peak_memory, seed_everything

DEVICE = best_device()


def bare_model(spec):
    options = {"dtype": spec.model.dtype, "use_kernels": False}
    return AutoModelForCausalLM.from_pretrained(spec.model.name, **options).to(DEVICE)


def adapted_model(spec):
    model = bare_model(spec)
    seed_everything(spec.seed)
    if not spec.method.peft_type:
        return model
    options = {"task_type": "CAUSAL_LM", "peft_type": spec.method.peft_type} | spec.method.options
    model = get_peft_model(model, get_peft_config(options))
    for module in model.modules():  # What PEFT's disable_input_dtype_casting does, to spare autocast a copy.
        module.cast_input_dtype_enabled = not spec.train.amp
    return model


def labels_of(example):
    return np.where(example.trained, example.ids, -100).tolist()


def measured(batches, ends, losses):
    """`ends` holds the time at the end of each step. The first step is not counted."""
    tokens = sum(len(example) for batch in batches[1:] for example in batch)
    return {
        "seconds": ends[-1] - ends[0],
        "tokens": tokens,
        "peak_memory_bytes": peak_memory(),
        "losses": losses,
    }


def micro_batches(batch, size):
    """Examples of like length go together, which spares most of the padding."""
    ordered = sorted(batch, key=len)
    return [ordered[start : start + size] for start in range(0, len(batch), size)]


def plain_loop(spec, batches, micro_batch_size=None):
    model = adapted_model(spec).train()
    amp_dtype = parse_dtype(spec.train.amp) if spec.train.amp else None
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=1024, enabled=amp_dtype == torch.float16)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=spec.lr, fused=True)
    ends, losses = [], []
    free_memory()
    peak_memory(reset=True)
    for batch in batches:
        total = 0
        for part in micro_batches(batch, micro_batch_size or len(batch)):
            with torch.autocast(DEVICE.type, amp_dtype, enabled=amp_dtype is not None):
                loss = model(
                    input_ids=pad_sequences([example.ids for example in part]).to(DEVICE),
                    attention_mask=pad_sequences([np.ones_like(example.ids) for example in part]).to(DEVICE),
                    labels=pad_sequences(list(map(labels_of, part)), padding_value=-100).to(DEVICE),
                    num_items_in_batch=sum(example.trained_count for example in batch),
                    use_cache=False,
                ).loss
            scaler.scale(loss).backward()
            total += loss.detach()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses.append(total.item())
        ends.append(time.perf_counter())
    return measured(batches, ends, losses)


def as_dataset(examples):
    from datasets import Dataset

    return Dataset.from_list(
        [{"input_ids": each.ids.tolist(), "labels": labels_of(each)} for each in examples]
    )


def sft_trainer(spec, batches, folder, callbacks=(), **options):
    """It takes these batches in this order, so its grouping by length is already done."""
    from trl import SFTConfig, SFTTrainer

    settings = {
        "use_cpu": DEVICE.type == "cpu",
        "bf16": False,
        "activation_checkpointing": False,
        "max_length": None,
        "per_device_train_batch_size": spec.train.batch_size,
        "max_steps": len(batches),
        "train_sampling_strategy": "sequential",
        "learning_rate": spec.lr,
        "lr_scheduler_type": "constant",
        "weight_decay": 0.01,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    return SFTTrainer(
        adapted_model(spec),
        SFTConfig(str(folder / "trl"), **(settings | options)),
        train_dataset=as_dataset(example for batch in batches for example in batch),
        processing_class=AutoTokenizer.from_pretrained(spec.model.name),
        callbacks=list(callbacks),
    )


def trl(spec, batches, folder, **options):
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    trainer = sft_trainer(spec, batches, folder, [Clock()], **options)
    free_memory()
    peak_memory(reset=True)
    trainer.train()
    return measured(batches, ends, [row["loss"] for row in trainer.state.log_history if "loss" in row])


@torch.inference_mode()
def answers(model, settings, prompts, stop_ids):
    """Prompts of like length share a batch, which spares `generate` most of the padding."""
    order, outputs = sorted(range(len(prompts)), key=lambda index: len(prompts[index])), {}
    for start in range(0, len(order), settings.batch_size):
        batch = order[start : start + settings.batch_size]
        ids = pad_sequences([prompts[index] for index in batch], padding_side="left").to(DEVICE)
        mask = pad_sequences([np.ones_like(prompts[index]) for index in batch], padding_side="left").to(
            DEVICE
        )
        rows = model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=settings.max_new_tokens,
            do_sample=False,
            eos_token_id=list(stop_ids),
            pad_token_id=stop_ids[0],
        )
        for index, new in zip(batch, rows[:, ids.shape[1] :].tolist(), strict=True):
            outputs[index] = next((new[: at + 1] for at, token in enumerate(new) if token in stop_ids), new)
    return [outputs[index] for index in range(len(prompts))]


def merged_model(spec, adapter):
    return PeftModel.from_pretrained(bare_model(spec), adapter).merge_and_unload().eval()


def timed_generation(work):
    free_memory()
    peak_memory(reset=True)
    started = time.perf_counter()
    outputs = work()
    return {
        "seconds": time.perf_counter() - started,
        "tokens": sum(map(len, outputs)),
        "peak_memory_bytes": peak_memory(),
        "outputs": outputs,
    }


def generate(spec, settings, adapter, prompts, stop_ids):
    model = merged_model(spec, adapter)
    return timed_generation(lambda: answers(model, settings, prompts, stop_ids))


def ctranslate2(spec, settings, folder, prompts, stop_ids):
    """It drops the rows that have ended from its batch, so it gets all prompts at once."""
    from ctranslate2 import Generator
    from ctranslate2.converters import TransformersConverter

    tokenizer, converted = AutoTokenizer.from_pretrained(spec.model.name), folder / "ctranslate2"
    if not converted.exists():
        for part in (merged_model(spec, folder / "adapter"), tokenizer):
            part.save_pretrained(folder / "merged")
        TransformersConverter(str(folder / "merged")).convert(str(converted))
    generator = Generator(str(converted), compute_type="float32", intra_threads=torch.get_num_threads())
    tokens = [tokenizer.convert_ids_to_tokens(prompt.tolist()) for prompt in prompts]

    def work():
        results = generator.generate_batch(
            tokens,
            max_length=settings.max_new_tokens,
            end_token=list(stop_ids),
            return_end_token=True,
            include_prompt_in_result=False,
        )
        return [result.sequences_ids[0] for result in results]

    return timed_generation(work)


@torch.inference_mode()
def ties(spec, folder, prompts):
    """For each contender, the widest gap between the logits of its token and ours, where outputs part."""
    model = merged_model(spec, folder / "adapter")
    stored = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    outputs = {name: found["outputs"] for name, found in stored.items() if "outputs" in found}
    gaps = dict.fromkeys(outputs, 0.0)
    for name, theirs in outputs.items():
        for prompt, one, other in zip(prompts, outputs["ours"], theirs, strict=True):
            if one != other:
                at = next(at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
                logits = model(torch.tensor([[*prompt.tolist(), *one[:at]]], device=DEVICE)).logits[0, -1]
                gaps[name] = max(gaps[name], float((logits[one[at]] - logits[other[at]]).abs()))
    return gaps
