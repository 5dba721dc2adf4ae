"""Segmentation: a class for every pixel, by softmax or by independent sigmoids."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from drjax import losses
from drjax.classes import lesion_classes, precedence
from drjax.config import Config, DataConfig, LossConfig, name_of
from drjax.data import Batch
from drjax.data.augment import augment, normalise
from drjax.data.images import Planes
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.ops.crf import CrfSettings, dense_crf
from drjax.ops.labels import label_map
from drjax.ops.resize import average_pool
from drjax.tasks.base import LossTerms, Objective, Task

Logits = Float[Array, "outputs height width"]


class Segmentation(Task):
    @property
    def takes_soft_masks(self) -> bool:
        return self.head == "sigmoid"

    def targets(self, planes: Sequence[Planes]) -> Batch:
        return {"planes": np.stack(planes)}

    def objective(self, config: Config, class_weights: np.ndarray) -> Objective:
        terms = _loss_terms(config.loss, class_weights, self.head)

        margin, scale = config.data.margin, self._context_scale(config.data)

        def prepare(key: PRNGKeyArray, example: Batch) -> tuple[Array, Batch, Array, Array]:
            pixels, planes, graded = example["images"], example["planes"], example["graded"]
            coarse = average_pool(pixels[None], scale)[0] if scale else None
            image, warp, coarse = augment(key, pixels, config.augment, margin, coarse)
            inside = warp.move(jnp.ones(pixels.shape[:2], bool))[..., None]
            if self.head == "softmax":
                truth = warp.move(label_map(planes, precedence(self.classes)))
                graded = jnp.concatenate([jnp.ones(1, bool), graded])
            else:
                is_soft = planes.dtype != bool
                truth = jax.vmap(lambda plane: warp.move(plane, is_soft), out_axes=-1)(planes)
                truth = truth / 255 if is_soft else truth
            context = {} if coarse is None else {"surroundings": normalise(coarse)}
            return normalise(image), context, truth, inside & graded

        def loss(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[LossTerms, Any]:
            augment_key, dropout_key = jax.random.split(key)
            keys = jax.random.split(augment_key, len(batch["images"]))
            # Without the barrier, XLA repeats the resampling inside each operation that reads it.
            prepared = jax.lax.optimization_barrier(jax.vmap(prepare)(keys, batch))
            images, context, truth, valid = prepared
            rngs = {"dropout": dropout_key}
            logits, changed = self.network.apply(
                variables, images, train=True, **context, rngs=rngs, mutable="batch_stats"
            )
            options = {"valid": valid, "activation": self.head}
            values = {name: w * term(logits, truth, **options) for name, (w, term) in terms.items()}
            return values, changed

        return loss

    def rank(self, metrics: dict[str, Any]) -> float | None:
        has_lesions = lesion_classes(self.classes)
        return (metrics["lesion_mean"] if has_lesions else metrics["classes"][self.classes[0]])[
            "ap"
        ]

    @functools.partial(jax.jit, static_argnums=0)
    def logits(self, variables: Variables, frame: UInt8[Array, "height width 3"]) -> Logits:
        scores = self.network.apply(variables, normalise(frame)[None], train=False)[0]
        return jnp.moveaxis(scores, -1, 0)

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def refine(self, logits: Logits, frame: Array, settings: CrfSettings) -> Logits:
        if self.head == "sigmoid":
            # A sigmoid's logit is its class's lead over the background.
            logits = jnp.pad(logits, ((1, 0), (0, 0), (0, 0)))
        refined = dense_crf(jax.nn.softmax(jnp.moveaxis(logits, 0, -1)), frame, settings)
        logits = jnp.moveaxis(jnp.log(jnp.maximum(refined, jnp.finfo(jnp.float32).tiny)), -1, 0)
        return logits[1:] - logits[:1] if self.head == "sigmoid" else logits

    def _context_scale(self, config: DataConfig) -> int | None:
        """A network with a coarse branch is shown the crop's margin too."""
        scale = getattr(self.network, "context_scale", None) if config.margin else None
        if scale and (config.crop or 1) % self.network.stride:
            raise DrjaxError(
                f"With a margin, {type(self.network).__name__} needs a --config.data.crop that is "
                f"a multiple of {self.network.stride}. Or set --config.data.margin=0."
            )
        return scale


def _loss_terms(
    config: LossConfig, weights: np.ndarray, head: str
) -> dict[str, tuple[float, Callable[..., Array]]]:
    """The weight and function of each term in use."""
    cross_entropy = functools.partial(
        losses.weighted_cross_entropy, class_weights=weights if head == "softmax" else weights[1:]
    )
    tversky = functools.partial(
        losses.tversky,
        false_positive_weight=config.false_positive_weight,
        false_negative_weight=config.false_negative_weight,
        pool=config.pool,
        log=config.log_overlap,
    )
    terms: dict[str, tuple[float, Callable[..., Array]]] = {
        "cross_entropy": (config.cross_entropy, cross_entropy),
        "soft_iou": (
            config.soft_iou,
            functools.partial(losses.soft_iou, pool=config.pool, log=config.log_overlap),
        ),
        "tversky": (config.tversky, tversky),
    }
    for index, function in enumerate(config.custom):
        terms[f"custom{index}_{name_of(function)}"] = (1.0, function)
    if not any(weight for weight, _ in terms.values()):
        raise DrjaxError("Every loss has weight 0. Set one, such as --config.loss.soft_iou=1.")
    return {name: term for name, term in terms.items() if term[0]}
