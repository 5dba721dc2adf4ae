"""Detection: a scored box round every connected region."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drjax import hosts
from drjax.config import Config, LossConfig
from drjax.data import Batch
from drjax.data.augment import augment, normalise
from drjax.data.images import Rgb, as_masks
from drjax.errors import DrjaxError
from drjax.metrics.undefined import mean
from drjax.models.faster_rcnn import Detections, fit_anchors
from drjax.models.faster_rcnn.losses import per_positive
from drjax.models.pretrained import Variables
from drjax.ops.boxes import box_sizes, region_boxes
from drjax.tasks.base import Augment, Objective, Sums, Task
from drjax.tasks.heads import SOFTMAX, Head

if TYPE_CHECKING:
    from drjax.data.pipeline import Sampler

_ANCHORS = 9
_LEAST_ROOM = 256
_MOST_DETECTIONS = 1 << 15


class Boxes(NamedTuple):
    corners: Float[np.ndarray, "boxes 4"]
    scores: Float[np.ndarray, " boxes"]
    labels: Int[np.ndarray, " boxes"]  # 1 + the index of the class.


class Detection(Task):
    @staticmethod
    def head_named(name: str) -> Head:
        """Returns the head that counts the background among the classes, as the detector does."""
        return SOFTMAX

    @property
    def has_thresholds(self) -> bool:
        return True

    def check(self, config: Config) -> None:
        super().check(config)
        if config.data.lesion_free.mine_every:
            raise DrjaxError("data.lesion_free.mine_every is for segmenters. Set it to none.")

    def require_logits(self, purpose: str) -> None:
        raise DrjaxError(f"{purpose} is for segmenters, not the detector.")

    def suit_recipe(self, config: Config) -> None:
        config.loss, config.data.lesion_free.mine_every = LossConfig(), None

    def fitted_options(self, sampler: Sampler) -> dict[str, Any]:
        masks = (as_masks(sampler.store.read(index)[1]) for index in range(len(sampler.frames)))
        boxes, labels = zip(*map(region_boxes, masks), strict=True)
        return {
            "anchor_sizes": fit_anchors(np.concatenate(boxes), np.concatenate(labels), _ANCHORS)
        }

    def collate(self, examples: Sequence[Batch]) -> Batch:
        regions = [region_boxes(as_masks(example["masks"])) for example in examples]
        # Room for every box, in few enough sizes that the step is seldom compiled again.
        most = max(len(labels) for _, labels in regions)
        room = next(size for power in itertools.count() if (size := _LEAST_ROOM * 4**power) >= most)
        return {
            "image": np.stack([example["image"] for example in examples]),
            "annotated": np.stack([example["annotated"] for example in examples]),
            "boxes": np.stack([np.pad(b, ((0, room - len(b)), (0, 0))) for b, _ in regions]),
            "labels": np.stack([np.pad(labels, (0, room - len(labels))) for _, labels in regions]),
        }

    def evened(self, batch: Batch) -> Batch:
        more = max(hosts.gather(batch["labels"].shape[1])) - batch["labels"].shape[1]
        return batch | {
            "boxes": np.pad(batch["boxes"], ((0, 0), (0, more), (0, 0))),
            "labels": np.pad(batch["labels"], ((0, 0), (0, more))),
        }

    def augmentation(self, config: Config) -> Augment:
        def prepare(key: PRNGKeyArray, example: Batch) -> Batch:
            image, warp, _ = augment(key, example["image"], config.augment, config.data.margin)
            boxes = warp.move_boxes(jnp.asarray(example["boxes"]), image.shape[:2])
            labels = jnp.where(box_sizes(boxes).min(-1) >= 0.5, example["labels"], 0)
            return example | {"image": normalise(image), "boxes": boxes, "labels": labels}

        return prepare

    def recipe_loss(self, config: LossConfig, class_weights: Float[np.ndarray, " labels"]) -> None:
        if config != LossConfig():
            raise DrjaxError("The detector has its own four losses. Leave config.loss as it is.")

    @staticmethod
    def objective(network: nn.Module, loss: None, head: str | None) -> Objective:
        if loss is not None:
            raise ValueError("The detector has its own four losses, so it takes no other.")

        def measure(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[Sums, Any]:
            images = (
                normalise(batch["image"]) if batch["image"].dtype == np.uint8 else batch["image"]
            )
            truth = batch["boxes"], batch["labels"], batch["annotated"]
            rngs = {"sampling": key}
            return network.apply(variables, images, *truth, method="loss_sums", rngs=rngs), {}

        return Objective(measure, per_positive, network.is_frozen)

    def boxes(self, variables: Variables, image: Rgb) -> Boxes:
        """Returns all that the detector finds in a frame."""
        room = self.network.max_detections
        while (found := jax.device_get(self._detect(variables, image, room))).saturated:
            room *= 2
            if room > _MOST_DETECTIONS:
                raise DrjaxError(
                    f"The detector finds over {_MOST_DETECTIONS} likely boxes in one photo. "
                    "Train it for longer."
                )
        kept = found.labels > 0
        return Boxes(found.boxes[kept], found.scores[kept], found.labels[kept])

    def rank(self, metrics: dict[str, Any]) -> float | None:
        return mean(scores["ap"] for scores in metrics["boxes"]["classes"].values())

    @functools.partial(jax.jit, static_argnums=(0, 3))
    def _detect(self, variables: Variables, image: Array, room: int) -> Detections:
        network = self.network.clone(max_detections=room)
        return jax.tree.map(lambda x: x[0], network.apply(variables, normalise(image)[None]))
