"""The losses of the two stages: one for the scores and one for the offsets of each."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from drjax.models.faster_rcnn.heads import Predictions
from drjax.models.faster_rcnn.targets import Targets

# Sums are divided by the number of positives. This floor keeps a batch with hardly any from
# taking a far larger step than the others.
_MIN_POSITIVES = 16
_SMOOTH_L1_KNEE = 0.05

# Each image's sum of a loss, and its number of positives.
LossSums = tuple[Float[Array, " batch"], Int[Array, " batch"]]


def score_loss(
    predictions: Predictions,
    targets: Targets,
    annotated: Bool[Array, "batch classes"],
    *,
    focus: float,
) -> LossSums:
    """Sums the annotated classes' focal loss (Lin et al., 2017). `focus` 0 is cross-entropy."""
    present = jax.nn.one_hot(targets.labels - 1, annotated.shape[-1])
    losses = optax.sigmoid_focal_loss(predictions.logits, present, gamma=focus)
    trained = targets.counted[..., None] & annotated[:, None]
    return _sums(jnp.where(trained, losses, 0), targets)


def offset_loss(predictions: Predictions, targets: Targets) -> LossSums:
    """Sums the smooth L1 distance of the positives' offsets from their targets."""
    losses = optax.huber_loss(predictions.offsets, targets.offsets, delta=_SMOOTH_L1_KNEE)
    positive = targets.labels[..., None] > 0
    return _sums(jnp.where(positive, losses / _SMOOTH_L1_KNEE, 0), targets)


def per_positive(sums: dict[str, LossSums]) -> dict[str, Float[Array, ""]]:
    """Turns the sums of a whole batch into its losses."""
    return {
        name: losses.sum() / jnp.maximum(positives.sum(), _MIN_POSITIVES)
        for name, (losses, positives) in sums.items()
    }


def _sums(losses: Float[Array, "batch boxes _"], targets: Targets) -> LossSums:
    return losses.sum((1, 2)), (targets.labels > 0).sum(1)
