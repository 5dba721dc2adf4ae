"""The paper's SegNet on VGG-16.

python -m drjax.train --config=experiments/segnet.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, ModelConfig


def get_config() -> Config:
    return Config(model=ModelConfig("SegNet", pretrained="timm/vgg16.tv_in1k"))
