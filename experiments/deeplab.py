"""The paper's DeepLab on ResNet-18, followed by the dense CRF.

python -m drjax.train --config=experiments/deeplab.py --data='A. Segmentation.zip'
"""

from drjax.config import Config, CrfConfig, ModelConfig


def get_config() -> Config:
    return Config(
        model=ModelConfig("DeepLabV3Plus", pretrained="timm/resnet18.tv_in1k"),
        crf=CrfConfig(enabled=True),
    )
