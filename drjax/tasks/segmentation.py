"""Segmentation: logits for every pixel, which a head turns into classes."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped, UInt8

from drjax.classes import default_classes, lesion_classes
from drjax.config import Config, DataConfig, LossConfig, WeightedLoss, name_of
from drjax.data import Batch
from drjax.data.augment import augment, normalise
from drjax.errors import DrjaxError
from drjax.losses import cross_entropy, overlap
from drjax.losses.inputs import checked_valid
from drjax.losses.terms import Loss, Term, as_terms, takes, whole_term
from drjax.models.pretrained import Variables
from drjax.ops.crf import CrfSettings, dense_crf
from drjax.ops.resize import average_pool
from drjax.tasks.base import Augment, LossTerms, Objective, Sums, Task
from drjax.tasks.heads import HEADS, SIGMOIDS, SOFTMAX, Head

Logits = Float[Array, "outputs height width"]


class Segmentation(Task):
    @property
    def has_thresholds(self) -> bool:
        return self.head.has_thresholds

    def require_logits(self, purpose: str) -> None:
        return

    def augmentation(self, config: Config) -> Augment:
        margin, scale = config.data.margin, self._context_scale(config.data)

        def prepare(key: PRNGKeyArray, example: Batch) -> Batch:
            pixels, masks = example["image"], jnp.moveaxis(example["masks"], 0, -1)
            coarse = average_pool(pixels[None], scale)[0] if scale else None
            image, warp, coarse = augment(
                key, pixels, config.augment, margin, coarse, config.data.light_by_channel
            )
            targets = self.head.targets(masks if masks.dtype == bool else masks / 255, self.classes)
            move = functools.partial(warp.move, smooth=jnp.issubdtype(targets.dtype, jnp.floating))
            inside = warp.move(jnp.ones(pixels.shape[:2], bool))[..., None]
            annotated = jnp.pad(example["annotated"], (self.head.first_class, 0), constant_values=1)
            prepared = {"image": normalise(image), "valid": inside & annotated}
            if targets.ndim == 2:
                prepared["label"] = move(targets)
            else:
                prepared["masks"] = jax.vmap(move, -1, -1)(targets)
            if coarse is not None:
                prepared["surroundings"] = normalise(coarse)
            return prepared

        return prepare

    def recipe_loss(
        self, config: LossConfig, class_weights: Float[np.ndarray, " labels"]
    ) -> dict[str, Term]:
        def overlap_term(weight: float, false_positives: float, false_negatives: float) -> Term:
            reduce = functools.partial(
                overlap.tversky_of_counts,
                false_positive_weight=false_positives,
                false_negative_weight=false_negatives,
                pool=config.pool,
                log=config.log_overlap,
            )
            return Term(overlap.overlap_counts, reduce, weight)

        of_outputs = class_weights[1 - self.head.first_class :]
        entropy_sums = functools.partial(cross_entropy.entropy_sums, class_weights=of_outputs)
        terms = {
            "cross_entropy": Term(entropy_sums, cross_entropy.mean_entropy, config.cross_entropy),
            "soft_iou": overlap_term(config.soft_iou, 1, 1),
            "tversky": overlap_term(
                config.tversky, config.false_positive_weight, config.false_negative_weight
            ),
        }
        for index, given in enumerate(config.custom):
            custom = given if isinstance(given, WeightedLoss) else WeightedLoss(given)
            term = whole_term(custom.loss, custom.weight, activation=self.head.name)
            terms[f"custom{index}_{name_of(custom.loss)}"] = term
        if not any(term.weight for term in terms.values()):
            raise DrjaxError("Every loss has weight 0. Set one, such as --config.loss.soft_iou=1.")
        return {name: term for name, term in terms.items() if term.weight}

    @staticmethod
    def objective(network: nn.Module, loss: Loss, head: str | None) -> Objective:
        if loss is None:
            raise ValueError("A segmenter needs a loss, such as drjax.losses.soft_iou.")
        # The head can depend on the batch, so the terms are known once one has been traced.
        terms: dict[str, Term] = {}
        takes_valid = isinstance(loss, Mapping) or takes(loss, "valid")

        def measure(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[Sums, Any]:
            state = [name for name in variables if name != "params"]
            options = {"train": True, "rngs": {"dropout": key}, "mutable": state}
            logits, changed = apply_to_batch(network, variables, batch, **options)
            own_head = head_of(network, head, batch, logits.shape[-1])
            terms.update(as_terms(loss, own_head.name))
            targets = _targets(batch, own_head, logits.shape[-1])
            valid = valid_of(batch, own_head, logits.shape) if takes_valid else batch.get("valid")
            given = {"valid": valid, "activation": own_head.name}
            return {name: t.measure(logits, targets, **given) for name, t in terms.items()}, changed

        def reduce(sums: Sums) -> LossTerms:
            return {name: term.weight * term.reduce(sums[name]) for name, term in terms.items()}

        return Objective(measure, reduce)

    def rank(self, metrics: dict[str, Any]) -> float | None:
        if lesion_classes(self.classes):
            return metrics["lesion_mean"]["ap"]
        return metrics["classes"][self.classes[0]]["ap"]

    @functools.partial(jax.jit, static_argnums=0)
    def logits(self, variables: Variables, frame: UInt8[Array, "height width 3"]) -> Logits:
        scores = apply_to_batch(self.network, variables, {"image": frame[None]}, train=False)
        return jnp.moveaxis(scores[0], -1, 0)

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def refine(self, logits: Logits, frame: Array, settings: CrfSettings) -> Logits:
        """Applies the dense CRF."""
        probabilities = jax.nn.softmax(jnp.moveaxis(self.head.with_background(logits), 0, -1))
        refined = jnp.maximum(dense_crf(probabilities, frame, settings), jnp.finfo("f4").tiny)
        return self.head.from_softmax(jnp.moveaxis(jnp.log(refined), -1, 0))

    def _context_scale(self, config: DataConfig) -> int | None:
        """Returns the scale of the network's coarse branch, if there is a margin to show it."""
        scale = getattr(self.network, "context_scale", None) if config.margin else None
        if scale and (config.crop or 1) % self.network.stride:
            raise DrjaxError(
                f"With a margin, {type(self.network).__name__} needs a --config.data.crop that is "
                f"a multiple of {self.network.stride}. Or set --config.data.margin=0."
            )
        return scale


