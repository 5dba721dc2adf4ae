"""Checks the arguments that all losses share and brings them to one form."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

Activation = Literal["softmax", "sigmoid"]


class Inputs(NamedTuple):
    """A loss's arguments in float32, with the pixels flattened."""

    logits: Float[Array, "batch pixels classes"]
    targets: Float[Array, "batch pixels classes"]
    valid: Bool[Array, "batch pixels #classes"]
    class_weights: Float[Array, " classes"]

    @property
    def masks_classes(self) -> bool:
        """Whether `valid` can leave out single classes, not only whole pixels."""
        return self.valid.shape[-1] > 1


def standardise(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    valid: Shaped[ArrayLike, "..."] | None,
    class_weights: Float[ArrayLike, " classes"] | None,
    activation: Activation,
) -> Inputs:
    """Raises ValueError, naming the argument, for shapes that would broadcast by accident."""
    if activation not in get_args(Activation):
        raise ValueError(f"activation must be one of {get_args(Activation)}, not {activation!r}.")
    scores = jnp.asarray(logits, jnp.float32)
    if scores.ndim < 2:
        raise ValueError(f"logits must be [batch, *pixels, classes], not {scores.shape}.")
    batch, *_, classes = scores.shape
    weights = jnp.asarray([1] * classes if class_weights is None else class_weights, jnp.float32)
    if weights.shape != (classes,):
        raise ValueError(f"class_weights has shape {weights.shape}; there are {classes} classes.")
    planes = _planes(jnp.asarray(targets), scores.shape)
    mask = _mask(valid, scores.shape)
    return Inputs(
        scores.reshape(batch, -1, classes),
        planes.reshape(batch, -1, classes),
        mask.reshape(batch, -1, mask.shape[-1]),
        weights,
    )


def is_background(classes: int) -> Bool[Array, " classes"]:
    """True at the softmax class that stands for "none of the graded ones"."""
    return jnp.arange(classes) == 0


def fold_into_background(
    shares: Float[Array, "batch pixels classes"], valid: Bool[Array, "batch pixels classes"]
) -> Float[Array, "batch pixels classes"]:
    """Adds the ungraded classes' share of each pixel to the background's."""
    background = is_background(shares.shape[-1])
    merged = jnp.where(background | ~valid, shares, 0).sum(-1, keepdims=True)
    return jnp.where(background, merged, shares)


def divide_or_zero(total: Float[Array, "*n"], weight: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """For a total that vanishes with its weight; the gradient stays finite there too."""
    return total / jnp.where(weight > 0, weight, 1)


def _planes(
    targets: Shaped[Array, "batch ..."], shape: tuple[int, ...]
) -> Float[Array, "batch *pixels classes"]:
    if targets.shape == shape:
        return targets.astype(jnp.float32)
    if targets.shape == shape[:-1] and not jnp.issubdtype(targets.dtype, jnp.floating):
        return jax.nn.one_hot(targets, shape[-1], dtype=jnp.float32)
    raise ValueError(
        f"targets must be integer labels {shape[:-1]} or planes {shape}, "
        f"not {targets.dtype} {targets.shape}."
    )


def _mask(
    valid: Shaped[ArrayLike, "..."] | None, shape: tuple[int, ...]
) -> Bool[Array, "batch *pixels #classes"]:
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
