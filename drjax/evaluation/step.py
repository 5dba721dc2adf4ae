"""The jitted step that counts a segmenter's hits and misses on a batch."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from drjax.classes import default_classes, precedence
from drjax.data import Batch
from drjax.metrics.counts import Counts, count_pixels
from drjax.models.pretrained import Variables
from drjax.tasks.segmentation import apply_to_batch, head_of, true_masks, valid_of


def make_eval_step(
    module: nn.Module, *, head: str | None = None, thresholds: float | Sequence[float] = 0.5
) -> Callable[[Variables, Batch], Counts]:
    """Returns the jitted function `step(variables, batch)`, which gives the batch's `Counts`.

    Add those up with `+` or `sum`, and call `scores()` on the total. They cover the batch's own
    pixels, where `evaluate` first brings each prediction back to its photo's size.

    Args:
        module: any Linen module that is called as `module(images, train=False)`.
        head: as for `make_train_step`, whose batches this step takes too.
        thresholds: the probability over which a sigmoid marks a pixel, for all classes or each.
    """

    @jax.jit
    def step(variables: Variables, batch: Batch) -> Counts:
        logits = apply_to_batch(module, variables, batch, train=False)
        if not isinstance(logits, jax.Array):
            raise ValueError("This step is for segmenters. Score the detector with `evaluate`.")
        own_head = head_of(module, head, batch, logits.shape[-1])
        probabilities, masks = own_head.decide(logits, jnp.asarray(thresholds))
        classes = masks.shape[-1]
        valid = valid_of(batch, own_head, logits.shape)
        valid = jnp.broadcast_to(valid, logits.shape)[..., own_head.first_class :]
        arrays = probabilities, masks, true_masks(batch, classes) >= 0.5, valid
        order = precedence(default_classes(classes))
        return count_pixels(*(jnp.moveaxis(each, -1, 0) for each in arrays), order)[0]

    return step