def apply_to_batch(network: nn.Module, variables: Variables, batch: Batch, **options: Any) -> Any:
    """Applies a segmenter to a batch's `image`, which is normalised first if it is uint8."""
    if "image" not in batch:
        raise ValueError(f"A batch needs `image`. This one has {list(batch)}.")
    images = batch["image"]
    if images.ndim != 4 or images.shape[-1] != 3:
        raise ValueError(f"`image` must be [batch, height, width, 3], not {images.shape}.")
    if "surroundings" in batch:
        options["surroundings"] = batch["surroundings"]
    if images.dtype == jnp.uint16:
        raise ValueError("`image` must be uint8 or normalised floats. Shift uint16 by 8 bits.")
    is_raw = jnp.issubdtype(images.dtype, jnp.integer)
    return network.apply(variables, normalise(images) if is_raw else images, **options)


def head_of(network: nn.Module, name: str | None, batch: Batch, outputs: int) -> Head:
    """Returns the named head, or else the one that fits the masks, or else the network's own."""
    if name is not None and name not in HEADS:
        raise ValueError(f"head must be one of {tuple(HEADS)}, not {name!r}.")
    if "masks" not in batch and "label" not in batch:
        raise ValueError(f"A batch needs `label` or `masks`. This one has {list(batch)}.")
    if "masks" not in batch:
        own = getattr(network, "head", None)
        return HEADS[name or (own if isinstance(own, str) and own in HEADS else SOFTMAX.name)]
    classes = batch["masks"].shape[-1]
    for head in [HEADS[name]] if name else (SOFTMAX, SIGMOIDS):
        if head.first_class + classes == outputs:
            return head
    raise ValueError(
        f"`masks` of shape {batch['masks'].shape} don't fit {outputs} outputs. Their last axis "
        "needs a mask for each output of sigmoids, or for each but the first of a softmax."
    )


def valid_of(
    batch: Batch, head: Head, shape: tuple[int, ...]
) -> Bool[Array, "batch height width #outputs"]:
    """Returns which pixels and outputs count. A label out of range, such as 255, does not."""
    valid = checked_valid(batch.get("valid"), shape)
    for key in {"label", "masks"} & batch.keys():
        if batch[key].shape[:3] != shape[:3]:
            raise ValueError(f"`{key}` is {batch[key].shape}, but the logits are {shape}.")
    if "label" in batch and batch["label"].ndim == 3:
        label = batch["label"][..., None]
        valid &= (label >= 0) & (label <= shape[-1] - head.first_class)
    return valid


def true_masks(batch: Batch, classes: int) -> Shaped[Array, "batch height width classes"]:
    """Returns a batch's `masks`, or else those of its `label`."""
    if "masks" in batch:
        masks = batch["masks"]
        return masks > 0 if jnp.issubdtype(masks.dtype, jnp.integer) else masks
    return batch["label"][..., None] == jnp.arange(1, classes + 1)


def _targets(batch: Batch, head: Head, outputs: int) -> Shaped[Array, "batch height width ..."]:
    if head is SOFTMAX and "label" in batch:
        return batch["label"]
    classes = outputs - head.first_class
    return head.targets(true_masks(batch, classes), default_classes(classes))
