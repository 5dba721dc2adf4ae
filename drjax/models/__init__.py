"""The networks, as Flax Linen modules on NHWC images."""

from drjax.models.deeplab import ASPP, DeepLabV3Plus
from drjax.models.faster_rcnn import FasterRCNN
from drjax.models.fcn import FCN
from drjax.models.lesionnet import LesionNet
from drjax.models.segmenter import Segmenter
from drjax.models.segnet import SegNet
from drjax.models.simple import Simple
from drjax.models.unet import UNet

NETWORKS = {
    network.__name__: network
    for network in (Simple, FCN, UNet, SegNet, DeepLabV3Plus, FasterRCNN, LesionNet)
}

__all__ = [
    "ASPP",
    "FCN",
    "NETWORKS",
    "DeepLabV3Plus",
    "FasterRCNN",
    "LesionNet",
    "SegNet",
    "Segmenter",
    "Simple",
    "UNet",
]
