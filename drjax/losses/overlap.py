"""Losses on the overlap of probabilities and truth, which a vast background cannot swamp."""

from typing import Literal, NamedTuple, get_args

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from drjax.losses.inputs import Activation, checked_weights, divide_or_zero, standardise

Pool = Literal["batch", "image"]

_SMOOTH = 1e-5


class OverlapCounts(NamedTuple):
    """Each image's soft pixel counts of each class. They add up over images."""

    true_positives: Float[Array, "batch classes"]
    false_positives: Float[Array, "batch classes"]
    false_negatives: Float[Array, "batch classes"]
    pixels: Float[Array, "batch #classes"]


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
    smooth: float = _SMOOTH,
    log: bool = False,
) -> Float[Array, ""]:
    """Computes one minus the Tversky index, as a weighted mean over the classes.

    With TP = sum(p t), FP = sum(p (1 - t)) and FN = sum((1 - p) t) over a class's valid pixels::

        1 - (TP + smooth) / (TP + false_positive_weight FP + false_negative_weight FN + smooth)

    Both weights at 0.5 give the Dice loss, and both at 1 give `soft_iou`. A class without a valid
    pixel leaves the mean.

    That form can stall under SGD, since a rare class's gradient is in proportion to its present
    overlap. With `log`, a class's loss is minus the logarithm of the index, which has the same
    optimum and no such factor. The mean then covers only the classes that the truth holds.

    Args:
        logits: `[batch, *pixels, classes]`.
        targets: integer labels `[batch, *pixels]`, or masks or soft targets like the logits.
        valid: `[batch, *pixels]`, or broadcastable to the logits at their rank. Under softmax an
            ungraded class is merged with the background, class 0; see `drjax.losses`.
        class_weights: `[classes]`; 0 leaves a class out, such as the background.
        activation: "softmax" or "sigmoid".
        false_positive_weight: raise it for precision.
        false_negative_weight: raise it for recall.
        pool: "batch" sums the counts over the batch; "image" averages each image's own losses.
        smooth: in pixels. A class absent from the truth has a gradient only through this term.
        log: whether to take the logarithmic form.

    Returns:
        A float32 scalar, at most 1 without `log`; 0 if nothing is valid.

    Example:
        >>> logits, masks = jnp.zeros((1, 4, 1)), jnp.array([[[1], [0], [0], [0]]])
        >>> print(f"{tversky(logits, masks, activation='sigmoid'):.4f}")  # 1 - 0.5 / 1.3
        0.6154
        >>> print(f"{tversky(logits, masks, activation='sigmoid', log=True):.4f}")  # log(2.6)
        0.9555

    Reference:
        Salehi, Erdogmus and Gholipour, "Tversky loss function for image segmentation using 3D
        fully convolutional deep networks", 2017.
    """
    return tversky_of_counts(
        overlap_counts(logits, targets, valid=valid, activation=activation),
        class_weights=class_weights,
        false_positive_weight=false_positive_weight,
        false_negative_weight=false_negative_weight,
        pool=pool,
        smooth=smooth,
        log=log,
    )


def soft_iou(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    activation: Activation = "softmax",
    pool: Pool = "batch",
    smooth: float = _SMOOTH,
    log: bool = False,
) -> Float[Array, ""]:
    """Computes one minus the IoU of probabilities p and targets t, for each class::

        1 - (sum(p t) + smooth) / (sum(p + t - p t) + smooth)

    This is `tversky` with both weights at 1; shapes and arguments are the same.

    Example:
        >>> logits, masks = jnp.zeros((1, 4, 1)), jnp.array([[[1], [0], [0], [0]]])
        >>> print(f"{soft_iou(logits, masks, activation='sigmoid'):.4f}")  # 1 - 0.5 / 2.5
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
        log=log,
    )


def overlap_counts(
    logits: Float[ArrayLike, "batch *pixels classes"],
    targets: Shaped[ArrayLike, "batch ..."],
    *,
    valid: Shaped[ArrayLike, "..."] | None = None,
    activation: Activation = "softmax",
) -> OverlapCounts:
    """Counts what the overlap losses need of each image."""
    inputs = standardise(logits, targets, valid=valid, activation=activation)
    probabilities = inputs.probabilities

    def count(shares: Float[ArrayLike, "..."]) -> Float[Array, "batch #classes"]:
        return jnp.where(inputs.valid, shares, 0).sum(1)

    return OverlapCounts(
        true_positives=count(probabilities * inputs.targets),
        false_positives=count(probabilities * (1 - inputs.targets)),
        false_negatives=count((1 - probabilities) * inputs.targets),
        pixels=count(1.0),
    )


def tversky_of_counts(
    counts: OverlapCounts,
    *,
    class_weights: Float[ArrayLike, " classes"] | None = None,
    false_positive_weight: float,
    false_negative_weight: float,
    pool: Pool,
    smooth: float = _SMOOTH,
    log: bool,
) -> Float[Array, ""]:
    """Computes `tversky` from the counts of a whole batch."""
    if pool not in get_args(Pool):
        raise ValueError(f"pool must be one of {get_args(Pool)}, not {pool!r}.")
    if pool == "batch":
        counts = OverlapCounts(*(each.sum(0, keepdims=True) for each in counts))
    hits = counts.true_positives + smooth
    errors = (
        false_positive_weight * counts.false_positives
        + false_negative_weight * counts.false_negatives
    )
    if log:
        hits = jnp.maximum(hits, jnp.finfo(jnp.float32).tiny)
        losses = jnp.log(hits + errors) - jnp.log(hits)
        # The logarithm would drive an absent class's probability to zero everywhere.
        is_counted = counts.true_positives + counts.false_negatives > 0
    else:
        losses, is_counted = divide_or_zero(errors, hits + errors), counts.pixels > 0
    weights = jnp.where(is_counted, checked_weights(class_weights, losses.shape[-1]), 0)
    return divide_or_zero((weights * losses).sum(), weights.sum())
