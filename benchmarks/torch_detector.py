"""Faster R-CNN in PyTorch with torchvision's box operations, on the weights of its Flax twin.

torchvision's own model has other heads and anchors, so it could not compute the same function.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from benchmarks.torch_networks import TorchNetwork
from drjax import models
from drjax.models.faster_rcnn.anchors import STRIDES, anchor_stride

_SETTINGS = models.FasterRCNN
_CODER = BoxCoder((1, 1, 1, 1))
_CHUNK = 256


class FasterRCNN(TorchNetwork):
    def compiled(self) -> Any:
        """Only the dense parts, since the selections between them have no fixed shapes."""
        for name in ("first_stage", "box_head"):
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))
        return self

    def train(self, mode: bool = True) -> "FasterRCNN":
        """Batch norm keeps its stored statistics, and the first stage is frozen."""
        for name, weight in self.weights.items():
            weight.requires_grad_(
                not name.startswith(("backbone/conv1", "backbone/bn1", "backbone/layer1"))
            )
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """Each image's detection scores, best first, padded with zeros."""
        deep, fine, logits, offsets = self.first_stage(images)
        anchors, size, room = _anchors(images), images.shape[2:], _SETTINGS.max_detections
        results = []
        for index in range(len(images)):
            regions, objectness = _propose(logits[index], offsets[index], anchors, size, room)
            maps = deep[index, None], fine[index, None]
            parts = [self.second_stage(*maps, [chunk]) for chunk in regions.split(_CHUNK)]
            region_logits, moves = map(torch.cat, zip(*parts, strict=True))
            scores, labels = (objectness * region_logits.sigmoid()).sqrt().max(-1)
            boxes = ops.clip_boxes_to_image(_CODER.decode_single(moves, regions), size)
            eligible = ops.remove_small_boxes(boxes, 0.25)
            eligible = eligible[scores[eligible] >= _SETTINGS.min_score]
            scores = scores[eligible]
            kept = ops.batched_nms(boxes[eligible], scores, labels[eligible], _SETTINGS.nms_iou)
            results.append(functional.pad(scores[kept], (0, room - len(kept))))
        return torch.stack(results)

    def losses(self, images: Tensor, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Of the first stage, and of the second."""
        deep, fine, logits, offsets = self.first_stage(images)
        anchors, count = _anchors(images), _SETTINGS.sampled_regions
        anchor_targets, regions, region_targets = [], [], []
        for index, truth in enumerate(zip(boxes, labels, strict=True)):
            anchor_targets.append(_match_anchors(anchors, *truth))
            outputs = logits[index].detach(), offsets[index].detach()
            proposals, _ = _propose(*outputs, anchors, images.shape[2:], 2 * count)
            sampled, targets = _sample_regions(proposals, *truth, count)
            regions.append(sampled)
            region_targets.append(targets)
        first = _loss(logits.flatten(0, 1), offsets.flatten(0, 1), anchor_targets, focus=2)
        return first, _loss(*self.second_stage(deep, fine, regions), region_targets, focus=0)

    def first_stage(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        stages = dict(zip(STRIDES, self.resnet(images, "backbone", 3)[1:], strict=True))
        levels: dict[int, Tensor] = {}
        for stride in reversed(STRIDES):
            x = self.conv(stages[stride], f"pyramid/lateral{stride}").permute(0, 2, 3, 1)
            x = self._layer_norm(x, f"pyramid/norm{stride}").permute(0, 3, 1, 2)
            if 2 * stride in levels:
                coarse = self.conv(levels[2 * stride], f"pyramid/descend{stride}")
                x = (
                    x
                    + functional.interpolate(coarse, scale_factor=2)[
                        ..., : x.shape[2], : x.shape[3]
                    ]
                )
            levels[stride] = self.conv(x.relu(), f"pyramid/mix{stride}").relu_()

        def per_anchor(kind: str, values: int) -> Tensor:
            maps = [self.conv(levels[s], f"proposal_head/{kind}{s}") for s in STRIDES]
            return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, values) for x in maps], 1)

        logits = per_anchor("scores", _SETTINGS.num_classes - 1)
        return stages[16], levels[4], logits.float(), per_anchor("offsets", 4).float()

    def second_stage(
        self, deep: Tensor, fine: Tensor, regions: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self.box_head(
            _pool(deep, regions, 16, _SETTINGS.roi_size), _pool(fine, regions, 4, 7)
        )

    def box_head(self, deep: Tensor, fine: Tensor) -> tuple[Tensor, Tensor]:
        deep = self.residual_stage(deep.contiguous(memory_format=torch.channels_last), "layer4", 2)
        fine = (fine - fine.mean((2, 3), keepdim=True)).permute(0, 2, 3, 1).flatten(1)
        x = 0.2 * torch.cat([self._layer_norm(deep.mean((2, 3)), "box_predictor/norm"), fine], 1)
        x = self._dense(self._dense(x, "hidden1").relu_(), "hidden2").relu_()
        return self._dense(x, "scores").float(), 0.2 * self._dense(x, "offsets").float()

    def _dense(self, x: Tensor, name: str) -> Tensor:
        kernel, bias = (self.weights[f"box_predictor/{name}/{leaf}"] for leaf in ("kernel", "bias"))
        return torch.addmm(bias, x, kernel)

    def _layer_norm(self, x: Tensor, name: str) -> Tensor:
        scale, bias = self.weights[f"{name}/scale"], self.weights[f"{name}/bias"]
        return functional.layer_norm(x, x.shape[-1:], scale, bias, eps=1e-6)


def _anchors(images: Tensor) -> Tensor:
    grids = []
    for stride in STRIDES:
        sizes = [size for size in _SETTINGS.anchor_sizes if anchor_stride(size) == stride]
        along = [torch.arange(0.5, side, stride, device=images.device) for side in images.shape[2:]]
        centres = torch.cartesian_prod(*along).flip(1)[:, None]
        halves = images.new_tensor(sizes) / 2
        grids.append(torch.cat([centres - halves, centres + halves], -1).flatten(0, 1))
    return torch.cat(grids)


def _propose(
    logits: Tensor, offsets: Tensor, anchors: Tensor, size: Any, room: int
) -> tuple[Tensor, Tensor]:
    best, likeliest = logits.max(-1)
    priority, classes = best.sigmoid(), torch.arange(logits.shape[1], device=logits.device)
    own_scores, reserved = ((likeliest == classes[:, None]) * priority).topk(
        min(16, room // (2 * len(classes)))
    )
    priority[reserved[own_scores > 0]] += 1
    priority, candidates = priority.topk(min(4 * room, len(anchors)))
    boxes = _CODER.decode_single(offsets[candidates], anchors[candidates])
    boxes = ops.clip_boxes_to_image(boxes, size)
    real = ops.remove_small_boxes(boxes, 0.25)
    kept = real[
        ops.batched_nms(boxes[real], priority[real], likeliest[candidates[real]], 0.6)[:room]
    ]
    return boxes[kept], logits[candidates[kept]].sigmoid()


def _pool(features: Tensor, regions: list[Tensor], stride: int, size: int) -> Tensor:
    windows = []
    for boxes in regions:
        centres, sizes = ops.box_convert(boxes, "xyxy", "cxcywh").split(2, 1)
        grown = torch.cat([centres + stride / 2 - 0.5, 1.5 * sizes + stride], 1)
        windows.append(ops.box_convert(grown, "cxcywh", "xyxy"))
    return ops.roi_align(features, windows, size, 1 / stride, sampling_ratio=2, aligned=True)


# Each reference box's label (-1 if it is not trained), and its offsets.
Targets = tuple[Tensor, Tensor]


def _match_anchors(anchors: Tensor, boxes: Tensor, labels: Tensor) -> Targets:
    margin = anchors.new_tensor([-3, -3, 3, 3])
    overlaps = ops.box_iou(boxes + margin, anchors + margin)
    quality, owner = (overlaps + (overlaps > 0.999 * overlaps.amax(1, keepdim=True))).max(0)
    found = torch.where(quality >= 0.5, labels[owner], -(quality >= 0.4).long())
    return found, _CODER.encode_single(boxes[owner], anchors)


def _sample_regions(
    proposals: Tensor, boxes: Tensor, labels: Tensor, count: int
) -> tuple[Tensor, Targets]:
    copies = boxes.repeat(2, 1)
    regions = torch.cat([proposals, _CODER.decode_single(0.12 * torch.randn_like(copies), copies)])
    quality, owner = ops.box_iou(regions, boxes).max(1)
    found = torch.where(quality >= 0.5, labels[owner], 0)
    order = (torch.rand_like(quality).log() * found.bincount()[found]).argsort(descending=True)
    positives, negatives = order[found[order] > 0], order[found[order] == 0]
    chosen = torch.cat([positives[: count // 2], negatives, positives[count // 2 :]])[:count]
    offsets = _CODER.encode_single(boxes[owner[chosen]], regions[chosen])
    return regions[chosen], (found[chosen], offsets)


def _loss(logits: Tensor, offsets: Tensor, targets: list[Targets], focus: int) -> Tensor:
    labels, wanted = map(torch.cat, zip(*targets, strict=True))
    counted, positive = labels >= 0, labels > 0
    present = functional.one_hot(labels[counted], logits.shape[1] + 1)[:, 1:].float()
    scores = ops.sigmoid_focal_loss(logits[counted], present, -1, focus, reduction="sum")
    moves = functional.smooth_l1_loss(
        offsets[positive], wanted[positive], reduction="sum", beta=0.05
    )
    return (scores + moves) / positive.sum().clamp(min=16)
