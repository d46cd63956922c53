import pytest
import torch
from backends.models import assert_same_step, examples, moved, step_alone, take_gradients

from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.retry import RetryingLoss
from tuneoff.model.faults import is_out_of_memory

import studies


def backward_within(size_bytes, loaded, step):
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
        path = RetryingLoss(PackedLoss(loaded, 1024), loaded.model, notes.append)
        loss, _ = path.backward(step, lambda loss: loss)
    return (loss, take_gradients(loaded)), sum(kept), notes


def test_one_example_that_does_not_fit_is_recomputed_until_nothing_is_left_to_save():
    loaded, step = moved("llama"), examples([100])
    _, needed, _ = backward_within(2**40, loaded, step)
    found, _, notes = backward_within(needed - 1, loaded, step)
    assert notes == ["Memory ran out, so micro-batches were cut to 50 tokens."]
    assert_same_step(found, step_alone(loaded, step))
    with pytest.raises(torch.OutOfMemoryError):
        backward_within(0, loaded, step)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", True),
        ("Invalid buffer size: 18.00 GB", True),
        ("MPS backend out of memory (MPS allocated: 9.01 GB)", True),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 1024 bytes.", True),
        ("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasGemmEx`", False),
    ],
)
def test_each_allocators_words_for_running_out_are_known(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected


def test_the_reported_peak_leaves_out_an_attempt_that_failed(study, tmp_path):
    wasted_bytes = 1 << 29

    def overfill(module, _, output):
        if isinstance(module, torch.nn.Embedding) and module.training and output.shape[1] > 40:
            _held = torch.ones(wasted_bytes, dtype=torch.uint8, device=output.device)
            raise torch.OutOfMemoryError

    _, roomy = studies.run_here(study(), tmp_path / "roomy")
    with torch.nn.modules.module.register_module_forward_hook(overfill):
        _, tight = studies.run_here(study(), tmp_path / "tight")
    assert tight.retries
    assert tight.peak_memory_bytes < roomy.peak_memory_bytes + wasted_bytes / 2
