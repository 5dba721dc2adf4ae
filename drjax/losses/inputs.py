"""Checks the arguments that all losses share and brings them to one form."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

Activation = Literal["softmax", "sigmoid"]


class Inputs(NamedTuple):
    """A loss's arguments in one form for both activations: float32, with the pixels flattened.

    Under softmax, a class that `valid` leaves out has been merged into the background.
    """

    logits: Float[Array, "batch pixels classes"]
    targets: Float[Array, "batch pixels classes"]
    valid: Bool[Array, "batch pixels #classes"]
    activation: Activation

    @property
    def probabilities(self) -> Float[Array, "batch pixels classes"]:
        if self.activation == "sigmoid":
            return jax.nn.sigmoid(self.logits)
        return _fold_into_background(jax.nn.softmax(self.logits), self.valid)

    @property
    def entropies(self) -> Float[Array, "batch pixels classes"]:
        """Each class's part of each pixel's cross-entropy."""
        if self.activation == "sigmoid":
            return jax.nn.softplus(self.logits) - self.targets * self.logits
        logarithms = jax.nn.log_softmax(self.logits)
        if self.valid.shape[-1] > 1:
            background = _is_background(self.logits.shape[-1])
            parts = jnp.where(background | ~self.valid, logarithms, -jnp.inf)
            merged = jax.nn.logsumexp(parts, -1, keepdims=True)
            logarithms = jnp.where(background, merged, logarithms)
        return -self.targets * logarithms


def standardise(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    activation: Activation = "softmax",
) -> Inputs:
    """Brings a loss's arguments to one form, so that a loss written on it suits both heads.

    Raises:
        ValueError: for shapes that would broadcast by accident. It names the argument.

    Example:
        >>> inputs = standardise(jnp.zeros((1, 2, 4)), jnp.array([[0, 3]]))
        >>> float(jnp.square(inputs.probabilities - inputs.targets).mean(where=inputs.valid))
        0.1875
    """
    if activation not in get_args(Activation):
        raise ValueError(f"activation must be one of {get_args(Activation)}, not {activation!r}.")
    scores = jnp.asarray(logits, jnp.float32)
    if scores.ndim < 2:
        raise ValueError(f"logits must be [batch, *pixels, classes], not {scores.shape}.")
    batch, *_, classes = scores.shape
    truth = _per_class(jnp.asarray(targets), scores.shape).reshape(batch, -1, classes)
    mask = checked_valid(valid, scores.shape)
    mask = mask.reshape(batch, -1, mask.shape[-1])
    if activation == "softmax":
        truth = _fold_into_background(truth, mask)
    return Inputs(scores.reshape(batch, -1, classes), truth, mask, activation)


def checked_weights(
    class_weights: Float[ArrayLike, " classes"] | None, classes: int
) -> Float[Array, " classes"]:
    """Returns one float32 weight for each class, which is 1 if none are given."""
    weights = jnp.asarray([1] * classes if class_weights is None else class_weights, jnp.float32)
    if weights.shape != (classes,):
        raise ValueError(f"class_weights has shape {weights.shape}; there are {classes} classes.")
    return weights


def divide_or_zero(total: Float[Array, "*n"], weight: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Divides a total that vanishes with its weight, and keeps the gradient finite there."""
    return total / jnp.where(weight > 0, weight, 1)


def _is_background(classes: int) -> Bool[Array, " classes"]:
    return jnp.arange(classes) == 0


def _fold_into_background(
    shares: Float[Array, "batch pixels classes"], valid: Bool[Array, "batch pixels #classes"]
) -> Float[Array, "batch pixels classes"]:
    """Adds the unannotated classes' share of each pixel to the background's."""
    if valid.shape[-1] == 1:
        return shares
    background = _is_background(shares.shape[-1])
    merged = jnp.where(background | ~valid, shares, 0).sum(-1, keepdims=True)
    return jnp.where(background, merged, shares)


def _per_class(
    targets: Shaped[Array, "batch ..."], shape: tuple[int, ...]
) -> Float[Array, "batch *pixels classes"]:
    if targets.shape == shape:
        return targets.astype(jnp.float32)
    if targets.shape == shape[:-1] and not jnp.issubdtype(targets.dtype, jnp.floating):
        return jax.nn.one_hot(targets, shape[-1], dtype=jnp.float32)
    raise ValueError(
        f"targets must be integer labels {shape[:-1]} or masks {shape}, "
        f"not {targets.dtype} {targets.shape}."
    )


def checked_valid(
    valid: Shaped[ArrayLike, "..."] | None, shape: tuple[int, ...]
) -> Bool[Array, "batch *pixels #classes"]:
    """Returns `valid` for logits of this shape, with a last axis of one or all classes."""
    given = jnp.ones(shape[:-1], bool) if valid is None else jnp.asarray(valid, bool)
    mask = given[..., None] if given.ndim == len(shape) - 1 else given
    if mask.ndim != len(shape) or any(
        size not in (1, full) for size, full in zip(mask.shape, shape, strict=True)
    ):
        raise ValueError(
            f"valid must be {shape[:-1]}, or of the same rank as the logits {shape} and "
            f"broadcastable to them, not {given.shape}."
        )
    return jnp.broadcast_to(mask, (*shape[:-1], mask.shape[-1]))
