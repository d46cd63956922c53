"""Real Trainers, whose own logs are the oracle. The test of two ranks runs this file as a program."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import DataCollatorForSeq2Seq, Trainer, TrainerCallback, TrainingArguments

from tuneoff.telemetry import read_log
from tuneoff.toolkit.trainer import MonitorCallback

import tiny

# Each has 2 prompt tokens and ends in the stop token, which is also the pad token.
EXAMPLES = [
    {"input_ids": [5, 6, *range(10, 10 + size), 0], "labels": [-100, -100, *range(10, 10 + size), 0]}
    for size in range(1, 9)
]
TOKENS, TRAINED_TOKENS = 36 + 3 * 8, 36 + 8
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_steps": 1}


class Schedule(TrainerCallback):
    """A clock on which a step takes 1 s, an evaluation 30 s and a save 100 s."""

    now = 0.0

    def on_optimizer_step(self, *args, **kwargs):
        self.now += 1

    def on_prediction_step(self, *args, **kwargs):
        self.now += 30

    def on_save(self, *args, **kwargs):
        self.now += 100


def make_trainer(folder, callbacks, **changes):
    tokenizer = tiny.tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    arguments = {
        "max_steps": 6,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 1e-2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 3,
        "include_num_input_tokens_seen": "non_padding",
    }
    return Trainer(
        model=tiny.model(),
        args=TrainingArguments(folder, **(QUIET | arguments | changes)),
        train_dataset=EXAMPLES,
        eval_dataset=EXAMPLES[:2],
        data_collator=DataCollatorForSeq2Seq(tokenizer),
        callbacks=callbacks,
    )


def monitored(folder, log_interval=1, **changes):
    schedule = Schedule()
    monitor = MonitorCallback(
        folder / "log", "trial", log_interval, clock=lambda: schedule.now, peak_flops=1e9
    )
    return make_trainer(folder, [monitor, schedule], **changes)


def history(trainer, key):
    return [row[key] for row in trainer.state.log_history if key in row and "train_loss" not in row]


def column(rows, key):
    return [row[key] for row in rows]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainer")
    trainer = monitored(folder)
    trainer.train()
    return trainer, read_log(folder / "log")


def test_losses_rates_and_tokens_agree_with_the_trainers_own(finished):
    trainer, log = finished
    assert column(log.windows, "loss") == pytest.approx(history(trainer, "loss"))
    assert column(log.windows, "lr") == history(trainer, "learning_rate")
    assert column(log.events, "eval_loss") == history(trainer, "eval_loss")
    assert column(log.events, "step") == [2, 4, 6]
    assert log.summary.tokens == trainer.state.num_input_tokens_seen == 3 * TOKENS
    assert (log.summary.samples, log.summary.trained_tokens) == (24, 3 * TRAINED_TOKENS)
    assert log.summary.computed_tokens > log.summary.tokens
    assert (log.windows[-1]["epoch"], log.windows[-1]["accumulation_steps"]) == (3, 12)
    assert log.windows[-1]["mfu_peak"] == "given"


def test_evaluation_and_saving_are_not_step_time(finished):
    _, log = finished
    assert column(log.windows, "step_seconds") == [1] * 6
    assert (log.summary.phases["evaluate"].seconds, log.summary.phases["save"].seconds) == (90, 200)


def test_the_training_arguments_are_recorded_without_secrets(finished):
    header = finished[1].header
    assert (header["run_name"], header["settings"]["learning_rate"]) == ("trial", 1e-2)
    assert header["settings"]["hub_token"] == "<HUB_TOKEN>"


def test_training_is_unchanged_and_the_trainer_is_left_as_it_was(finished, tmp_path):
    trainer, _ = finished
    plain = make_trainer(tmp_path, [])
    plain.train()
    assert history(plain, "loss") == history(trainer, "loss")
    assert vars(plain).keys() == vars(trainer).keys()
    assert trainer.evaluate()["eval_loss"] == plain.evaluate()["eval_loss"]


@pytest.mark.parametrize("restore", [False, True])
def test_a_resume_ends_with_the_figures_of_an_unbroken_run(finished, tmp_path, restore):
    monitored(tmp_path, log_interval=2).train()
    trainer = monitored(tmp_path, log_interval=2, restore_callback_states_from_checkpoint=restore)
    trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    log, unbroken = read_log(tmp_path / "log"), finished[1]
    assert [(row["step"], row["window_steps"]) for row in log.windows] == [(2, 2), (4, 1), (6, 2)]
    assert column(log.windows, "tokens") == [TOKENS, 2 * TOKENS, 3 * TOKENS]
    assert log.windows[1]["tokens_per_second"] == unbroken.windows[3]["tokens_per_second"]
    assert (log.summary.samples, log.summary.train.seconds) == (24, 6)


def test_a_checkpoint_made_without_the_callback_is_resumed(tmp_path):
    make_trainer(tmp_path, [], max_steps=3).train()
    monitored(tmp_path).train(resume_from_checkpoint=True)
    log = read_log(tmp_path / "log")
    assert (column(log.windows, "step"), log.summary.tokens) == ([4, 5, 6], 3 * TOKENS)


def test_tokens_are_real_and_epoch_ends_are_apart_with_other_arguments(tmp_path):
    changes = {"eval_strategy": "epoch", "save_strategy": "epoch", "eval_on_start": True, "max_steps": 4}
    monitored(tmp_path, include_num_input_tokens_seen="no", **changes).train()
    summary = read_log(tmp_path / "log").summary
    assert (summary.tokens, summary.train.seconds, summary.phases["evaluate"].seconds) == (2 * TOKENS, 4, 90)


def test_a_step_that_raises_closes_the_log_and_training_can_start_again(tmp_path):
    def fail_in_third_step(*_):
        if trainer.state.global_step == 2:
            raise torch.OutOfMemoryError

    trainer = monitored(tmp_path, log_interval=10, eval_strategy="no")
    hook = trainer.model.register_forward_pre_hook(fail_in_third_step)
    with pytest.raises(torch.OutOfMemoryError):
        trainer.train()
    assert column(read_log(tmp_path / "log").windows, "step") == [2]
    hook.remove()
    trainer.train()
    assert read_log(tmp_path / "log").summary.samples == 24


@pytest.mark.parametrize("padding_free", [False, True])
def test_trls_sft_trainer_is_monitored_too(tmp_path, padding_free):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    rows = [{"prompt": "what is it?", "completion": " blue" * size} for size in range(1, 5)]
    options = {"max_steps": 2, "per_device_train_batch_size": 2, "bf16": False, "max_length": None}
    trainer = SFTTrainer(
        model=tiny.model(),
        args=SFTConfig(tmp_path, padding_free=padding_free, save_strategy="no", **options, **QUIET),
        train_dataset=Dataset.from_list(rows),
        processing_class=tiny.tokenizer(),
        callbacks=[MonitorCallback(tmp_path / "log", log_interval=1)],
    )
    trainer.train()
    log = read_log(tmp_path / "log")
    assert column(log.windows, "loss") == pytest.approx(history(trainer, "loss"))
    assert column(log.windows, "tokens") == history(trainer, "num_tokens")
    assert log.summary.samples == 4


def test_the_trainer_example_learns_and_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["trainer.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trainer.py"))
    log = read_log(tmp_path / "metrics.jsonl")
    assert log.windows[-1]["loss"] < log.windows[0]["loss"]
    assert (log.summary.tokens, len(log.events)) == (40 * 8 * 12, 2)


@pytest.mark.slow
def test_two_ranks_log_what_one_process_does(finished, tmp_path):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(tiny.__file__).parent),
    }
    ranks = [
        subprocess.Popen([sys.executable, __file__, tmp_path], env=environment | {"RANK": n, "LOCAL_RANK": n})
        for n in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    log, alone = read_log(tmp_path / "log"), finished[1]
    assert log.header["hardware"]["processes"] == 2
    assert column(log.windows, "tokens") == column(alone.windows, "tokens")
    assert column(log.windows, "loss") == pytest.approx(column(alone.windows, "loss"), rel=1e-4)


if __name__ == "__main__":
    meeting = f"file://{sys.argv[1]}/meet"
    torch.distributed.init_process_group("gloo", meeting, rank=int(os.environ["RANK"]), world_size=2)
    monitored(Path(sys.argv[1]), gradient_accumulation_steps=1, ddp_backend="gloo").train()
    torch.distributed.destroy_process_group()
