"""What training and inference need from any kind of network."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from drjax.config import Config, LossConfig
from drjax.data import Batch
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.tasks.heads import HEADS, Head

if TYPE_CHECKING:
    from drjax.data.pipeline import Sampler

LossTerms = dict[str, Float[Array, ""]]
# A tree of arrays, each with a first axis of examples.
Sums = Any
# From a key and one example as the sampler drew it, to that example as a step takes it.
Augment = Callable[[PRNGKeyArray, Batch], Batch]


class Objective(NamedTuple):
    """A loss in two halves, so that it is the same however its batch is split.

    Attributes:
        measure: runs the network on some examples. It returns all that the loss needs of each, and
            the variables that changed.
        terms: turns what was measured of the whole batch into the terms of the loss.
        is_frozen: says of a parameter's path whether no update may change it.
    """

    measure: Callable[[Variables, Batch, PRNGKeyArray], tuple[Sums, Variables]]
    terms: Callable[[Sums], LossTerms]
    is_frozen: Callable[[Sequence[str]], bool] = lambda path: False


@dataclasses.dataclass(frozen=True, eq=False)
class Task(abc.ABC):
    """A network with its classes, and what its targets, loss and outputs are.

    Tasks hash by identity, so each can be a static argument of `jax.jit`.
    """

    network: nn.Module
    classes: tuple[str, ...]
    head: Head

    @staticmethod
    def head_named(name: str) -> Head:
        return HEADS[name]

    def initialise(self, key: PRNGKeyArray) -> Variables:
        # Under `jit` the forward pass is dead code, so only the random draws run.
        images = np.zeros((1, 64, 64, 3), np.float32)
        return jax.jit(lambda key: self.network.init(key, images, train=False))(key)

    def check(self, config: Config) -> None:
        """Reports what this network can't do of a recipe, before any data is read."""
        self.recipe_loss(config.loss, np.ones(1 + len(self.classes)))
        faults = config.augment.camera, config.augment.dust, config.augment.reflections
        if any(faults) and config.data.framing != "retina":
            raise DrjaxError(
                "augment.camera, augment.dust and augment.reflections need "
                "--config.data.framing=retina. Or set them to 0."
            )
        try:
            jax.eval_shape(self.initialise, jax.random.key(0))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise DrjaxError(
                f"{type(self.network).__name__} fails with config.model.options: {error}"
            ) from error

    @property
    @abc.abstractmethod
    def has_thresholds(self) -> bool:
        """Whether its masks depend on a threshold for each class."""

    @abc.abstractmethod
    def require_logits(self, purpose: str) -> None:
        """Refuses `purpose` unless the network gives logits for each pixel."""

    def suit_recipe(self, config: Config) -> None:
        """Drops what a fine-tuning recipe asks for, and this kind of network lacks."""
        return

    def fitted_options(self, sampler: Sampler) -> dict[str, Any]:
        """Returns the fields of the network that are best taken from the training data."""
        return {}

    def collate(self, examples: Sequence[Batch]) -> Batch:
        """Stacks the sampler's examples on the host."""
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def evened(self, batch: Batch) -> Batch:
        """Gives this process's part of a batch the same shapes as the other processes' parts."""
        return batch

    @abc.abstractmethod
    def augmentation(self, config: Config) -> Augment:
        """Returns the recipe's augmentation, which also normalises the image."""

    @abc.abstractmethod
    def recipe_loss(self, config: LossConfig, class_weights: Float[np.ndarray, " labels"]) -> Any:
        """Returns the recipe's loss, as `objective` takes it."""

    @staticmethod
    @abc.abstractmethod
    def objective(network: nn.Module, loss: Any, head: str | None) -> Objective:
        """Returns what `make_train_step` minimises."""

    @abc.abstractmethod
    def rank(self, metrics: dict[str, Any]) -> float | None:
        """Returns the score in `metrics` that chooses the best checkpoint."""
