"""Detection: a scored box round every connected region."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from drjax import hosts
from drjax.config import Config, LossConfig
from drjax.data import Batch
from drjax.data.augment import augment, normalise
from drjax.data.images import Planes, Rgb
from drjax.errors import DrjaxError
from drjax.metrics.undefined import mean
from drjax.models.faster_rcnn import Detections, fit_anchors
from drjax.models.pretrained import Variables
from drjax.ops.boxes import box_sizes, region_boxes
from drjax.tasks.base import LossTerms, Objective, Task

if TYPE_CHECKING:
    from drjax.data.sampling import Sampler

_ANCHORS = 9
_LEAST_ROOM = 256
_MOST_DETECTIONS = 1 << 15


class Boxes(NamedTuple):
    corners: Float[np.ndarray, "boxes 4"]
    scores: Float[np.ndarray, " boxes"]
    labels: Int[np.ndarray, " boxes"]  # 1 + the index of the class.


class Detection(Task):
    def fitted_options(self, sampler: "Sampler") -> dict[str, Any]:
        frames = (sampler.frame(index) for index in range(len(sampler.records)))
        boxes, labels = zip(*(region_boxes(frame.planes()) for frame in frames), strict=True)
        return {
            "anchor_sizes": fit_anchors(np.concatenate(boxes), np.concatenate(labels), _ANCHORS)
        }

    def targets(self, planes: Sequence[Planes]) -> Batch:
        regions = [region_boxes(example) for example in planes]
        # Room for every box, in few enough sizes that the step is seldom compiled again.
        most = max(len(labels) for _, labels in regions)
        room = next(size for power in itertools.count() if (size := _LEAST_ROOM * 4**power) >= most)
        return {
            "boxes": np.stack([np.pad(b, ((0, room - len(b)), (0, 0))) for b, _ in regions]),
            "labels": np.stack([np.pad(labels, (0, room - len(labels))) for _, labels in regions]),
        }

    def evened(self, batch: Batch) -> Batch:
        more = max(hosts.gather(batch["labels"].shape[1])) - batch["labels"].shape[1]
        return batch | {
            "boxes": np.pad(batch["boxes"], ((0, 0), (0, more), (0, 0))),
            "labels": np.pad(batch["labels"], ((0, 0), (0, more))),
        }

    def objective(self, config: Config, class_weights: np.ndarray) -> Objective:
        if config.loss != LossConfig():
            raise DrjaxError("The detector has its own four losses. Leave config.loss as it is.")

        def prepare(key: PRNGKeyArray, example: Batch) -> tuple[Array, Array, Array]:
            image, warp, _ = augment(key, example["images"], config.augment, config.data.margin)
            boxes = warp.move_boxes(jnp.asarray(example["boxes"]), image.shape[:2])
            labels = jnp.where(box_sizes(boxes).min(-1) >= 0.5, example["labels"], 0)
            return normalise(image), boxes, labels

        def loss(variables: Variables, batch: Batch, key: PRNGKeyArray) -> tuple[LossTerms, Any]:
            augment_key, sampling_key = jax.random.split(key)
            keys = jax.random.split(augment_key, len(batch["images"]))
            inputs = *jax.vmap(prepare)(keys, batch), batch["graded"]
            rngs = {"sampling": sampling_key}
            terms: Any = self.network.apply(variables, *inputs, method="losses", rngs=rngs)
            return terms, {}

        return loss

    def boxes(self, variables: Variables, image: Rgb) -> Boxes:
        """All that the detector finds in a frame."""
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
