import pytest
import torch
from engine.paths.trainees import assert_same_step, examples, moved, step_alone, take_gradients

from tuneoff.engine.paths.fast_loss import PackedLoss
from tuneoff.engine.retry import RetryingLoss


def backward_within(size_bytes, trainee, step):
    """Memory runs out once the tensors kept for the backward pass outgrow this size."""
    kept = []

    def keep(tensor):
        kept.append(tensor.nbytes)
        if sum(kept) > size_bytes:
            kept.clear()
            raise torch.OutOfMemoryError
        return tensor

    notes = []
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        path = RetryingLoss(PackedLoss(trainee, 1024), trainee.model, notes.append)
        loss, _ = path.backward(step, lambda loss: loss)
    return (loss, take_gradients(trainee)), sum(kept), notes


def test_one_example_that_does_not_fit_is_recomputed_until_nothing_is_left_to_save():
    trainee, step = moved("llama"), examples([100])
    _, needed, _ = backward_within(2**40, trainee, step)
    found, _, notes = backward_within(needed - 1, trainee, step)
    assert notes == ["Memory ran out, so micro-batches were cut to 50 tokens."]
    assert_same_step(found, step_alone(trainee, step))
    with pytest.raises(torch.OutOfMemoryError):
        backward_within(0, trainee, step)
