"""What the training loop and the predictor need from any kind of network."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drjax.config import Config
from drjax.data import Batch
from drjax.data.images import Planes
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables

if TYPE_CHECKING:
    from drjax.data.sampling import Sampler

LossTerms = dict[str, Float[Array, ""]]
# From variables, a batch and a key to the terms of the loss and the variables that changed.
Objective = Callable[[Variables, Batch, PRNGKeyArray], tuple[LossTerms, Variables]]


@dataclasses.dataclass(frozen=True, eq=False)
class Task(abc.ABC):
    """A network, with what its targets, loss terms and outputs are.

    Tasks hash by identity, so each can be a static argument of `jax.jit`.
    """

    network: nn.Module
    classes: tuple[str, ...]
    head: str

    @property
    def takes_soft_masks(self) -> bool:
        return False

    def initialise(self, key: PRNGKeyArray) -> Variables:
        # Under `jit` the forward pass is dead code, so only the random draws run.
        images = np.zeros((1, 64, 64, 3), np.float32)
        return jax.jit(lambda key: self.network.init(key, images, train=False))(key)

    def check(self) -> None:
        """Traces the network, to report options that it can't work with."""
        try:
            jax.eval_shape(self.initialise, jax.random.key(0))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise DrjaxError(
                f"{type(self.network).__name__} fails with config.model.options: {error}"
            ) from error

    def fitted_options(self, sampler: "Sampler") -> dict[str, Any]:
        """Fields of the network that are best taken from the training data."""
        return {}

    def evened(self, batch: Batch) -> Batch:
        """This process's part of a batch, in the same shapes as the other processes' parts."""
        return batch

    @abc.abstractmethod
    def targets(self, planes: Sequence[Planes]) -> Batch:
        """A batch's truth, made on the host from its examples' masks."""

    @abc.abstractmethod
    def objective(self, config: Config, class_weights: np.ndarray) -> Objective:
        """The recipe's augmentation and loss. `class_weights` include the background's."""

    @abc.abstractmethod
    def rank(self, metrics: dict[str, Any]) -> float | None:
        """The score in `metrics` that chooses the best checkpoint."""
