"""Cross-entropy with class weights."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from drjax.losses.inputs import Activation, checked_weights, divide_or_zero, standardise

# Each image's weighted sum of entropies, and its sum of weights.
EntropySums = tuple[Float[Array, " batch"], Float[Array, " batch"]]


def weighted_cross_entropy(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
) -> Float[Array, ""]:
    """Computes the cross-entropy, divided by the sum of the weights.

    With targets t, probabilities p, class weights w, and sums over valid pixels and classes::

        softmax:  -sum(w t log p) / sum(w t)
        sigmoid:  -sum(w (t log p + (1 - t) log(1 - p))) / sum(w)

    So under softmax a pixel weighs as much as its true class, and under sigmoids a weight scales
    a class's whole plane, lesion or not.

    Args:
        logits: `[batch, *pixels, classes]`.
        targets: integer labels `[batch, *pixels]`, or masks or soft targets like the logits.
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
    sums = entropy_sums(
        logits, targets, valid=valid, class_weights=class_weights, activation=activation
    )
    return mean_entropy(sums)


def entropy_sums(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
) -> EntropySums:
    """Sums what `weighted_cross_entropy` needs of each image."""
    inputs = standardise(logits, targets, valid=valid, activation=activation)
    weights = jnp.where(inputs.valid, checked_weights(class_weights, inputs.logits.shape[-1]), 0)
    counted = weights * inputs.targets if activation == "softmax" else weights
    return (weights * inputs.entropies).sum((1, 2)), counted.sum((1, 2))


def mean_entropy(sums: EntropySums) -> Float[Array, ""]:
    """Computes `weighted_cross_entropy` from the sums of a whole batch."""
    entropies, weights = sums
    return divide_or_zero(entropies.sum(), weights.sum())
