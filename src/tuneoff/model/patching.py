"""Replace a module's `forward` for the length of a block."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch import nn


@contextmanager
def patch_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Within the block, calls of the module go to `forward`."""
    own = module.__dict__.get("forward")
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own


@contextmanager
def patch_forwards(modules: Iterable[Any], forward_of: Callable[[Any], Callable[..., Any]]) -> Iterator[None]:
    """Within the block, calls of each module go to what `forward_of` makes for it."""
    with ExitStack() as restore:
        for module in modules:
            restore.enter_context(patch_forward(module, forward_of(module)))
        yield


def returning(module: nn.Module, output: Any) -> AbstractContextManager[None]:
    """Within the block, the module computes nothing and returns `output`."""
    return patch_forward(module, lambda *_, **__: output)
