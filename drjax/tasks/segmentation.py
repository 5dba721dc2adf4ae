"""Segmentation: a class for every pixel, by softmax or by independent sigmoids."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from drjax import losses
from drjax.classes import precedence
from drjax.config import Config, LossConfig, name_of
from drjax.data.augment import augment, normalise
from drjax.data.framing import Size, cut
from drjax.data.images import Planes
from drjax.data.pipeline import Batch
from drjax.errors import DrjaxError
from drjax.models.pretrained import Variables
from drjax.ops.crf import CrfSettings, dense_crf
from drjax.ops.labels import label_map
from drjax.ops.resize import resize
from drjax.tasks.base import Decoding, LossTerms, Objective, Prediction, Task

Logits = Float[Array, "height width outputs"]


class Segmentation(Task):
    def targets(self, planes: Sequence[Planes]) -> Batch:
        return {"planes": np.stack(planes)}

    def objective(self, config: Config, pixel_counts: np.ndarray) -> Objective:
        terms = _loss_terms(config.loss, pixel_counts, self.head)

        def prepare(key: PRNGKeyArray, example: Batch) -> tuple[Array, Array, Array]:
            image, warp = augment(key, example["images"], config.augment)
            inside = warp.move(jnp.ones(image.shape[:2], bool))[..., None]
            if self.head == "softmax":
                truth = warp.move(label_map(example["planes"], precedence(self.classes)))
                graded = jnp.concatenate([jnp.ones(1, bool), example["graded"]])
            else:
                truth = jax.vmap(warp.move, out_axes=-1)(example["planes"])
                graded = example["graded"]
            return normalise(image), truth, inside & graded

        def loss(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[LossTerms, Any]:
            augment_key, dropout_key = jax.random.split(key)
            keys = jax.random.split(augment_key, len(batch["images"]))
            images, truth, valid = jax.vmap(prepare)(keys, batch)
            logits, changed = self.network.apply(
                variables, images, train=True, rngs={"dropout": dropout_key}, mutable="batch_stats"
            )
            options = {"valid": valid, "activation": self.head}
            values = {name: w * term(logits, truth, **options) for name, (w, term) in terms.items()}
            return values, changed

        return loss

    def predict(self, variables: Variables, image: Array, decoding: Decoding) -> Prediction:
        logits = []
        for frame in cut(image, decoding.grid):
            scores = self._logits(variables, frame)
            logits.append(self._refine(scores, frame, decoding.crf) if decoding.crf else scores)
        outputs = self._decide(logits, decoding.grid, decoding.native_size, decoding.thresholds)
        return Prediction(*jax.device_get(outputs))

    def rank(self, metrics: dict[str, Any]) -> float | None:
        return metrics["lesion_mean"]["ap"]

    @functools.partial(jax.jit, static_argnums=0)
    def _logits(self, variables: Variables, frame: UInt8[Array, "height width 3"]) -> Logits:
        return self.network.apply(variables, normalise(frame)[None], train=False)[0]

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def _refine(self, logits: Logits, frame: Array, settings: CrfSettings) -> Logits:
        if self.head == "sigmoid":
            # A sigmoid's logit is its class's lead over the background.
            logits = jnp.pad(logits, ((0, 0), (0, 0), (1, 0)))
        refined = dense_crf(jax.nn.softmax(logits), frame, settings)
        logits = jnp.log(jnp.maximum(refined, jnp.finfo(jnp.float32).tiny))
        return logits[..., 1:] - logits[..., :1] if self.head == "sigmoid" else logits

    @functools.partial(jax.jit, static_argnums=(0, 2, 3, 4))
    def _decide(
        self, frames: list[Logits], grid: int, size: Size, thresholds: tuple[float, ...]
    ) -> tuple[Float[Array, "classes height width"], Bool[Array, "classes height width"]]:
        planes = [jnp.moveaxis(frame, -1, 0) for frame in frames]
        stitched = jnp.block([planes[row * grid : (row + 1) * grid] for row in range(grid)])
        logits = resize(stitched, size)
        if self.head == "sigmoid":
            probabilities = jax.nn.sigmoid(logits)
            return probabilities, probabilities > np.reshape(thresholds, (-1, 1, 1))
        # Plane by plane, since XLA's reductions over a leading axis are slow on CPU.
        highest = functools.reduce(jnp.maximum, logits)
        odds = jnp.exp(logits - highest)
        labels = label_map(logits == highest, range(len(logits)))
        masks = labels == np.arange(2, len(logits) + 1).reshape(-1, 1, 1)
        return odds[1:] / functools.reduce(jnp.add, odds), masks


def _loss_terms(
    config: LossConfig, pixel_counts: np.ndarray, head: str
) -> dict[str, tuple[float, Callable[..., Array]]]:
    """The weight and function of each term in use."""
    weights = losses.class_weights(pixel_counts, config.class_weights or "none")
    cross_entropy = functools.partial(
        losses.weighted_cross_entropy, class_weights=weights if head == "softmax" else weights[1:]
    )
    tversky = functools.partial(
        losses.tversky,
        false_positive_weight=config.false_positive_weight,
        false_negative_weight=config.false_negative_weight,
        pool=config.pool,
    )
    terms: dict[str, tuple[float, Callable[..., Array]]] = {
        "cross_entropy": (config.cross_entropy, cross_entropy),
        "soft_iou": (config.soft_iou, functools.partial(losses.soft_iou, pool=config.pool)),
        "tversky": (config.tversky, tversky),
    }
    for index, function in enumerate(config.custom):
        terms[f"custom{index}_{name_of(function)}"] = (1.0, function)
    if not any(weight for weight, _ in terms.values()):
        raise DrjaxError("Every loss has weight 0. Set one, such as --config.loss.soft_iou=1.")
    return {name: term for name, term in terms.items() if term[0]}
