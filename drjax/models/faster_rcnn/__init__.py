"""Faster R-CNN (Ren et al., 2015), fitted to lesions a few pixels across and hundreds a photo."""

from drjax.models.faster_rcnn.anchors import fit_anchors
from drjax.models.faster_rcnn.network import FasterRCNN
from drjax.models.faster_rcnn.selection import Detections

__all__ = ["Detections", "FasterRCNN", "fit_anchors"]
