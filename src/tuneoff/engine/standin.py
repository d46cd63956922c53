"""Run part of a model through its own code, by answering for the rest of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def returning(module: nn.Module, output: Any) -> Iterator[None]:
    """Within the block, the module computes nothing and returns `output`."""
    own = module.__dict__.get("forward")
    module.forward = lambda *_, **__: output
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own
