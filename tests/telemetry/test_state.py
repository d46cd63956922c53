import math

import numpy as np
import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.telemetry import EpochHistory, TrainState


def test_a_state_goes_to_exactly_the_path_given_and_back(tmp_path):
    state = TrainState(steps=np.int64(3), accumulation_steps=12, epoch=0.5, tokens=torch.tensor(2**40))
    state.save(tmp_path / "new" / "state.ckpt")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["state.ckpt"]
    assert TrainState.load(tmp_path / "new" / "state.ckpt") == TrainState.from_dict(state.to_dict()) == state
    assert type(state.tokens) is int


def test_a_history_keeps_plain_numbers_gaps_and_infinities(path):
    history = EpochHistory()
    history.append(torch.ones((), requires_grad=True) * 2, 1.5, seconds=60, lr=4e-7)
    history.append(math.inf)
    history.save(path)
    loaded = EpochHistory.load(path)
    assert (len(loaded), loaded) == (2, EpochHistory.from_dict(history.to_dict()))
    assert loaded.to_dict() == {
        "train_loss": [2, math.inf],
        "validation_loss": [1.5, None],
        "seconds": [60, None],
        "lr": [4e-7, None],
    }


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (TrainState, '{"version": 2}', "newer tuneoff"),
        (TrainState, '{"version": 1, "step": 3}', "Did you mean 'steps'"),
        (TrainState, '{"version": 1, "steps": -1}', "not negative"),
        (TrainState, '{"version": 1, "steps": 1.5}', "whole number"),
        (TrainState, "[]", "does not hold"),
        (TrainState, "{", "Cannot read"),
        (EpochHistory, '{"version": 1, "lr": [1]}', "equally long"),
    ],
)
def test_a_bad_file_gets_a_short_message(path, kind, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        kind.load(path)
