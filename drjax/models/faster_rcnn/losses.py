"""The losses of the two stages: one for the scores and one for the offsets of each."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from drjax.models.faster_rcnn.heads import Predictions
from drjax.models.faster_rcnn.targets import Targets

# Sums are divided by the number of positives. This floor keeps a batch with hardly any from
# taking a far larger step than the others.
_MIN_POSITIVES = 16
_SMOOTH_L1_KNEE = 0.05


def score_loss(
    predictions: Predictions,
    targets: Targets,
    graded: Bool[Array, "batch classes"],
    *,
    focus: float,
) -> Float[Array, ""]:
    """Focal loss (Lin et al., 2017) over the graded classes; cross-entropy at `focus` 0."""
    present = jax.nn.one_hot(targets.labels - 1, graded.shape[-1])
    losses = optax.sigmoid_focal_loss(predictions.logits, present, gamma=focus)
    trained = targets.counted[..., None] & graded[:, None]
    return _per_positive(jnp.where(trained, losses, 0), targets)


def offset_loss(predictions: Predictions, targets: Targets) -> Float[Array, ""]:
    """Smooth L1 distance of the positives' offsets from their targets."""
    losses = optax.huber_loss(predictions.offsets, targets.offsets, delta=_SMOOTH_L1_KNEE)
    positive = targets.labels[..., None] > 0
    return _per_positive(jnp.where(positive, losses / _SMOOTH_L1_KNEE, 0), targets)


def _per_positive(losses: Float[Array, "batch boxes _"], targets: Targets) -> Float[Array, ""]:
    return losses.sum() / jnp.maximum((targets.labels > 0).sum(), _MIN_POSITIVES)
