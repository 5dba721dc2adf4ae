"""The two ways to read a network's outputs: one softmax, or a sigmoid for each class."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from scipy.special import expit, logit

from drjax.classes import BACKGROUND, precedence
from drjax.losses.inputs import Activation
from drjax.ops.labels import label_map

Map = Float[np.ndarray, "height width"]
Logits = Float[np.ndarray, "outputs height width"]
# A class's marked pixels, as ascending indices into a flat map, and their probabilities.
Marked = tuple[Int[np.ndarray, " pixels"], Float[np.ndarray, " pixels"]]
Resize = Callable[[Map], Map]


class Head(abc.ABC):
    """What a segmenter's outputs mean.

    Methods on JAX arrays have the classes last, as in a batch. Those on NumPy arrays have them
    first, and work on a whole photo on the host.

    Attributes:
        first_class: the index of the first class among the outputs. Any before it is background.
        has_thresholds: whether a pixel is marked by thresholds, and not by its likeliest class.
        instruction: the way from logits to masks, in words.
    """

    name: ClassVar[Activation]
    first_class: ClassVar[int]
    has_thresholds: ClassVar[bool]
    instruction: ClassVar[str]

    def output_names(self, classes: Sequence[str]) -> list[str]:
        return [BACKGROUND, *classes] if self.first_class else list(classes)

    def against_background(self, logits: Shaped[Array | np.ndarray, "outputs ..."]) -> Array:
        """Returns each class's log-odds against the background."""
        return logits[1:] - logits[:1] if self.first_class else logits  # type: ignore[return-value]

    def with_background(self, logits: Float[Array, "outputs ..."]) -> Float[Array, "labels ..."]:
        """Returns the logits of a softmax in which each class has those log-odds."""
        return logits if self.first_class else jnp.concatenate([0 * logits[:1], logits])

    def from_softmax(self, logits: Float[Array, "labels ..."]) -> Float[Array, "outputs ..."]:
        """Undoes `with_background`."""
        return logits if self.first_class else logits[1:] - logits[:1]

    @abc.abstractmethod
    def targets(
        self, masks: Shaped[Array, "*pixels classes"], classes: Sequence[str]
    ) -> Shaped[Array, "..."]:
        """Returns what a loss takes as the truth of these masks, which may be soft."""

    @abc.abstractmethod
    def decide(
        self, logits: Float[Array, "*pixels outputs"], thresholds: Float[Array, " #classes"]
    ) -> tuple[Float[Array, "*pixels classes"], Bool[Array, "*pixels classes"]]:
        """Returns each class's probabilities and mask, inside a jitted step."""

    @abc.abstractmethod
    def marked(
        self, logits: Logits, resize: Resize, thresholds: Sequence[float]
    ) -> Iterator[Marked]:
        """Yields what `decide` would mark of each class once the logits are resized.

        It spares a photo's millions of unmarked pixels the cost of a probability.
        """

    @abc.abstractmethod
    def probabilities(self, logits: Logits, resize: Resize) -> Iterator[Map]:
        """Yields each class's probabilities once the logits are resized."""

    @abc.abstractmethod
    def logits(self, probabilities: Float[np.ndarray, "classes height width"]) -> Logits:
        """Undoes `probabilities`, and may overwrite its argument."""


class Softmax(Head):
    """Classes that exclude each other, after a first output for the background."""

    name = "softmax"
    first_class = 1
    has_thresholds = False
    instruction = "Take the softmax. A pixel belongs to its likeliest output."

    def targets(
        self, masks: Shaped[Array, "*pixels classes"], classes: Sequence[str]
    ) -> Int[Array, "*pixels"]:
        return label_map(jnp.moveaxis(masks >= 0.5, -1, 0), precedence(classes))

    def decide(
        self, logits: Float[Array, "*pixels outputs"], thresholds: Float[Array, " #classes"]
    ) -> tuple[Float[Array, "*pixels classes"], Bool[Array, "*pixels classes"]]:
        is_likeliest = logits.argmax(-1, keepdims=True) == jnp.arange(1, logits.shape[-1])
        return jax.nn.softmax(logits)[..., 1:], is_likeliest

    def marked(
        self, logits: Logits, resize: Resize, thresholds: Sequence[float]
    ) -> Iterator[Marked]:
        maps = [resize(each).ravel() for each in logits]
        positions = np.flatnonzero(functools.reduce(np.maximum, maps[1:]) > maps[0])
        shares = np.stack(_softmax([each[positions] for each in maps])[1:])
        winners = shares.argmax(0)
        for index, share in enumerate(shares):
            yield positions[winners == index], share[winners == index]

    def probabilities(self, logits: Logits, resize: Resize) -> Iterator[Map]:
        return iter(_softmax(list(map(resize, logits)))[1:])

    def logits(self, probabilities: Float[np.ndarray, "classes height width"]) -> Logits:
        shares = np.concatenate([1 - probabilities.sum(0, keepdims=True), probabilities])
        return np.log(np.maximum(shares, np.finfo(np.float32).tiny, out=shares), out=shares)


class Sigmoids(Head):
    """Independent classes, each marked where it is over its threshold."""

    name = "sigmoid"
    first_class = 0
    has_thresholds = True
    instruction = "Take each output's sigmoid. A pixel is marked where that is over its threshold."

    def targets(
        self, masks: Shaped[Array, "*pixels classes"], classes: Sequence[str]
    ) -> Shaped[Array, "*pixels classes"]:
        return masks

    def decide(
        self, logits: Float[Array, "*pixels outputs"], thresholds: Float[Array, " #classes"]
    ) -> tuple[Float[Array, "*pixels classes"], Bool[Array, "*pixels classes"]]:
        probabilities = jax.nn.sigmoid(logits)
        return probabilities, probabilities > thresholds

    def marked(
        self, logits: Logits, resize: Resize, thresholds: Sequence[float]
    ) -> Iterator[Marked]:
        for own, threshold in zip(logits, thresholds, strict=True):
            least = np.float32(logit(threshold))
            # Interpolation makes no new maximum, so an absent class needs none.
            resized = (resize(own) if own.max() > least else np.zeros(0)).ravel()
            positions = np.flatnonzero(resized > least)
            yield positions, expit(resized[positions], dtype=np.float64)

    def probabilities(self, logits: Logits, resize: Resize) -> Iterator[Map]:
        for own in logits:
            # NumPy's exponential is vectorised, and several times as fast as SciPy's `expit`.
            odds = np.exp(np.minimum(resize(own), 80))
            yield np.divide(odds, odds + 1, out=odds)

    def logits(self, probabilities: Float[np.ndarray, "classes height width"]) -> Logits:
        with np.errstate(divide="ignore"):
            for own in probabilities:
                np.log(own / (1 - own), out=own)
        return probabilities


SOFTMAX, SIGMOIDS = Softmax(), Sigmoids()
HEADS: dict[str, Head] = {head.name: head for head in (SOFTMAX, SIGMOIDS)}


def _softmax(maps: Sequence[Float[np.ndarray, "*pixels"]]) -> list[Float[np.ndarray, "*pixels"]]:
    """Takes the softmax in place, since six maps of a native photo are 300 MB."""
    highest = functools.reduce(np.maximum, maps)
    for each in maps:
        np.exp(np.subtract(each, highest, out=each), out=each)
    total = functools.reduce(np.add, maps)
    return [np.divide(each, total, out=each) for each in maps]
