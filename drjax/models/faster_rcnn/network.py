"""The detector: its parts, and how training and inference pass through them."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from drjax.models.backbones.resnet import ResNet, ResNetStage
from drjax.models.faster_rcnn.anchors import FIRST_CELL_CENTRE, STRIDES, AnchorSizes
from drjax.models.faster_rcnn.heads import BoxPredictor, FeaturePyramid, Predictions, ProposalHead
from drjax.models.faster_rcnn.losses import LossSums, offset_loss, per_positive, score_loss
from drjax.models.faster_rcnn.selection import Detections, select_detections, select_proposals
from drjax.models.faster_rcnn.targets import annotated_truth, match_anchors, sample_regions
from drjax.ops.boxes import box_centres, box_sizes, centred_boxes
from drjax.ops.roi_align import roi_align

# `fit_anchors` on IDRiD's training masks at half of native scale.
IDRID_ANCHOR_SIZES: AnchorSizes = (
    (4.0, 4.5),
    (5.5, 5.5),
    (7.0, 7.5),
    (9.0, 9.0),
    (15.0, 15.0),
    (22.5, 21.5),
    (33.0, 34.0),
    (63.0, 66.5),
    (247.5, 274.5),
)

_FINE_STRIDE, _DEEP_STRIDE = STRIDES[0], STRIDES[-1]
_FINE_GRID = 7
_CONTEXT_SCALE = 1.5
_REGIONS_PER_CHUNK = 256

# The two maps that regions are pooled from: the trunk's deepest and the pyramid's finest.
_Maps = tuple[Float[Array, "batch _h _w _deep"], Float[Array, "batch _rows _columns _fine"]]


class FasterRCNN(nn.Module):
    """Detects lesions with four stages of a ResNet as the trunk, and the fifth as the box head.

    Calling it gives `Detections`; the method `losses` trains it. Both take images of any size
    and run under one `jax.jit`. Batch norm always uses its stored statistics, since a batch
    holds only a crop or two.

    Attributes:
        num_classes: Classes, background included.
        anchor_sizes: (width, height) pairs in pixels of the input; see `fit_anchors`.
        depth: Of the ResNet.
        frozen_stages: Residual stages that, with the stem, get no gradient.
        roi_size: Side of the grid that enters the fifth stage.
        sampled_regions: Regions of each image that train the box head in one step.
        max_detections: Room for proposals and detections in each image, at inference.
            It changes no parameter, so raise it whenever a result is `saturated`.
        min_score: Detections that score lower are left out.
        nms_iou: The most that two detections of one class may overlap. It is low because
            connected regions never share a pixel.
        dtype: Of the activations. Parameters, boxes and losses are float32.
    """

    num_classes: int = 6
    anchor_sizes: AnchorSizes = IDRID_ANCHOR_SIZES
    depth: int = 50
    frozen_stages: int = 1
    roi_size: int = 4
    sampled_regions: int = 64
    max_detections: int = 2048
    min_score: float = 0.05
    nms_iou: float = 0.3
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def is_frozen(self, path: Sequence[str]) -> bool:
        """Says whether the parameter at this path is in the stem or in a frozen stage."""
        frozen = ["conv1", "bn1", *(f"layer{n}" for n in range(1, self.frozen_stages + 1))]
        return self.frozen_stages > 0 and path[0] == "backbone" and path[1] in frozen

    def setup(self) -> None:
        self.backbone = ResNet(
            depth=self.depth,
            output_stride=_DEEP_STRIDE,
            last_stride=_DEEP_STRIDE,
            frozen_stages=self.frozen_stages,
        )
        self.pyramid = FeaturePyramid()
        self.proposal_head = ProposalHead(self.num_classes - 1, self.anchor_sizes)
        self.layer4 = ResNetStage(depth=self.depth, index=4, stride=2)
        self.box_predictor = BoxPredictor(self.num_classes - 1)

    def __call__(
        self, images: Float[Array, "batch height width 3"], train: bool = False
    ) -> Detections:
        """Detects lesions. `train` is there to match the segmenters, and changes nothing."""
        shape = (images.shape[1], images.shape[2])
        maps, anchors, anchor_predictions = self._first_stage(images)
        propose = partial(
            select_proposals, anchors=anchors, shape=shape, capacity=self.max_detections
        )
        proposals = jax.vmap(propose)(anchor_predictions)
        predictions = self._second_stage_in_chunks(maps, proposals.boxes)
        detect = partial(
            select_detections, shape=shape, min_score=self.min_score, nms_iou=self.nms_iou
        )
        return jax.vmap(detect)(proposals, predictions)

    def losses(
        self,
        images: Float[Array, "batch height width 3"],
        boxes: Float[Array, "batch truths 4"],
        labels: Int[Array, "batch truths"],
        graded: Bool[Array, "batch classes"],
    ) -> dict[str, Float[Array, ""]]:
        """Returns the four losses, to be summed. It needs a random key named "sampling".

        Args:
            images: A batch of crops.
            boxes: Their true boxes, padded to any common count.
            labels: The class of each box, or 0 for padding.
            graded: Per crop and class, background apart, whether its boxes are all given.
                An ungraded class is trained neither as present nor as absent.
        """
        return per_positive(self.loss_sums(images, boxes, labels, graded))

    def loss_sums(
        self,
        images: Float[Array, "batch height width 3"],
        boxes: Float[Array, "batch truths 4"],
        labels: Int[Array, "batch truths"],
        graded: Bool[Array, "batch classes"],
    ) -> dict[str, LossSums]:
        """Returns each image's part of `losses`, so that a batch can be taken in parts."""
        graded = jnp.asarray(graded, bool)
        truth = jax.vmap(annotated_truth)(boxes, labels, graded)
        maps, anchors, anchor_predictions = self._first_stage(images)
        anchor_targets = jax.vmap(partial(match_anchors, anchors))(truth)

        shape = (images.shape[1], images.shape[2])
        propose = partial(
            select_proposals, anchors=anchors, shape=shape, capacity=2 * self.sampled_regions
        )
        proposals = jax.vmap(propose)(anchor_predictions)
        keys = jax.random.split(self.make_rng("sampling"), len(images))
        sample = partial(sample_regions, count=self.sampled_regions)
        regions, region_targets = jax.vmap(sample)(keys, proposals.boxes, proposals.filled, truth)
        region_predictions = self._second_stage(maps, regions)
        return {
            # Every anchor trains: the focal loss mutes the easy ones, which sampling would do
            # only by throwing most of a step's evidence away.
            "proposal_scores": score_loss(anchor_predictions, anchor_targets, graded, focus=2),
            "proposal_offsets": offset_loss(anchor_predictions, anchor_targets),
            "box_scores": score_loss(region_predictions, region_targets, graded, focus=0),
            "box_offsets": offset_loss(region_predictions, region_targets),
        }

    def _first_stage(
        self, images: Float[Array, "batch height width 3"]
    ) -> tuple[_Maps, Float[Array, "anchors 4"], Predictions]:
        stages = self.backbone(jnp.asarray(images, self.dtype), train=False)
        pyramid = self.pyramid(stages)
        anchors, predictions = self.proposal_head(pyramid)
        return (stages[_DEEP_STRIDE], pyramid[_FINE_STRIDE]), anchors, predictions

    def _second_stage(self, maps: _Maps, regions: Float[Array, "batch regions 4"]) -> Predictions:
        deep = _pool_with_context(maps[0], regions, _DEEP_STRIDE, self.roi_size)
        fine = _pool_with_context(maps[1], regions, _FINE_STRIDE, _FINE_GRID)
        deep = self.layer4(deep.reshape(-1, *deep.shape[2:]), train=False)
        return self.box_predictor(deep.reshape(*regions.shape[:2], *deep.shape[1:]), fine)

    def _second_stage_in_chunks(
        self, maps: _Maps, regions: Float[Array, "batch regions 4"]
    ) -> Predictions:
        """Keeps memory flat however large `max_detections` is."""
        batch, count, _ = regions.shape
        if count <= _REGIONS_PER_CHUNK or self.is_initializing():
            return self._second_stage(maps, regions)

        def predict(
            model: FasterRCNN, carry: None, chunk: Float[Array, "batch chunk 4"]
        ) -> tuple[None, Predictions]:
            return carry, model._second_stage(maps, chunk)

        padded = jnp.pad(regions, ((0, 0), (0, -count % _REGIONS_PER_CHUNK), (0, 0)))
        chunks = padded.reshape(batch, -1, _REGIONS_PER_CHUNK, 4)
        scan = nn.scan(predict, variable_broadcast=True, in_axes=1, out_axes=1)
        _, predictions = scan(self, None, chunks)
        return jax.tree.map(lambda x: x.reshape(batch, -1, x.shape[-1])[:, :count], predictions)


def _pool_with_context(
    features: Float[Array, "batch height width channels"],
    regions: Float[Array, "batch regions 4"],
    stride: int,
    size: int,
) -> Float[Array, "batch regions size size channels"]:
    """Pools a window round each region: an edge shows only against what lies beyond it."""
    # RoI align takes a cell to lie half a stride from the origin, which ours do not.
    centres = box_centres(regions) + stride / 2 - FIRST_CELL_CENTRE
    windows = centred_boxes(centres, _CONTEXT_SCALE * box_sizes(regions) + stride)
    return jax.vmap(partial(roi_align, size=size, spatial_scale=1 / stride))(features, windows)
