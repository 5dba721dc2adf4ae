"""Losses on the overlap of probabilities and truth, which a vast background cannot swamp."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from drjax.losses.inputs import Activation, divide_or_zero, fold_into_background, standardise

Pool = Literal["batch", "image"]


def tversky(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
    false_positive_weight: float = 0.3,
    false_negative_weight: float = 0.7,
    pool: Pool = "batch",
    smooth: float = 1e-5,
) -> Float[Array, ""]:
    """One minus the Tversky index, as a weighted mean over the classes.

    With TP = sum(p t), FP = sum(p (1 - t)) and FN = sum((1 - p) t) over a class's valid pixels::

        1 - (TP + smooth) / (TP + false_positive_weight FP + false_negative_weight FN + smooth)

    Both weights at 0.5 give the Dice loss, and both at 1 give `soft_iou`. A class without a valid
    pixel leaves the mean.

    Args:
        logits: `[batch, *pixels, classes]`.
        targets: integer labels `[batch, *pixels]`, or planes or soft targets like the logits.
        valid: `[batch, *pixels]`, or broadcastable to the logits at their rank. Under softmax an
            ungraded class is merged with the background, class 0; see `drjax.losses`.
        class_weights: `[classes]`; 0 leaves a class out, such as the background.
        activation: "softmax" or "sigmoid".
        false_positive_weight: raise it for precision.
        false_negative_weight: raise it for recall.
        pool: "batch" sums the counts over the batch; "image" averages each image's own losses.
        smooth: in pixels. A class absent from the truth has a gradient only through this term.

    Returns:
        A float32 scalar from 0 to 1; 0 if nothing is valid.

    Example:
        >>> logits, planes = jnp.zeros((1, 4, 1)), jnp.array([[[1], [0], [0], [0]]])
        >>> print(f"{tversky(logits, planes, activation='sigmoid'):.4f}")  # 1 - 0.5 / 1.3
        0.6154

    Reference:
        Salehi, Erdogmus and Gholipour, "Tversky loss function for image segmentation using 3D
        fully convolutional deep networks", 2017.
    """
    if pool not in get_args(Pool):
        raise ValueError(f"pool must be one of {get_args(Pool)}, not {pool!r}.")
    inputs = standardise(logits, targets, valid, class_weights, activation)
    activate = jax.nn.softmax if activation == "softmax" else jax.nn.sigmoid
    probabilities, truth = activate(inputs.logits), inputs.targets
    if activation == "softmax" and inputs.masks_classes:
        probabilities = fold_into_background(probabilities, inputs.valid)
        truth = fold_into_background(truth, inputs.valid)

    def count(shares: Float[ArrayLike, "..."]) -> Float[Array, "groups #classes"]:
        per_image = jnp.where(inputs.valid, shares, 0).sum(1)
        return per_image.sum(0, keepdims=True) if pool == "batch" else per_image

    hits = count(probabilities * truth)
    errors = count(
        false_positive_weight * probabilities * (1 - truth)
        + false_negative_weight * (1 - probabilities) * truth
    )
    losses = divide_or_zero(errors, hits + errors + smooth)
    weights = jnp.where(count(1.0) > 0, inputs.class_weights, 0)
    return divide_or_zero((weights * losses).sum(), weights.sum())


def soft_iou(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
    pool: Pool = "batch",
    smooth: float = 1e-5,
) -> Float[Array, ""]:
    """One minus the intersection over union of probabilities p and targets t, per class::

        1 - (sum(p t) + smooth) / (sum(p + t - p t) + smooth)

    This is `tversky` with both weights at 1; shapes and arguments are the same.

    Example:
        >>> logits, planes = jnp.zeros((1, 4, 1)), jnp.array([[[1], [0], [0], [0]]])
        >>> print(f"{soft_iou(logits, planes, activation='sigmoid'):.4f}")  # 1 - 0.5 / 2.5
        0.8000

    Reference:
        Rahman and Wang, "Optimizing intersection-over-union in deep neural networks for image
        segmentation", 2016.
    """
    return tversky(
        logits,
        targets,
        valid=valid,
        class_weights=class_weights,
        activation=activation,
        false_positive_weight=1.0,
        false_negative_weight=1.0,
        pool=pool,
        smooth=smooth,
    )
