"""Cross-entropy with class weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from drjax.losses.inputs import (
    Activation,
    Inputs,
    divide_or_zero,
    fold_into_background,
    is_background,
    standardise,
)


def weighted_cross_entropy(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
) -> Float[Array, ""]:
    """Cross-entropy, divided by the sum of the weights.

    With targets t, probabilities p, class weights w, and sums over valid pixels and classes::

        softmax:  -sum(w t log p) / sum(w t)
        sigmoid:  -sum(w (t log p + (1 - t) log(1 - p))) / sum(w)

    So under softmax a pixel weighs as much as its true class, and under sigmoids a weight scales
    a class's whole plane, lesion or not.

    Args:
        logits: `[batch, *pixels, classes]`.
        targets: integer labels `[batch, *pixels]`, or planes or soft targets like the logits.
        valid: `[batch, *pixels]`, or broadcastable to the logits at their rank. Under softmax an
            ungraded class is merged with the background, class 0; see `drjax.losses`.
        class_weights: `[classes]`; 0 leaves a class out.
        activation: "softmax" or "sigmoid".

    Returns:
        A float32 scalar; 0 if nothing is valid.

    Example:
        >>> logits = jnp.log(jnp.array([[[0.5, 0.5], [0.75, 0.25]]]))
        >>> labels, weights = jnp.array([[0, 1]]), jnp.array([1.0, 3.0])
        >>> print(f"{weighted_cross_entropy(logits, labels, class_weights=weights):.4f}")
        1.2130

    Reference:
        Eigen and Fergus, "Predicting depth, surface normals and semantic labels with a common
        multi-scale convolutional architecture", 2015.
    """
    inputs = standardise(logits, targets, valid, class_weights, activation)
    return _categorical(inputs) if activation == "softmax" else _binary(inputs)


def _categorical(inputs: Inputs) -> Float[Array, ""]:
    log_probabilities, targets = jax.nn.log_softmax(inputs.logits), inputs.targets
    if inputs.masks_classes:
        background = is_background(targets.shape[-1])
        merged = jax.nn.logsumexp(
            jnp.where(background | ~inputs.valid, log_probabilities, -jnp.inf), -1, keepdims=True
        )
        log_probabilities = jnp.where(background, merged, log_probabilities)
        targets = fold_into_background(targets, inputs.valid)
    weights = jnp.where(inputs.valid, inputs.class_weights * targets, 0)
    return divide_or_zero((weights * -log_probabilities).sum(), weights.sum())


def _binary(inputs: Inputs) -> Float[Array, ""]:
    entropy = jax.nn.softplus(inputs.logits) - inputs.targets * inputs.logits
    weights = jnp.where(inputs.valid, inputs.class_weights, 0)
    return divide_or_zero((weights * entropy).sum(), weights.sum())
