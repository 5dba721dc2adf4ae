"""Segmentation losses: pure functions of logits and targets that return a float32 scalar.

All share one signature, so they can be swapped and summed::

    loss(logits, targets, *, valid=None, class_weights=None, activation="softmax")

logits
    `[batch, *pixels, classes]`, of any float type.
targets
    Integer labels `[batch, *pixels]`, or masks or soft targets shaped like the logits.
valid
    What counts. Either `[batch, *pixels]`, or of the logits' rank and broadcastable to them:
    `[batch, 1, 1, classes]` says which classes were annotated in each photo.
class_weights
    `[classes]`. A weight of 0 leaves a class out of the mean.
activation
    "softmax" for classes that exclude each other, with background as class 0, or "sigmoid" for
    independent classes.

Under sigmoids an unannotated class simply has no term. Under softmax that is not enough: its
lesions are labelled background, and the background's term would train them away. So that class and
the background are scored as one class whose probability is their sum, and the network may split
that sum as it likes. This is the marginal loss of Shi et al., "Marginal loss and exclusion loss
for partially supervised multi-organ segmentation", 2021.

`standardise` does all of that for a loss of your own.
"""

from drjax.losses.cross_entropy import weighted_cross_entropy
from drjax.losses.inputs import standardise
from drjax.losses.overlap import soft_iou, tversky
from drjax.losses.weights import class_weights

__all__ = ["class_weights", "soft_iou", "standardise", "tversky", "weighted_cross_entropy"]
