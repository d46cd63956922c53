"""Tell a fault from rounding: how far may a result lie from the reference's, on this very model?

Models differ a hundredfold in how much they amplify a rounding error, so no fixed tolerance serves.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tuneoff.model.loaded import LoadedModel

Reading = dict[str, Tensor]
"""Tensors of one kind, such as all gradients, by the words that name them in a message."""

_DRAWS = 2
_TIMES_THE_NOISE = 3
# Below this nothing is a fault, and above the other even noise is too much to trust a backend.
_ALWAYS_ALLOWED, _NEVER_ALLOWED = 1e-4, 0.25


class Difference(NamedTuple):
    share: float
    what: str


class Expected:
    """What the reference computes. `compute` is called again, with noise, if a result comes near a fault."""

    def __init__(self, loaded: LoadedModel, compute: Callable[[], Sequence[Reading]]) -> None:
        self._loaded, self._compute = loaded, compute

    def mismatch(self, found: Sequence[Reading]) -> str | None:
        """Say how these readings differ from the reference's by more than rounding, if they do."""
        floor = max(_ALWAYS_ALLOWED, _epsilon(self._loaded))
        differences = self.differences(found)
        del found  # It may be as large as the model, and so is each draw of noise.
        for index, (share, what) in enumerate(differences):
            if share <= floor:
                continue
            if not share <= min(_TIMES_THE_NOISE * self.noise[index], _NEVER_ALLOWED):
                return f"the {what} differ by {share:.2%}, and by {self.noise[index]:.2%} from rounding alone"
        return None

    def differences(self, found: Sequence[Reading]) -> list[Difference]:
        return [_worst(*pair) for pair in zip(found, self._readings, strict=True)]

    @cached_property
    def noise(self) -> list[float]:
        """For each reading, how far it moves when every layer's output is rounded another way."""
        draws = []
        for seed in range(_DRAWS):
            with _rounding_otherwise(self._loaded, seed):
                found = self._compute()
            draws.append([difference.share for difference in self.differences(found)])
            del found
        return [max(shares) for shares in zip(*draws, strict=True)]

    @cached_property
    def _readings(self) -> Sequence[Reading]:
        return self._compute()


def _worst(found: Reading, expected: Reading) -> Difference:
    sizes = torch.stack([tensor.float().norm() for tensor in expected.values()])
    errors = torch.stack([(found[what].float() - tensor.float()).norm() for what, tensor in expected.items()])
    # A tensor that is nearly zero is all rounding, so each is judged against a typical one as well.
    shares = errors / (sizes + sizes.square().mean().sqrt() * (len(sizes) > 1))
    shares = torch.where(errors == 0, 0, shares).nan_to_num(torch.inf, torch.inf)
    return Difference(float(shares.max()), list(expected)[int(shares.argmax())])


def _epsilon(loaded: LoadedModel) -> float:
    """The gap between neighbouring numbers, as a share. int8 products keep as many bits as bfloat16."""
    return torch.finfo(torch.bfloat16 if loaded.is_int8 else loaded.compute_dtype).eps


@contextmanager
def _rounding_otherwise(loaded: LoadedModel, seed: int) -> Iterator[None]:
    epsilon, random = _epsilon(loaded), torch.Generator(loaded.device)

    def disturb(own_seed: int, _module: Any, _inputs: Any, output: Any) -> Any:
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            return output
        random.manual_seed(own_seed)  # A layer that is recomputed must get the same noise again.
        shares = torch.rand(output.shape, generator=random, device=output.device).sub_(0.5).mul_(epsilon)
        return (output + output.detach() * shares).to(output.dtype)

    leaves = [module for module in loaded.model.modules() if not any(module.children())]
    with ExitStack() as hooks:
        for own_seed, module in enumerate(leaves, seed * len(leaves)):
            hooks.enter_context(module.register_forward_hook(partial(disturb, own_seed)))
        yield
